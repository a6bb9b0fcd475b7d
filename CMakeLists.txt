cmake_minimum_required(VERSION 3.25)
project(voxlane VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Fast, reproducible spatial tensor operators")

option(VOXLANE_TESTS "Build the C++ tests" OFF)
option(VOXLANE_PYTHON "Build the Python extension" OFF)
option(VOXLANE_PYTHON_IN_PLACE "Put the Python extension into python/voxlane" OFF)
option(VOXLANE_FUZZ "Build the fuzzer, which needs Clang" OFF)
option(VOXLANE_INSTALL "Install the libraries and headers" ${PROJECT_IS_TOP_LEVEL})
option(VOXLANE_AVX512 "Include the AVX-512 kernels on x86-64" ON)
option(VOXLANE_PCH "Precompile system headers: a faster first build, which ccache cannot keep" OFF)
option(VOXLANE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(cmake/Highway.cmake)
find_package(Threads REQUIRED)

# Gives one of our own targets the project's warnings.
function(voxlane_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow
                         $<$<BOOL:${VOXLANE_WERROR}>:-Werror>)
endfunction()

# Parsing these takes longer than compiling most of the files that include them.
function(voxlane_precompile target)
  if(VOXLANE_PCH)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <cmath> <functional>
                              <memory> <optional> <span> <sstream> <vector> ${ARGN})
  endif()
endfunction()

add_subdirectory(src)
if(VOXLANE_PYTHON)
  add_subdirectory(python)
endif()
if(VOXLANE_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_executable(voxlane_plans EXCLUDE_FROM_ALL bench/plans.cc)
  target_link_libraries(voxlane_plans PRIVATE voxlane::voxlane)
  voxlane_warnings(voxlane_plans)
endif()
if(VOXLANE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
include(cmake/Cuda.cmake)
if(VOXLANE_INSTALL)
  include(cmake/Install.cmake)
endif()
