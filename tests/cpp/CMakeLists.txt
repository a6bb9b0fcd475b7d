find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *_test.cc support/*.cc reference/*.cc)
add_executable(voxlane_tests ${sources})
target_include_directories(voxlane_tests PRIVATE . "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(voxlane_tests PRIVATE voxlane::voxlane GTest::gmock GTest::gtest_main)
target_compile_options(voxlane_tests PRIVATE $<$<CONFIG:Release>:-O1>)
voxlane_warnings(voxlane_tests)

foreach(suite CApi Contract Core GridSample MaxPool Resize StridedCopy Window)
  add_test(NAME ${suite} COMMAND voxlane_tests --gtest_filter=${suite}.* --gtest_brief=1)
endforeach()
