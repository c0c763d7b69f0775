set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

if(HAVE_NVTX AND HAVE_MPI)
  add_executable(workload workload.c)
  target_include_directories(workload SYSTEM PRIVATE ${NVTX_INCLUDE})
  target_link_libraries(workload PRIVATE base PkgConfig::OMPI ${CMAKE_DL_LIBS})
endif()
