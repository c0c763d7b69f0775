add_executable(planted_store planted_store.c)
target_link_libraries(planted_store PRIVATE agent)
