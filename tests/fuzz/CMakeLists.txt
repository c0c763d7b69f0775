# Without libFuzzer the target is only compiled, so that it stays checked. scripts/fuzz runs it.
if(CLUSTERTRACE_FUZZ)
  add_executable(fuzz_reader reader.c)
  target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
else()
  add_library(fuzz_reader OBJECT reader.c)
endif()
target_link_libraries(fuzz_reader PRIVATE analysis)
