# The stand-ins bear the real library's name, so they go where no search finds them. They are never
# installed.
foreach(age new old)
  add_library(standin_nvml_${age} MODULE libnvidia-ml.c)
  set_target_properties(
    standin_nvml_${age} PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/nvml-${age})
  target_compile_definitions(standin_nvml_${age} PRIVATE OLD_DRIVER=$<STREQUAL:${age},old>)
endforeach()

add_executable(sampler_backlog backlog.c)
target_link_libraries(sampler_backlog PRIVATE agent)

find_path(NVML_INCLUDE nvml.h HINTS ${CUDA_INCLUDE})
if(NVML_INCLUDE)
  add_library(nvml_declarations OBJECT declarations.c)
  target_include_directories(nvml_declarations SYSTEM PRIVATE ${NVML_INCLUDE})
endif()
