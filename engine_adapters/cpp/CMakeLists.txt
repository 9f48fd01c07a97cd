cmake_minimum_required(VERSION 3.21)
project(policy_bridge LANGUAGES CXX)

option(POLICY_BRIDGE_EXAMPLE "Build the example" ${PROJECT_IS_TOP_LEVEL})
option(POLICY_BRIDGE_WERROR "Treat the library's warnings as errors" OFF)

# A parent project may already have the library, through FetchContent for example.
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.9 REQUIRED)
endif()

add_library(policy_bridge STATIC
  src/actions.cpp
  src/agent.cpp
  src/batch.cpp
  src/compiled.cpp
  src/connection.cpp
  src/decoder.cpp
  src/fallback.cpp
  src/json.cpp
  src/json_nlohmann.cpp
  src/known_fields.cpp
  src/policy.cpp
  src/remote.cpp
  src/socket.cpp
  src/spaces.cpp
  src/warnings.cpp
  src/wire.cpp
  src/zmtp.cpp)
add_library(policy_bridge::policy_bridge ALIAS policy_bridge)
set_target_properties(policy_bridge PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(policy_bridge PUBLIC cxx_std_17)

include(GNUInstallDirs)
target_include_directories(policy_bridge PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# Its headers alone, so that the installed library depends on nothing.
get_target_property(json_folders nlohmann_json::nlohmann_json INTERFACE_INCLUDE_DIRECTORIES)
if(CMAKE_CROSSCOMPILING AND "/usr/include" IN_LIST json_folders)
  # That folder would also bring the build machine's C library.
  set(json_folders ${PROJECT_BINARY_DIR}/json)
  file(COPY /usr/include/nlohmann DESTINATION ${json_folders})
endif()
target_include_directories(policy_bridge SYSTEM PRIVATE ${json_folders})
if(WIN32)
  target_link_libraries(policy_bridge PRIVATE ws2_32)
endif()

if(MSVC)
  target_compile_options(policy_bridge PRIVATE /W4 /GR- $<$<BOOL:${POLICY_BRIDGE_WERROR}>:/WX>)
else()
  target_compile_options(policy_bridge PRIVATE
    -fno-exceptions -fno-rtti
    -Wall -Wextra -Wpedantic -Wconversion -Wsign-conversion -Wshadow -Wundef -Wold-style-cast
    $<$<BOOL:${POLICY_BRIDGE_WERROR}>:-Werror>)
endif()

install(TARGETS policy_bridge EXPORT policy_bridge)
install(DIRECTORY include/policy_bridge TYPE INCLUDE)
install(EXPORT policy_bridge
  FILE policy_bridge-config.cmake
  NAMESPACE policy_bridge::
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/policy_bridge)

if(POLICY_BRIDGE_EXAMPLE)
  add_subdirectory(example)
endif()
