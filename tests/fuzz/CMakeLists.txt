# The sanitizers come from the `fuzz` preset. Tracing comparisons would slow the kernels for nothing.
target_compile_options(voxlane PRIVATE -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)

add_executable(voxlane_fuzz fuzz.cc choices.cc ../cpp/support/tensor.cc)
target_include_directories(voxlane_fuzz PRIVATE ../cpp "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(voxlane_fuzz PRIVATE voxlane::voxlane)
target_link_options(voxlane_fuzz PRIVATE -fsanitize=fuzzer)
voxlane_warnings(voxlane_fuzz)
