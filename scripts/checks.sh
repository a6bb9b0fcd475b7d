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

# tidy_joined FILE COMMAND...
# Some checks skip included files, so a joined file gets the text of its sources. Each finding is
# then traced back to where it came from.
tidy_joined() {
  local joined=$1 sources source
  sources=$(cut -d'"' -f2 "$joined")
  for source in $sources; do echo "#line 1 \"$source\"" && cat "$source"; done >"$joined"
  "${@:2}" --extra-arg="-iquote$PWD/${source%/*}" "$joined" | awk -F: -v OFS=: '
    NR == FNR && /^#line/ { split($0, words, "\""); start = FNR }
    NR == FNR { origin[FNR] = words[2] ":" FNR - start; next }
    $1 ~ /\/joined\// && $2 in origin { line = origin[$2]; sub(/^[^:]*:[0-9]+/, line) }
    { print }' "$joined" -
}

run_tidy() {
  local tidy=clang-tidy joined
  prefer_quick_tidy
  rm -rf build/lint
  configure lint
  joined=(build/lint/CMakeFiles/voxlane/joined/*.cc)
  # Deprecations are left to the builds, as clang-tidy 22 reports some inside libstdc++.
  # The fuzzer is in no target here, and borrows the flags of one that lacks tests/cpp.
  local command=("$tidy" -p build/lint --quiet --extra-arg=-fno-caret-diagnostics
    --extra-arg=-Wno-deprecated-declarations "--extra-arg=-I$root/tests/cpp")
  # Only AVX-512 has every kernel.
  [ "$(uname -m)" != x86_64 ] || command+=(--extra-arg=-march=skylake-avx512)
  # runtime.cu is for nvcc alone.
  sources '*.cc' '*.cu' ':!src/cuda/runtime.cu' | grep -zvxFf <(cut -d'"' -f2 "${joined[@]}") |
    xargs -0 -n 1 -P "$jobs" "${command[@]}"
  export -f tidy_joined
  printf '%s\0' "${joined[@]}" |
    xargs -0 -I{} -P "$jobs" bash -eo pipefail -c 'tidy_joined "$@"' tidy {} "${command[@]}"
}

task_lint() {
  need_test_tools
  sources '*.h' '*.c' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
  run_python -m ruff format --check
  run_python -m ruff check
  run_python -m mypy
  run_tidy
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
