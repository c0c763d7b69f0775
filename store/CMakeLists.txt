file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(store STATIC ${sources})
# GCC would read an event's two times in one load, which stalls behind the two stores that made them.
set_source_files_properties(columns_writer.c PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
target_link_libraries(store PUBLIC messages PRIVATE PkgConfig::ZSTD)
