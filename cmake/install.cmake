# What `cmake --install` lays out, and the packages are made from. The programs find the probe and
# each other from where they lie, so the folders' names are fixed and the prefix can be moved.

# scripts/bundle puts gRPC and the like in lib/bundled. Those in another prefix stay where they are.
# Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies, and unlike LD_LIBRARY_PATH
# it does not reach the traced job. The build has the same one: CMake would otherwise pad it with
# an empty entry, which makes the loader search the working directory.
set_target_properties(gpuagent collector PROPERTIES INSTALL_RPATH $ORIGIN/../lib/bundled
                      INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
set_property(TARGET gpuagent collector APPEND PROPERTY LINK_OPTIONS LINKER:--disable-new-dtags)
install(TARGETS gpuagent collector RUNTIME DESTINATION bin)
install(TARGETS probe LIBRARY DESTINATION lib)

install(PROGRAMS ${PROJECT_BINARY_DIR}/bin/clustertrace-selfcheck DESTINATION bin)
install(DIRECTORY ${PROJECT_BINARY_DIR}/libexec/selfcheck DESTINATION libexec
        USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE)
if(TARGET train)
  set_target_properties(train PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS train RUNTIME DESTINATION libexec/clustertrace)
endif()
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE DESTINATION share/doc/clustertrace)
install(DIRECTORY docs DESTINATION share/doc/clustertrace)

# They come from running the programs.
if(NOT CMAKE_CROSSCOMPILING)
  set(share ${PROJECT_BINARY_DIR}/share)
  add_custom_command(OUTPUT ${share}/bash-completion/completions/gpuagent
    COMMAND ${CMAKE_COMMAND} -DBIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} -DSHARE=${share}
            -DVERSION=${PROJECT_VERSION} -P ${CMAKE_CURRENT_LIST_DIR}/manuals.cmake
    DEPENDS gpuagent collector cmake/manuals.cmake cmake/completion.bash.in
    COMMENT "Writing the manual pages and bash completion"
    VERBATIM)
  add_custom_target(manuals ALL DEPENDS ${share}/bash-completion/completions/gpuagent)
  install(DIRECTORY ${share}/man ${share}/bash-completion DESTINATION share)
endif()
