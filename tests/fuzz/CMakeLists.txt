add_library(fuzzing STATIC fuzz.c)
target_link_libraries(fuzzing PUBLIC analysis PkgConfig::ZSTD)

# Without libFuzzer the targets are only compiled, so that they stay checked. scripts/fuzz runs them.
foreach(name reader ring batch segment)
  if(CLUSTERTRACE_FUZZ)
    add_executable(fuzz_${name} ${name}.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT ${name}.c)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzzing)
endforeach()
target_link_libraries(fuzz_ring PRIVATE agent)
