file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(store STATIC ${sources})
target_link_libraries(store PUBLIC messages PRIVATE PkgConfig::ZSTD)
