file(GLOB sources CONFIGURE_DEPENDS *.c doctor/*.c sample/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(agent STATIC ${sources})
target_link_libraries(agent PUBLIC store rpc ${CMAKE_DL_LIBS})
if(HAVE_CUPTI)
  # The doctor finds CUPTI and explains its failures as the probe does.
  target_sources(agent PRIVATE probe/cuda/library.c probe/cuda/results.c)
  target_include_directories(agent SYSTEM PRIVATE ${CUPTI_INCLUDE} ${CUDA_INCLUDE})
endif()

add_executable(gpuagent main.c)
target_link_libraries(gpuagent PRIVATE agent)
add_dependencies(gpuagent probe)
