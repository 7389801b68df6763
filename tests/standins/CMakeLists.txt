# Stand-ins for the GPU libraries, under their real file names. Tests put a folder of
# build/standins on LD_LIBRARY_PATH, so that ddprun finds them as it would the real ones.
add_custom_target(standins ALL)

function(add_standin folder file source)
  add_library(standin_${folder} MODULE ${source})
  target_include_directories(standin_${folder} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(standin_${folder} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  target_compile_definitions(standin_${folder} PRIVATE ${ARGN})
  set_target_properties(standin_${folder} PROPERTIES PREFIX "" SUFFIX "" OUTPUT_NAME ${file}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standins/${folder})
  add_dependencies(standins standin_${folder})
endfunction()

add_standin(nvml libnvidia-ml.so.1 nvml.cpp)
add_standin(nvml_minimal libnvidia-ml.so.1 nvml.cpp MINIMAL)
add_standin(nvml_535 libnvidia-ml.so.1 nvml.cpp DRIVER_535)
add_standin(cuda libcuda.so.1 cuda.cpp)
add_standin(nccl libnccl.so.2 nccl.cpp)
foreach(release 240 260 270 280 290 2100)
  add_standin(hami_${release} libvgpu.so vgpu.c RELEASE=${release})
endforeach()
