# A project of its own that uses voxlane: an installed one, or the checkout at VOXLANE_SOURCE.
cmake_minimum_required(VERSION 3.25)
project(embed LANGUAGES C)

option(WITH_CXX "Build the C++ example too" ON)
if(WITH_CXX)
  enable_language(CXX)
endif()

if(VOXLANE_SOURCE)
  add_subdirectory("${VOXLANE_SOURCE}" voxlane EXCLUDE_FROM_ALL)
else()
  find_package(voxlane 0.1 REQUIRED)
endif()

enable_testing()
function(example name source library)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${library})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

example(pool_static pool.c voxlane::voxlane)
example(pool_shared pool.c voxlane::shared)
if(WITH_CXX)
  example(warp_static warp.cc voxlane::voxlane)
  example(warp_shared warp.cc voxlane::shared)
endif()
