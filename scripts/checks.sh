# The tests and linters.

task_check() {
  need_test_tools
  need_scans
  need_nnunet
  build dev
  [ $# -gt 0 ] || ctest --preset dev -j "$jobs"
  run_python -m pytest "$@"
}

# clang-tidy 22 skips system headers, on which older ones spend two thirds of their time.
prefer_quick_tidy() {
  local prefix=$cache/clang-tidy22
  if [ ! -x "$prefix/bin/clang-tidy" ] && has micromamba; then
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge clang-tools=22 clang-22
  fi
  [ ! -x "$prefix/bin/clang-tidy" ] || tidy=$prefix/bin/clang-tidy
}

task_lint() {
  local tidy=clang-tidy
  need_test_tools
  prefer_quick_tidy
  sources '*.h' '*.c' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
  run_python -m ruff format --check
  run_python -m ruff check
  run_python -m mypy
  configure dev
  # The kernels are the same text for every instruction set, so one is enough to read.
  # runtime.cu is for nvcc alone. Deprecations are left to the builds, as clang-tidy 22 reports
  # some inside libstdc++.
  sources '*.cc' '*.cu' ':!src/cuda/runtime.cu' |
    xargs -0 -n 1 -P "$jobs" "$tidy" -p build/dev --quiet \
      --extra-arg=-DHWY_COMPILE_ONLY_STATIC --extra-arg=-fno-caret-diagnostics \
      --extra-arg=-Wno-deprecated-declarations
}

# Sanitizers before Clang 18 crash at the addresses that newer kernels choose.
unrandomized() { if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi; }

need_sanitizers() { need_cpp_tests clang libclang-rt-dev; }

task_sanitize() {
  need_sanitizers
  local preset
  for preset in asan tsan; do
    build "$preset"
    unrandomized ctest --preset "$preset" -j "$jobs" "$@"
  done
}

task_test_large() {
  need_test_tools
  configure dev
  cmake --build build/dev -j "$jobs" --target voxlane_large_tests
  build/dev/tests/cpp/voxlane_large_tests "$@"
}

task_accuracy() {
  need_test_tools
  build python
  run_python tests/python/test_accuracy.py
}

task_format() {
  need_test_tools
  sources '*.h' '*.c' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format -i
  run_python -m ruff format
}
