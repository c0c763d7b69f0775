set(generated ${PROJECT_BINARY_DIR}/generated/proto)
file(MAKE_DIRECTORY ${generated})
set(messages ${generated}/batch.pb-c.c ${generated}/collector.pb-c.c)
add_custom_command(
  OUTPUT ${messages} ${generated}/batch.pb-c.h ${generated}/collector.pb-c.h
  COMMAND ${PROTOC_C} --c_out=${generated} batch.proto collector.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS batch.proto collector.proto)

add_library(messages STATIC ${messages} message.c)
target_include_directories(messages SYSTEM PUBLIC ${generated}/.. ${generated})
target_link_libraries(messages PUBLIC base PkgConfig::PROTOBUF_C)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/message\\.c$")
# gRPC's own package depends on it.
pkg_check_modules(OPENSSL IMPORTED_TARGET openssl)
require(OPENSSL_FOUND libssl-dev)
add_library(rpc STATIC ${sources})
target_include_directories(rpc SYSTEM PRIVATE ${GRPC_INCLUDE})
target_compile_definitions(rpc PRIVATE HAVE_OLD_GRPC=${HAVE_OLD_GRPC})
target_link_libraries(rpc PUBLIC messages PkgConfig::OPENSSL PRIVATE ${GRPC_LIBRARY} ${GPR_LIBRARY})
