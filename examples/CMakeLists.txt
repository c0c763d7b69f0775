# These programs stand for a user's, and are built as those usually are.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

if(NOT HAVE_MPI)
  return()
endif()

set(have_kernels OFF)
if(CLUSTERTRACE_CUDA AND NVCC AND HAVE_CUPTI)
  # check_language() looks on PATH, where nvcc often is not.
  if(NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${NVCC})
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(have_kernels ON)
  else()
    message(NOTICE "The example will train on CPUs only: ${NVCC} cannot compile a test program.")
  endif()
endif()

if(have_kernels)
  # CUDA 13 knows nothing before Turing. Later GPUs compile the PTX of 75, which takes a driver
  # as new as the toolkit, so A100 and H100 also get machine code.
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real CACHE STRING "GPUs that the example runs on")
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
  enable_language(CUDA)

  # A target of its own keeps MPI's compiler flags away from nvcc.
  add_library(train_kernels STATIC train/gpu.cu)
  target_compile_options(train_kernels PRIVATE -Xcompiler=-Wall,-Wextra,-Wshadow)
  if(CLUSTERTRACE_WERROR)
    target_compile_options(train_kernels PRIVATE -Werror=all-warnings)
  endif()
endif()

add_executable(train train/cpu.c train/fail.c train/hosts.c train/main.c train/model.c
                     train/options.c train/table.c)
target_compile_definitions(train PRIVATE HAVE_KERNELS=$<BOOL:${have_kernels}>)
target_link_libraries(train PRIVATE $<TARGET_NAME_IF_EXISTS:train_kernels> PkgConfig::OMPI m)
if(HAVE_NVTX)
  target_include_directories(train SYSTEM PRIVATE ${NVTX_INCLUDE})
  target_link_libraries(train PRIVATE ${CMAKE_DL_LIBS})
endif()

set_target_properties(train PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(TARGET train POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E make_directory ${PROJECT_BINARY_DIR}/bin
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../examples/train ${PROJECT_BINARY_DIR}/bin/train)
