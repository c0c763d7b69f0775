file(GLOB sources CONFIGURE_DEPENDS daemon/*.c doctor/*.c drain/*.c ipc/*.c launch/*.c node/*.c
                                    sample/*.c uplink/*.c)
add_library(agent STATIC ${sources})
target_link_libraries(agent PUBLIC store rpc ${CMAKE_DL_LIBS})
if(HAVE_CUPTI)
  # The doctor finds CUPTI and explains its failures as the probe does.
  target_sources(agent PRIVATE probe/cuda/libraries/library.c probe/cuda/libraries/error_text.c)
  target_include_directories(agent SYSTEM PRIVATE ${CUPTI_INCLUDE} ${CUDA_INCLUDE})
endif()

add_executable(gpuagent main.c)
target_link_libraries(gpuagent PRIVATE agent)
add_dependencies(gpuagent probe)
