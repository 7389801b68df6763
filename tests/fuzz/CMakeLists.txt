# cmake -S . -B build-fuzz -DCMAKE_CXX_COMPILER=clang++-19 -DDDPRUN_TESTS=ON -DDDPRUN_FUZZ=ON
# cmake --build build-fuzz --target fuzzers
option(DDPRUN_FUZZ "Build the libFuzzer targets, with Clang" OFF)
file(GLOB sources CONFIGURE_DEPENDS *_fuzzer.cpp)
if(NOT DDPRUN_FUZZ)  # only compiled, so that they keep up with the code
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(fuzzers ddprun_common)
  set_target_properties(fuzzers PROPERTIES UNITY_BUILD OFF)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "DDPRUN_FUZZ needs Clang: configure with -DCMAKE_CXX_COMPILER=clang++-19")
endif()

target_compile_options(ddprun_common INTERFACE
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
target_compile_definitions(ddprun_common INTERFACE _GLIBCXX_ASSERTIONS)
target_link_options(ddprun_common INTERFACE -fsanitize=address,undefined)

add_custom_target(fuzzers)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} diagnosis rendezvous)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name})
endforeach()
