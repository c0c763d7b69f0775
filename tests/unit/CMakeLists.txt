pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
require(CMOCKA_FOUND libcmocka-dev)

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  get_filename_component(target ${source} NAME_WE)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE agent analysis PkgConfig::CMOCKA)
endforeach()
target_compile_definitions(segment_test PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

pkg_check_modules(YAJL IMPORTED_TARGET yajl)
require(YAJL_FOUND libyajl-dev)
target_link_libraries(json_test PRIVATE PkgConfig::YAJL)
