# Finds the libraries, and says what an optional one's absence leaves out.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

function(require found package)
  if(NOT ${found})
    message(FATAL_ERROR "${package} is missing. On Debian or Ubuntu, scripts/install-deps "
                        "installs everything that the build needs.")
  endif()
endfunction()

# gRPC's CMake config drags in its C++ plugins, and its pkg-config file all of Abseil. The shared
# library needs neither.
find_path(GRPC_INCLUDE grpc/grpc.h)
find_library(GRPC_LIBRARY grpc)
find_library(GPR_LIBRARY gpr)
require(GRPC_INCLUDE libgrpc-dev)
require(GRPC_LIBRARY libgrpc-dev)
# The way to ask for no encryption changed in gRPC 1.45, and Ubuntu 22.04 has 1.30.
file(STRINGS ${GRPC_INCLUDE}/grpc/grpc.h old_grpc REGEX "grpc_insecure_channel_create\\(")
string(COMPARE NOTEQUAL "${old_grpc}" "" HAVE_OLD_GRPC)
find_program(PROTOC_C protoc-c)
require(PROTOC_C protobuf-c-compiler)
pkg_check_modules(PROTOBUF_C IMPORTED_TARGET libprotobuf-c)
require(PROTOBUF_C_FOUND libprotobuf-c-dev)
pkg_check_modules(ZLIB IMPORTED_TARGET zlib)
require(ZLIB_FOUND zlib1g-dev)
pkg_check_modules(ZSTD IMPORTED_TARGET libzstd)
require(ZSTD_FOUND libzstd-dev)
pkg_check_modules(SQLITE IMPORTED_TARGET sqlite3)
require(SQLITE_FOUND libsqlite3-dev)
find_path(XXHASH_INCLUDE xxhash.h)
require(XXHASH_INCLUDE libxxhash-dev)
find_path(IBERTY_INCLUDE demangle.h PATH_SUFFIXES libiberty)
find_library(IBERTY_LIBRARY iberty)
require(IBERTY_INCLUDE libiberty-dev)
require(IBERTY_LIBRARY libiberty-dev)

set(HAVE_ISAL OFF)
if(CLUSTERTRACE_ISAL)
  pkg_check_modules(ISAL IMPORTED_TARGET libisal)
  if(ISAL_FOUND)
    set(HAVE_ISAL ON)
  endif()
endif()

set(HAVE_MPI OFF)
if(CLUSTERTRACE_MPI)
  pkg_check_modules(OMPI IMPORTED_TARGET ompi-c)
  if(OMPI_FOUND)
    set(HAVE_MPI ON)
  endif()
endif()

set(HAVE_CUPTI OFF)
set(HAVE_NVTX OFF)
if(CLUSTERTRACE_CUDA)
  find_program(NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
               PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES bin)
  set(cuda_roots ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH})
  if(NVCC)
    get_filename_component(nvcc_file ${NVCC} REALPATH)
    get_filename_component(nvcc_root ${nvcc_file}/../.. ABSOLUTE)
    list(APPEND cuda_roots ${nvcc_root})
  endif()
  list(APPEND cuda_roots /usr/local/cuda /opt/cuda)
  find_path(CUDA_INCLUDE cuda.h HINTS ${cuda_roots} PATH_SUFFIXES include)
  find_path(CUPTI_INCLUDE cupti.h HINTS ${cuda_roots} PATH_SUFFIXES include extras/CUPTI/include)
  find_path(NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${cuda_roots} PATH_SUFFIXES include)
  if(CUDA_INCLUDE AND CUPTI_INCLUDE)
    # The record layouts that the probe reads appeared in CUDA 12.
    file(STRINGS ${CUDA_INCLUDE}/cuda.h cuda_version REGEX "^#define CUDA_VERSION +[0-9]+")
    string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
    if(cuda_version GREATER_EQUAL 12000)
      set(HAVE_CUPTI ON)
    endif()
  endif()
endif()
if(NVTX_INCLUDE)
  set(HAVE_NVTX ON)
endif()

add_compile_definitions(HAVE_MPI=$<BOOL:${HAVE_MPI}> HAVE_CUPTI=$<BOOL:${HAVE_CUPTI}>
                        HAVE_NVTX=$<BOOL:${HAVE_NVTX}> HAVE_ISAL=$<BOOL:${HAVE_ISAL}>)

if(NOT HAVE_CUPTI)
  message(NOTICE "This build lacks CUPTI and records no GPU events: the headers of CUDA 12 or "
                 "later were not found. To add it, configure with -DCUDAToolkit_ROOT=DIR.")
endif()
if(NOT HAVE_NVTX)
  message(NOTICE "This build lacks NVTX and records no ranges: nvtx3/nvToolsExt.h was not found. "
                 "To add it, configure with -DNVTX_INCLUDE=DIR.")
endif()
if(NOT HAVE_MPI)
  message(NOTICE "This build lacks MPI and records no MPI calls: Open MPI was not found. To add "
                 "it, install libopenmpi-dev or put its ompi-c.pc on PKG_CONFIG_PATH.")
endif()
