add_executable(make_store make_store.c make_store_pattern.c)
target_link_libraries(make_store PRIVATE merge)
