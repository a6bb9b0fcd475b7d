find_package(GTest REQUIRED)
include(GoogleTest)

add_library(voxlane_testing STATIC)
voxlane_test_sources(voxlane_testing support/*.cc reference/*.cc)
target_include_directories(voxlane_testing PUBLIC . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(voxlane_testing PUBLIC voxlane::voxlane GTest::gmock GTest::gtest_main)
target_compile_options(voxlane_testing PUBLIC $<$<CONFIG:Release>:-O1>)
voxlane_warnings(voxlane_testing)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  # The references would take most of the time.
  target_compile_options(voxlane_testing PRIVATE -fno-sanitize=all INTERFACE -fno-sanitize=undefined)
endif()
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=" OR CMAKE_CROSSCOMPILING_EMULATOR)
  target_compile_definitions(voxlane_testing INTERFACE VOXLANE_FRAGILE_FORK)
endif()

function(voxlane_test_program target pattern)
  add_executable(${target} ${ARGN})
  voxlane_test_sources(${target} ${pattern})
  target_link_libraries(${target} PRIVATE voxlane_testing)
  voxlane_warnings(${target})
endfunction()

# Each test runs in a process of its own.
set(discovery DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 600 EXTRA_ARGS --gtest_brief=1)

voxlane_test_program(voxlane_tests *_test.cc)
gtest_discover_tests(voxlane_tests ${discovery})

# These replace `operator new`, which ThreadSanitizer does not allow.
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize=thread")
  voxlane_test_program(voxlane_memory_tests memory/*.cc)
  gtest_discover_tests(voxlane_memory_tests ${discovery})
endif()

voxlane_test_program(voxlane_large_tests large/*.cc EXCLUDE_FROM_ALL)
