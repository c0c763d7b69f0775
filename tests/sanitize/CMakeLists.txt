# Without a sanitizer these are only compiled, so that they stay checked. scripts/sanitize uses them.
add_library(sanitizer_defaults OBJECT defaults.c)
add_library(sanitizer_preload OBJECT preload.c)
add_library(no_leak_check OBJECT no_leak_check.c)
add_library(planted_faults OBJECT faults.c)
add_library(start_first MODULE start_first.c)
target_link_options(start_first PRIVATE LINKER:-z,initfirst)
if(NOT CLUSTERTRACE_SANITIZER)
  return()
endif()

string(SUBSTRING ${CLUSTERTRACE_SANITIZER} 0 1 letter)
execute_process(COMMAND ${CMAKE_C_COMPILER} -print-file-name=lib${letter}san.so
                OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
get_filename_component(runtime ${runtime} REALPATH)
set_property(DIRECTORY APPEND PROPERTY COMPILE_DEFINITIONS
             RUNTIME="${runtime}:${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libstart_first.so"
             REPORTS="${PROJECT_BINARY_DIR}/reports" SUPPRESSIONS="${CMAKE_CURRENT_SOURCE_DIR}")

# The same faults in a program like ours, and in a library like the probe.
add_library(planted_library MODULE $<TARGET_OBJECTS:planted_faults>)
add_executable(planted_program planted_program.c $<TARGET_OBJECTS:planted_faults>)

foreach(program gpuagent collector planted_program)
  target_link_libraries(${program} PRIVATE sanitizer_defaults)
endforeach()
target_link_libraries(gpuagent PRIVATE sanitizer_preload)
target_link_options(gpuagent PRIVATE LINKER:--wrap=execvpe)
if(HAVE_MPI)
  target_sources(PkgConfig::OMPI INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/no_leak_check.c)
endif()
