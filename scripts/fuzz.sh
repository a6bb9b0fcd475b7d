# Fuzzes the C interface.

# fuzz [SECONDS] [LIBFUZZER FLAGS], or fuzz FILE... to replay what it found.
task_fuzz() {
  need_system clang libclang-rt-dev ccache cmake ninja-build libhwy-dev
  build fuzz
  local fuzzer=build/fuzz/tests/fuzz/voxlane_fuzz
  # The sanitizer's checks end in a trap, whose stack this prints.
  export ASAN_OPTIONS=handle_sigill=1:allocator_may_return_null=1:${ASAN_OPTIONS:-}
  if [ -f "${1:-}" ]; then
    VOXLANE_VERBOSE=1 "$fuzzer" "$@"
    return
  fi
  mkdir -p build/fuzz/corpus out/fuzz
  "$fuzzer" -max_total_time="${1:-60}" -max_len=512 -len_control=0 -timeout=60 \
    -artifact_prefix=out/fuzz/ -print_final_stats=1 -print_funcs=0 "${@:2}" build/fuzz/corpus
}
