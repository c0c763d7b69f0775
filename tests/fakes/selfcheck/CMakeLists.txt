if(NOT TARGET cupti_work)
  return()
endif()

include_directories(SYSTEM ${CUPTI_INCLUDE} ${CUDA_INCLUDE})

add_library(selfcheck_cudart SHARED cudart.c)
target_link_libraries(selfcheck_cudart PRIVATE standin_cuda)

# The self-check's own workloads, with the stand-in in the place of the CUDA runtime.
function(add_workload_on_stand_ins name)
  add_executable(${name}_on_stand_ins $<TARGET_OBJECTS:${name}>)
  add_dependencies(${name}_on_stand_ins ${name})
  set_target_properties(${name}_on_stand_ins PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(
    ${name}_on_stand_ins PRIVATE selfcheck_cudart stdc++ Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

add_workload_on_stand_ins(cupti_work)

if(TARGET nccl_work)
  add_workload_on_stand_ins(nccl_work)
  add_library(selfcheck_nccl MODULE nccl.c)
  target_include_directories(selfcheck_nccl SYSTEM PRIVATE ${NCCL_INCLUDE})
  target_link_libraries(selfcheck_nccl PRIVATE selfcheck_cudart standin_cuda ${CMAKE_DL_LIBS})
endif()
