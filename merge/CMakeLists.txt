# nvprof stores a CUDA call as a number. Its names are listed as the rows of a C array.
foreach(api runtime driver)
  set(rows "")
  if(HAVE_CUPTI)
    set(pattern "_TRACE_CBID_(cu[A-Za-z0-9_]+) *= *([0-9]+),")
    file(STRINGS ${CUPTI_INCLUDE}/cupti_${api}_cbid.h lines REGEX "${pattern}")
    foreach(line ${lines})
      string(REGEX MATCH "${pattern}" line "${line}")
      string(APPEND rows "[${CMAKE_MATCH_2}] = \"${CMAKE_MATCH_1}\",\n")
    endforeach()
  endif()
  file(CONFIGURE OUTPUT ${api}_calls.inc CONTENT "${rows}")
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(merge STATIC ${sources})
# The first lets llrint() be one instruction. Without the second, a record that was just written
# word by word is copied in vectors, which wait for those stores: a tenth of a merge.
target_compile_options(merge PRIVATE -fno-math-errno -fno-tree-slp-vectorize)
target_include_directories(merge SYSTEM PRIVATE ${IBERTY_INCLUDE} ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(merge PUBLIC store PRIVATE PkgConfig::ZLIB PkgConfig::ZSTD PkgConfig::SQLITE
                      ${IBERTY_LIBRARY} m)
if(HAVE_ISAL)
  target_link_libraries(merge PRIVATE PkgConfig::ISAL)
endif()
