pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
require(CMOCKA_FOUND libcmocka-dev)

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  get_filename_component(target ${source} NAME_WE)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE agent analysis PkgConfig::CMOCKA)
endforeach()
