if(HAVE_MPI AND HAVE_NVTX)
  add_executable(mpi_steady mpi_steady.c)
  target_include_directories(mpi_steady SYSTEM PRIVATE ${NVTX_INCLUDE})
  target_link_libraries(mpi_steady PRIVATE PkgConfig::OMPI ${CMAKE_DL_LIBS})
endif()

add_library(die_at_write SHARED die_at_write.c)
