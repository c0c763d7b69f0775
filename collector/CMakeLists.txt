file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_executable(collector ${sources})
target_link_libraries(collector PRIVATE analysis rpc)
