if(HAVE_MPI)
  add_executable(nccl_player nccl_player.c)
  target_link_libraries(nccl_player PRIVATE base standin_cuda PkgConfig::OMPI ${CMAKE_DL_LIBS})
  # So that the probe reads its clock.
  set_target_properties(nccl_player PROPERTIES ENABLE_EXPORTS ON)
endif()

if(HAVE_NVTX)
  add_executable(nccl_old nccl_old.c)
  add_library(nccl_old_library SHARED nccl_old_library.c)
  target_link_libraries(nccl_old PRIVATE nccl_old_library ${CMAKE_DL_LIBS})
endif()
