file(GLOB sources CONFIGURE_DEPENDS *.c doctor/*.c sample/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(agent STATIC ${sources})
target_link_libraries(agent PUBLIC store rpc ${CMAKE_DL_LIBS})

add_executable(gpuagent main.c)
target_link_libraries(gpuagent PRIVATE agent)
add_dependencies(gpuagent probe)
