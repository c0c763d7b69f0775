add_executable(fleet fleet/job.c fleet/main.c fleet/node.c)
target_link_libraries(fleet PRIVATE agent merge)

add_executable(discard discard.c)
target_link_libraries(discard PRIVATE rpc)
target_compile_definitions(discard PRIVATE HAVE_OLD_GRPC=${HAVE_OLD_GRPC})
target_include_directories(discard SYSTEM PRIVATE ${GRPC_INCLUDE})

add_executable(survey_store survey_store.c)
target_link_libraries(survey_store PRIVATE merge)
