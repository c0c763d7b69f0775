if(NOT HAVE_CUPTI)
  return()
endif()

include_directories(SYSTEM ${CUPTI_INCLUDE} ${CUDA_INCLUDE})

# The stand-ins bear the real libraries' names, so they go where no search finds them. They are
# never installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/standin)

add_library(standin_cuda SHARED libcuda.c)
set_target_properties(standin_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
target_link_libraries(standin_cuda PRIVATE ${CMAKE_DL_LIBS})

# The names of all calls, as rows of a table.
set(rows "")
foreach(layer DRIVER RUNTIME)
  string(TOLOWER ${layer} header)
  file(STRINGS ${CUPTI_INCLUDE}/cupti_${header}_cbid.h lines REGEX "_TRACE_CBID__*cu.*=")
  string(REGEX MATCHALL "CBID_[A-Za-z0-9_]+" names "${lines}")
  list(TRANSFORM names REPLACE "^CBID_(.*)" "${layer}(\\1),\n")
  string(APPEND rows ${names})
endforeach()
file(GENERATE OUTPUT call_names.inc CONTENT "${rows}")

foreach(major 12 13)
  add_library(standin_cupti${major} SHARED libcupti.c queue.c)
  set_target_properties(standin_cupti${major} PROPERTIES OUTPUT_NAME cupti SUFFIX .so.${major})
  target_compile_definitions(standin_cupti${major} PRIVATE STANDIN_MAJOR=${major})
  target_include_directories(standin_cupti${major} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(standin_cupti${major} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  # As in the real library, each symbol's version is the soname. PyTorch asks for that.
  target_link_options(standin_cupti${major} PRIVATE LINKER:--default-symver)
endforeach()

# Tests copy this under a runtime's name, since only its place and name matter to the probe.
add_library(standin_empty MODULE empty.c)
set_target_properties(standin_empty PROPERTIES OUTPUT_NAME empty)

add_executable(gpu_transfers gpu_transfers.c)
target_link_libraries(gpu_transfers PRIVATE standin_cuda)

# The probe exports nothing of launch.h, so this one has its sources built in.
file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/agent/probe/cuda/*.c)
list(FILTER cuda_sources EXCLUDE REGEX "/other_profiler\\.c$")
add_executable(gpu_launches gpu_launches.c ${cuda_sources}
  ${PROJECT_SOURCE_DIR}/agent/probe/capture.c ${PROJECT_SOURCE_DIR}/agent/probe/recorder.c
  ${PROJECT_SOURCE_DIR}/agent/probe/ring_file.c ${PROJECT_SOURCE_DIR}/agent/probe/labels.c
  ${PROJECT_SOURCE_DIR}/agent/probe/warning.c ${PROJECT_SOURCE_DIR}/agent/probe/process_ring.c)
target_link_libraries(gpu_launches PRIVATE base standin_cuda Threads::Threads ${CMAKE_DL_LIBS})

add_executable(gpu_work gpu_work.c)
target_link_libraries(gpu_work PRIVATE standin_cuda Threads::Threads ${CMAKE_DL_LIBS})

if(HAVE_NVTX)
  foreach(major 12 13)
    add_executable(gpu_script${major} gpu_script.c profiler.c)
    target_include_directories(gpu_script${major} SYSTEM PRIVATE ${NVTX_INCLUDE})
    target_link_libraries(gpu_script${major} PRIVATE base standin_cuda standin_cupti${major}
                          Threads::Threads ${CMAKE_DL_LIBS})
  endforeach()
endif()

add_library(torch_runtime MODULE torch_runtime.c)
target_link_libraries(torch_runtime PRIVATE standin_cuda)

if(HAVE_MPI)
  add_executable(gpu_mpi gpu_mpi.c)
  target_link_libraries(gpu_mpi PRIVATE standin_cuda PkgConfig::OMPI)
endif()

include(nccl.cmake)
