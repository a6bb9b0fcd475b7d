# The C++ tests on the AVX-512 kernels, for a processor with only AVX2. ARGUMENTS go to GoogleTest.

task_test_avx512() {
  need_cpp_tests clang python3
  cmake --preset clang -B build/avx512 -DCMAKE_BUILD_TYPE=None \
    -DCMAKE_CXX_FLAGS="-O1 -DHWY_COMPILE_ONLY_STATIC= -DVOXLANE_UNROLL= -DVOXLANE_INLINED=" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="python3;$root/tests/avx512/lower.py" >/dev/null
  cmake --build build/avx512 -j "$jobs" --target voxlane_tests
  # Each name of an instruction set would run the one that was built.
  VOXLANE_ISA=fallback build/avx512/tests/cpp/voxlane_tests --gtest_brief=1 "$@"
}
