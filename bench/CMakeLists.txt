set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

if(HAVE_NVTX AND HAVE_MPI)
  add_executable(workload workload.c)
  target_include_directories(workload SYSTEM PRIVATE ${NVTX_INCLUDE})
  target_link_libraries(workload PRIVATE base PkgConfig::OMPI ${CMAKE_DL_LIBS})
endif()

add_executable(nccl_callbacks nccl_callbacks.c)
target_link_libraries(nccl_callbacks PRIVATE base ${CMAKE_DL_LIBS})

if(HAVE_CUPTI)
  add_executable(cupti_records cupti_records.c)
  target_include_directories(cupti_records SYSTEM PRIVATE ${CUPTI_INCLUDE} ${CUDA_INCLUDE})
  target_link_libraries(cupti_records PRIVATE base standin_cuda)
  add_dependencies(cupti_records standin_cupti13)
endif()

add_executable(read_trace read_trace.c)
target_link_libraries(read_trace PRIVATE merge)

file(GLOB parts CONFIGURE_DEPENDS *.cmake)
foreach(part ${parts})
  include(${part})
endforeach()
