# It links nothing of ours, as a user's program would not.
add_executable(api_cases api_cases.c)
target_include_directories(api_cases PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(api_cases PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
