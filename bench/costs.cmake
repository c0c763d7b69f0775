pkg_check_modules(LTTNG QUIET IMPORTED_TARGET lttng-ust>=2.13)
if(TARGET workload AND LTTNG_FOUND)
  # A program of its own, since LTTng starts threads in each process that links it.
  add_executable(workload_lttng workload.c)
  target_compile_definitions(workload_lttng PRIVATE WITH_LTTNG)
  target_include_directories(workload_lttng SYSTEM PRIVATE ${NVTX_INCLUDE})
  target_link_libraries(workload_lttng PRIVATE base PkgConfig::OMPI PkgConfig::LTTNG
                        ${CMAKE_DL_LIBS})
endif()

add_executable(store_trace store_trace.c)
target_link_libraries(store_trace PRIVATE agent merge)

if(HAVE_NVTX)
  add_executable(short_processes short_processes.c)
  target_include_directories(short_processes SYSTEM PRIVATE ${NVTX_INCLUDE})
  target_link_libraries(short_processes PRIVATE base ${CMAKE_DL_LIBS})
endif()
