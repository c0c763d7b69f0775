file(GLOB sources CONFIGURE_DEPENDS *.c pace/*.c)
add_library(analysis STATIC ${sources})
target_link_libraries(analysis PUBLIC merge m)
