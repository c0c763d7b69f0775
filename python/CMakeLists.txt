# The hooks of `gpuagent --pytorch` go next to the probe, since each is found from the other.
file(GLOB_RECURSE hooks CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/hooks hooks/*.py)
foreach(file ${hooks})
  set(copy ${PROJECT_BINARY_DIR}/lib/clustertrace/python/${file})
  add_custom_command(
    OUTPUT ${copy}
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/hooks/${file} ${copy}
    DEPENDS hooks/${file}
    VERBATIM)
  list(APPEND copies ${copy})
endforeach()
add_custom_target(pytorch_hooks ALL DEPENDS ${copies})
add_dependencies(gpuagent pytorch_hooks)

install(DIRECTORY hooks/ DESTINATION lib/clustertrace/python FILES_MATCHING PATTERN "*.py"
        PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/include/clustertrace.h DESTINATION include)
