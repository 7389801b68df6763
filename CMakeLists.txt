cmake_minimum_required(VERSION 3.22)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(ddprun VERSION ${version} LANGUAGES NONE)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

# A wheel of what is already built and installed in that folder.
if(SKBUILD AND DDPRUN_PREBUILT)
  add_custom_target(ddprun)
  install(PROGRAMS ${DDPRUN_PREBUILT}/bin/ddprun DESTINATION ${SKBUILD_SCRIPTS_DIR})
  install(DIRECTORY ${DDPRUN_PREBUILT}/share DESTINATION ${SKBUILD_DATA_DIR})
  return()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_OPTIMIZE_DEPENDENCIES ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

string(COMPARE NOTEQUAL "${CMAKE_BUILD_TYPE}" Debug optimised)
option(DDPRUN_SELF_CONTAINED "Link everything but glibc into the binary" ${optimised})
option(DDPRUN_TESTS "Build the unit tests and the stand-in GPU libraries" OFF)
option(DDPRUN_SANITIZE "Build with ASan and UBSan" OFF)
option(DDPRUN_WERROR "Treat warnings as errors" OFF)
# Parsing Asio, JSON and fmt once per batch makes a clean build several times quicker.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ${optimised})
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 24 CACHE STRING "Files per translation unit")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

# One message names all that is missing, so that one install is enough.
set(needs "")
set(packages "")
macro(require found what debian_package)
  if(NOT ${found})
    list(APPEND needs "${what}")
    string(APPEND packages " ${debian_package}")
  endif()
endmacro()

include(CheckLanguage)
check_language(CXX)
require(CMAKE_CXX_COMPILER "a C++20 compiler" g++)
if(CMAKE_CXX_COMPILER)
  enable_language(C CXX)
  find_package(Threads REQUIRED)
  # By a header that came with 1.81, as header-only installations of Boost have no CMake files.
  find_path(BOOST_HEADERS boost/url.hpp)
  find_path(TOML_HEADERS toml++/toml.h)
  find_package(fmt QUIET)
  find_package(spdlog QUIET)
  find_package(nlohmann_json 3.10 QUIET)
  set(OPENSSL_USE_STATIC_LIBS ${DDPRUN_SELF_CONTAINED})
  find_package(OpenSSL QUIET)
  if(NOT OpenSSL_FOUND)  # some distributions ship no static one
    set(OPENSSL_USE_STATIC_LIBS OFF)
    find_package(OpenSSL QUIET)
  endif()
else()
  unset(CMAKE_CXX_COMPILER CACHE)  # or the next run would not look again
endif()
require(BOOST_HEADERS "the headers of Boost 1.81 or newer" libboost1.81-dev)
require(fmt_FOUND fmt libfmt-dev)
require(spdlog_FOUND spdlog libspdlog-dev)
require(nlohmann_json_FOUND "nlohmann-json 3.10 or newer" nlohmann-json3-dev)
require(OpenSSL_FOUND OpenSSL libssl-dev)
require(TOML_HEADERS toml++ libtomlplusplus-dev)
if(DDPRUN_TESTS)
  find_package(GTest QUIET)
  require(GTest_FOUND "GoogleTest for its tests" "libgtest-dev libgmock-dev")
endif()
if(needs)
  list(JOIN needs ", " needs)
  message(FATAL_ERROR "ddprun needs ${needs}. On Debian 12:\n"
    "  apt-get install${packages}\n"
    "Newer Debian and Ubuntu call Boost's package libboost-dev. On an older system, use the "
    "portable binary of `make dist`.")
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)  # so that bytes compare and hash as on x86-64
  add_compile_options(-fsigned-char)
endif()
add_library(ddprun_common INTERFACE)
target_include_directories(ddprun_common INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(ddprun_common SYSTEM INTERFACE ${BOOST_HEADERS} ${TOML_HEADERS})
target_compile_options(ddprun_common INTERFACE -Wall -Wextra -Wno-missing-field-initializers
  -ffunction-sections -fdata-sections $<$<BOOL:${DDPRUN_WERROR}>:-Werror>)
target_compile_definitions(ddprun_common INTERFACE BOOST_ASIO_SEPARATE_COMPILATION
  BOOST_REGEX_STANDALONE DDPRUN_VERSION="${PROJECT_VERSION}")
target_link_libraries(ddprun_common INTERFACE nlohmann_json::nlohmann_json
  $<IF:$<BOOL:${DDPRUN_SELF_CONTAINED}>,fmt::fmt-header-only,fmt::fmt>)
if(DDPRUN_SANITIZE)
  target_compile_options(ddprun_common INTERFACE -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(ddprun_common INTERFACE -fsanitize=address,undefined)
endif()

# A module is the sources of a folder and of its PARTS, and the modules that it USES.
function(add_module name folder)
  cmake_parse_arguments(module "" "" "PARTS;USES" ${ARGN})
  list(TRANSFORM module_PARTS REPLACE ".+" "${folder}/\\0/*.cpp")
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp ${module_PARTS})
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ddprun_common ${module_USES})
endfunction()

file(CONFIGURE OUTPUT asio.cpp CONTENT "#include <boost/asio/impl/src.hpp>\n")
add_library(asio STATIC ${PROJECT_BINARY_DIR}/asio.cpp)
target_link_libraries(asio PUBLIC ddprun_common Threads::Threads)
file(CONFIGURE OUTPUT asio_ssl.cpp CONTENT "#include <boost/asio/ssl/impl/src.hpp>\n")
add_library(asio_ssl STATIC ${PROJECT_BINARY_DIR}/asio_ssl.cpp)
target_link_libraries(asio_ssl PUBLIC asio OpenSSL::SSL)

# Carries `input` inside the binary, as `std::string_view ddprun::name()`.
function(embed_file module name input)
  add_custom_command(OUTPUT ${name}.cpp DEPENDS ${input} ${ARGN} supervisor/embed.cmake VERBATIM
    COMMAND ${CMAKE_COMMAND} -DINPUT=${input} -DOUTPUT=${name}.cpp -DNAME=${name}
            -P ${PROJECT_SOURCE_DIR}/supervisor/embed.cmake)
  target_sources(${module} PRIVATE ${PROJECT_BINARY_DIR}/${name}.cpp)
  set_source_files_properties(${PROJECT_BINARY_DIR}/${name}.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# Linked against nothing: it takes the libc of whichever program it is loaded into.
file(GLOB sources CONFIGURE_DEPENDS supervisor/capture/*.cpp)
add_library(capture MODULE ${sources})
set_target_properties(capture PROPERTIES CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
target_include_directories(capture PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(capture PRIVATE -O2 -g0 -Wall -Wextra -Wno-missing-field-initializers
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-sanitize=all
  -fasynchronous-unwind-tables -U_FORTIFY_SOURCE)
target_link_options(capture PRIVATE -nostdlib -s -Wl,-z,now -Wl,-z,noexecstack)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)  # where atomics are otherwise calls into libgcc
  target_compile_options(capture PRIVATE -mno-outline-atomics)
endif()

# Loaded only into ranks that have torch, and so libstdc++, of which it needs just the oldest symbols.
file(GLOB sources CONFIGURE_DEPENDS supervisor/reader/*.cpp)
add_library(reader MODULE ${sources})
set_target_properties(reader PROPERTIES CXX_VISIBILITY_PRESET hidden SKIP_BUILD_RPATH ON)
target_include_directories(reader PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(reader PRIVATE -g0 -Wall -Wextra -Wno-missing-field-initializers -fno-sanitize=all)
target_link_options(reader PRIVATE -s -Wl,--as-needed -Wl,-z,now -Wl,-z,noexecstack -Wl,-z,nodelete)
target_link_libraries(reader PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

add_module(base supervisor/base)
add_module(diagnosis supervisor/diagnosis PARTS model catalogue scan collectives blame report saved_log USES base)
add_module(os supervisor/os USES base asio)
# Old kernels and some containers lack pidfd_open. From 1.86 Boost.Process is a compiled library.
target_compile_definitions(os PRIVATE BOOST_PROCESS_USE_STD_FS BOOST_PROCESS_V2_DISABLE_PIDFD_OPEN)
set_source_files_properties(supervisor/os/helper_process.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(NOT EXISTS ${BOOST_HEADERS}/boost/process/v2/src.hpp)
  find_package(Boost CONFIG REQUIRED COMPONENTS process)
  target_link_libraries(os PRIVATE Boost::process)
endif()
add_module(supervisor supervisor PARTS output evidence USES diagnosis os)
add_module(rendezvous rendezvous PARTS protocol coordinator member store)
add_module(rendezvous_net rendezvous/net PARTS etcd USES rendezvous asio_ssl)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)  # false alarms of its optimiser, in Boost's own code
  set_property(SOURCE supervisor/os/helper_process.cpp PROPERTY COMPILE_OPTIONS -Wno-array-bounds -Wno-restrict -Wno-stringop-overflow)
  target_compile_options(rendezvous_net PRIVATE -Wno-mismatched-new-delete)
endif()
add_module(preflight launcher/preflight PARTS facts probes checks self_test network
  USES diagnosis os ${CMAKE_DL_LIBS})
add_module(launcher launcher PARTS spec ranks record watch job hosts commands
  USES supervisor preflight rendezvous_net)
embed_file(supervisor capture_library_bytes $<TARGET_FILE:capture> capture)
embed_file(supervisor reader_library_bytes $<TARGET_FILE:reader> reader)
foreach(part script watch process imports auto server)
  embed_file(launcher preload_${part}_source ${PROJECT_SOURCE_DIR}/launcher/ranks/preload_${part}.py)
endforeach()
# It would bring fmt's shared library, which in a build for Arm is of the wrong architecture.
set_property(TARGET spdlog::spdlog_header_only PROPERTY INTERFACE_LINK_LIBRARIES Threads::Threads)
target_link_libraries(launcher PRIVATE
  $<IF:$<BOOL:${DDPRUN_SELF_CONTAINED}>,spdlog::spdlog_header_only,spdlog::spdlog>)

add_executable(ddprun launcher/main.cpp)
target_link_libraries(ddprun launcher)
set_target_properties(ddprun PROPERTIES SKIP_BUILD_RPATH ${DDPRUN_SELF_CONTAINED})
target_link_options(ddprun PRIVATE -Wl,--gc-sections -Wl,--as-needed
  "$<$<BOOL:${DDPRUN_SELF_CONTAINED}>:-static-libstdc++;-static-libgcc>")

include(GNUInstallDirs)
if(SKBUILD)
  install(TARGETS ddprun DESTINATION ${SKBUILD_SCRIPTS_DIR})
  set(share ${SKBUILD_DATA_DIR}/share)
else()
  install(TARGETS ddprun)
  set(share ${CMAKE_INSTALL_DATAROOTDIR})
endif()
foreach(section 1 7)
  file(GLOB pages man/*.${section})
  install(FILES ${pages} DESTINATION ${share}/man/man${section})
endforeach()

function(install_completion shell folder name)
  add_custom_command(TARGET ddprun POST_BUILD BYPRODUCTS completion.${shell}
    COMMAND ddprun --print-completion ${shell} > completion.${shell})
  install(FILES ${PROJECT_BINARY_DIR}/completion.${shell} DESTINATION ${share}/${folder} RENAME ${name})
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  install_completion(bash bash-completion/completions ddprun)
  install_completion(zsh zsh/site-functions _ddprun)
  install_completion(fish fish/vendor_completions.d ddprun.fish)
endif()

if(DDPRUN_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
