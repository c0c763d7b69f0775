file(GLOB sources CONFIGURE_DEPENDS *.c cli/*.c model/*.c net/*.c process/*.c)
add_library(base STATIC ${sources})
target_include_directories(base SYSTEM PRIVATE ${XXHASH_INCLUDE})
target_link_libraries(base PUBLIC Threads::Threads)
# The probe links this into the job's process, where none of it may be visible.
set_target_properties(base PROPERTIES C_VISIBILITY_PRESET hidden)
