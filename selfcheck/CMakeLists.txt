# These programs stand for a user's, and are built as those usually are.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

# scripts/bundle puts gRPC and the like here. Unlike a RUNPATH, an RPATH also serves the libraries'
# own dependencies, and unlike LD_LIBRARY_PATH it does not reach the traced job.
set_property(TARGET gpuagent collector APPEND PROPERTY BUILD_RPATH $ORIGIN/../lib/bundled)
set_property(TARGET gpuagent collector APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)

set(package ${PROJECT_BINARY_DIR}/libexec/selfcheck)
configure_file(clustertrace-selfcheck ${PROJECT_BINARY_DIR}/bin/clustertrace-selfcheck COPYONLY)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py workloads/*.py)
foreach(module ${modules})
  configure_file(${module} ${package}/${module} COPYONLY)
endforeach()

if(NOT (CLUSTERTRACE_CUDA AND NVCC AND HAVE_CUPTI AND HAVE_NVTX))
  return()
endif()
# check_language() looks on PATH, where nvcc often is not.
if(NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${NVCC})
endif()
include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  message(NOTICE "The self-check will have no workloads: ${NVCC} cannot compile a test program.")
  return()
endif()

# The example's choice, for the same reasons.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75 80-real 90-real CACHE STRING "GPUs that the workloads run on")
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)

function(add_workload name)
  add_executable(${name} workloads/${name}.cu)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${package}/workloads)
  target_include_directories(${name} SYSTEM PRIVATE ${NVTX_INCLUDE} ${ARGN})
  target_compile_options(${name} PRIVATE -Xcompiler=-Wall,-Wextra,-Wshadow)
  if(CLUSTERTRACE_WERROR)
    target_compile_options(${name} PRIVATE -Werror=all-warnings)
  endif()
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

add_workload(cuda_work)
add_workload(cupti_work ${CUPTI_INCLUDE})
find_path(NCCL_INCLUDE nccl.h HINTS ${CUDA_INCLUDE})
if(NCCL_INCLUDE)
  add_workload(nccl_work ${NCCL_INCLUDE})
else()
  message(NOTICE "The self-check will skip NCCL: nccl.h was not found. To add it, configure with "
                 "-DNCCL_INCLUDE=DIR.")
endif()
