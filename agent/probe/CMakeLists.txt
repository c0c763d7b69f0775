file(GLOB sources CONFIGURE_DEPENDS *.c api/*.c python/*.c nccl/*.c)
add_library(probe SHARED ${sources})
set_target_properties(probe PROPERTIES OUTPUT_NAME clustertrace_probe C_VISIBILITY_PRESET hidden)
target_link_libraries(probe PRIVATE base ${CMAKE_DL_LIBS})
# Saves a jump in each call into libc, and recording an event makes several.
target_compile_options(probe PRIVATE -fno-plt)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # Without this, a prefetch for writing only reads. Processors that lack the instruction ignore it.
  target_compile_options(probe PRIVATE -mprfchw)
endif()
# The probe must stay loaded after a dlclose(), since its threads and exit handlers remain.
target_link_options(probe PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
# It is loaded into containers that are older than the host that built it.
link_for_old_glibc(probe)

if(HAVE_NVTX)
  file(GLOB sources CONFIGURE_DEPENDS nvtx/*.c)
  target_sources(probe PRIVATE ${sources})
  target_include_directories(probe SYSTEM PRIVATE ${NVTX_INCLUDE})
endif()
if(HAVE_CUPTI)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS cuda/*.c)
  target_sources(probe PRIVATE ${sources})
  target_include_directories(probe SYSTEM PRIVATE ${CUPTI_INCLUDE} ${CUDA_INCLUDE})
endif()
if(HAVE_MPI)
  file(GLOB sources CONFIGURE_DEPENDS mpi/*.c)
  target_sources(probe PRIVATE ${sources})
  target_include_directories(probe SYSTEM PRIVATE ${OMPI_INCLUDE_DIRS})
  set(versions ${CMAKE_CURRENT_SOURCE_DIR}/mpi/wrappers.map)
  # The probe writes to its own table of versions, which must therefore share no page with code.
  target_link_options(probe PRIVATE LINKER:--version-script=${versions} LINKER:-z,separate-code)
  set_property(TARGET probe APPEND PROPERTY LINK_DEPENDS ${versions})
  # These run before any constructor, even a sanitizer's.
  set_source_files_properties(mpi/binding.c mpi/loaded_object.c PROPERTIES
                              COMPILE_OPTIONS -fno-sanitize=all)
endif()
if(HAVE_CUPTI)
  # After the MPI wrappers' version, which must be the first.
  set(versions ${CMAKE_CURRENT_SOURCE_DIR}/cuda/other_profiler.map)
  target_link_options(probe PRIVATE LINKER:--version-script=${versions})
  set_property(TARGET probe APPEND PROPERTY LINK_DEPENDS ${versions})
endif()
