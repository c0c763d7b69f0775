add_executable(fleet fleet/job.c fleet/main.c fleet/node.c)
target_link_libraries(fleet PRIVATE agent merge)
