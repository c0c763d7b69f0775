# The stand-ins bear the real libraries' names, so they go where no search finds them. They are
# never installed.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/doctor)

add_library(doctor_cuda MODULE libcuda.c)
set_target_properties(doctor_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)

add_library(doctor_nccl MODULE libnccl.c)
set_target_properties(doctor_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2)
