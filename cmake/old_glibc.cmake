# Lets a library that is built here load under glibc 2.28.
#
# glibc 2.32 and 2.34 moved libpthread and libdl into libc and gave their functions new versions,
# which a link binds to. The old versions are still there. So the link first meets stand-ins for the
# two libraries that offer only those, and records what a link on an old system would have.

set(OLDEST_GLIBC 2.28)

# Sets `out` to NAME@VERSION for each moved function whose name matches.
function(old_glibc_functions pattern out)
  execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=libc.so.6
                  OUTPUT_VARIABLE libc OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${CMAKE_NM} -D --defined-only ${libc}
                  OUTPUT_VARIABLE table ERROR_QUIET)
  string(REGEX MATCHALL " (${pattern})[a-z_0-9]*@@?GLIBC_[0-9.]+" symbols "${table}")
  # So that the newest version that is old enough is set last.
  list(SORT symbols COMPARE NATURAL)
  set(moved "")
  foreach(symbol ${symbols})
    string(REGEX MATCH "([a-z_0-9]+)(@@?)GLIBC_(.+)" matched "${symbol}")
    if(CMAKE_MATCH_3 VERSION_LESS_EQUAL OLDEST_GLIBC)
      set(version_of_${CMAKE_MATCH_1} ${CMAKE_MATCH_3})
    elseif(CMAKE_MATCH_2 STREQUAL "@@")
      list(APPEND moved ${CMAKE_MATCH_1})
    endif()
  endforeach()
  set(functions "")
  foreach(name ${moved})
    if(DEFINED version_of_${name})
      list(APPEND functions ${name}@GLIBC_${version_of_${name}})
    endif()
  endforeach()
  set(${out} ${functions} PARENT_SCOPE)
endfunction()

function(link_old_glibc_part target name soversion pattern)
  old_glibc_functions(${pattern} functions)
  if(NOT functions)
    return()
  endif()
  set(source "")
  set(versions "")
  foreach(function ${functions})
    string(REGEX MATCH "(.+)@(.+)" matched ${function})
    string(APPEND source "void ${CMAKE_MATCH_1}(void) {}\n")
    string(APPEND names_in_${CMAKE_MATCH_2} " ${CMAKE_MATCH_1};")
    list(APPEND versions ${CMAKE_MATCH_2})
  endforeach()
  list(REMOVE_DUPLICATES versions)
  set(script "")
  foreach(version ${versions})
    string(APPEND script "${version} {${names_in_${version}} };\n")
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/old_glibc)
  set(stand_in ${folder}/lib${name}.so.${soversion})
  file(CONFIGURE OUTPUT ${folder}/${name}.c CONTENT "${source}")
  file(CONFIGURE OUTPUT ${folder}/${name}.map CONTENT "${script}")
  # No library target, whose folder would become a search path at run time.
  add_custom_command(OUTPUT ${stand_in}
    COMMAND ${CMAKE_C_COMPILER} -w -fno-builtin -fPIC -shared -nostdlib -o ${stand_in} ${name}.c
            -Wl,-soname,lib${name}.so.${soversion},--version-script,${name}.map
    WORKING_DIRECTORY ${folder}
    DEPENDS ${folder}/${name}.c ${folder}/${name}.map)
  target_sources(${target} PRIVATE ${stand_in})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${stand_in})
  target_link_options(${target} PRIVATE
                      "LINKER:--push-state,--no-as-needed,${stand_in},--pop-state")
endfunction()

function(link_for_old_glibc target)
  target_sources(${target} PRIVATE ${PROJECT_SOURCE_DIR}/base/old_glibc/functions.c)
  link_old_glibc_part(${target} pthread 0 "_*pthread_|sem_|call_once|cnd_|mtx_|thrd_|tss_")
  link_old_glibc_part(${target} dl 2 "dl[a-z]")
endfunction()
