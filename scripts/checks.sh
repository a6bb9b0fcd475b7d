# The tests and linters.

task_check() {
  need_test_tools
  need_scans
  build dev
  [ $# -gt 0 ] || ctest --preset dev -j "$jobs"
  run_python -m pytest "$@"
}

task_lint() {
  need_test_tools
  sources '*.h' '*.c' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
  run_python -m ruff format --check
  run_python -m ruff check
  run_python -m mypy
  configure dev
  # The kernels are the same text for every instruction set, so one is enough to read.
  # runtime.cu is for nvcc alone.
  sources '*.cc' '*.cu' ':!src/cuda/runtime.cu' |
    xargs -0 -n 1 -P "$jobs" clang-tidy -p build/dev --quiet \
      --extra-arg=-DHWY_COMPILE_ONLY_STATIC --extra-arg=-fno-caret-diagnostics
}

task_sanitize() {
  need_test_tools
  need_system clang libclang-rt-dev
  build asan
  ctest --preset asan -j "$jobs"
}

task_format() {
  need_test_tools
  sources '*.h' '*.c' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format -i
  run_python -m ruff format
}
