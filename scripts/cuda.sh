# The CUDA back end: what can be shown without a GPU, and what needs one.

cuda_tests=$root/tests/cuda/python

need_nvcc() {
  has "${CUDACXX:-nvcc}" || [ -x /usr/local/cuda/bin/nvcc ] || {
    echo "nvcc is missing. Install the CUDA toolkit, 12.1 or later; it needs no GPU." >&2
    exit 1
  }
}

task_test_cuda() {
  need_test_tools
  need_nvcc
  build cuda
  configure dev
  cmake --build build/dev -j "$jobs" --target _core voxlane_cuda_tests
  build/dev/tests/cuda/voxlane_cuda_tests --gtest_brief=1
  # Python is not built with AddressSanitizer, whose runtime must come first and see the C++ one.
  local preload
  preload=$(ldd build/dev/tests/cuda/libvoxlane_emulator.so | awk '/asan|stdc\+\+/ { print $3 }' | xargs)
  LD_PRELOAD=$preload ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$root/tests/python \
    VOXLANE_CUDA_LIBRARY=$root/build/dev/tests/cuda/libvoxlane_emulator.so \
    VOXLANE_REAL_LIBRARY=$root/build/cuda/src/libvoxlane_cuda.so \
    "$venv/bin/python" -m pytest "$cuda_tests"/test_{results,emulated}.py --emulated
}

# Highway is the one dependency that machines with GPUs tend to lack. Its headers are enough.
task_gpu_pack() {
  copy_highway
  echo "Take build/highway along with the sources, and ./dev gpu needs no network."
}

# Sets `gpu_python` to an interpreter that has a PyTorch for CUDA, installing one only if none does.
find_gpu_python() {
  local probe='import nanobind, numpy, pytest, sys, torch; assert torch.version.cuda; print(sys.executable)'
  local candidate
  for candidate in "$venv/bin/python" python3 python; do
    if gpu_python=$("$candidate" -c "$probe" 2>/dev/null); then return; fi
  done
  echo "No Python here has nanobind, NumPy, pytest and a PyTorch for CUDA."
  need test
  gpu_python=$("$venv/bin/python" -c "$probe")
}

# Lays the package out in build/gpu/site as a wheel would.
gpu_stage_build() {
  local options=(-DVOXLANE_CUDA=ON -DVOXLANE_PYTHON=ON -DVOXLANE_AVX512=OFF)
  if [ -d build/highway ]; then
    options+=(-DFETCHCONTENT_SOURCE_DIR_HIGHWAY="$root/build/highway")
  elif ! has libhwy-dev; then
    echo "Highway is missing. Install libhwy-dev, or run ./dev gpu-pack where there is a network." >&2
    return 1
  fi
  cmake -S . -B build/gpu -G Ninja --no-warn-unused-cli -DPython_EXECUTABLE="$gpu_python" "${options[@]}"
  cmake --build build/gpu -j "$jobs" --target _core
  rm -rf build/gpu/site
  mkdir build/gpu/site
  tar -C python --exclude='*.so' -c voxlane | tar -C build/gpu/site -x
  cmake --install build/gpu --component python --prefix build/gpu/site
}

gpu_stage_tests() { timeout 300 "${gpu_pytest[@]}" "$cuda_tests"/test_{results,hardware}.py "$@"; }

# Without PyTorch's caching, each tensor is an allocation whose bounds memcheck knows.
gpu_stage_sanitizer() {
  local tool
  for tool in memcheck racecheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 timeout 180 \
      compute-sanitizer --tool "$tool" --kernel-name kns=voxlane --report-api-errors no \
      --error-exitcode 1 --print-limit 10 "${gpu_pytest[@]}" "$cuda_tests/test_results.py" "$@" || return
  done
}

gpu_stage_bench() { timeout 300 "$gpu_python" -m bench.gpu "$@"; }

gpu_usage() {
  echo "usage: ./dev gpu [--logs FOLDER] [build | tests | sanitizer | bench] [ARGUMENTS]" >&2
  exit 2
}

# Brings the build up to date, and runs all stages or the one named, which gets the other arguments.
# A stage that fails does not stop the next.
task_gpu() {
  local logs=$root/out/gpu stages=(tests sanitizer bench) stage failed=() gpu_python gpu_pytest
  if [ "${1:-}" = --logs ]; then
    [ $# -ge 2 ] || gpu_usage
    logs=$(cd "$OLDPWD" && realpath -m -- "$2")
    shift 2
  fi
  case ${1:-} in
    "") ;;
    build) stages=() ;;
    tests | sanitizer | bench) stages=("$1") && shift ;;
    *) gpu_usage ;;
  esac
  if [ ${#stages[@]} -gt 0 ] && ! grep '^GPU' <<<"$(nvidia-smi -L 2>/dev/null)"; then
    echo "No GPU: nvidia-smi is missing or lists none. ./dev test-cuda checks what needs none." >&2
    exit 1
  fi
  need_nvcc
  need_system g++ cmake ninja-build
  find_gpu_python
  mkdir -p "$logs"
  gpu_stage_build 2>&1 | tee "$logs/build.log"

  gpu_pytest=("$gpu_python" -m pytest -o pythonpath= -p no:cacheprovider --tb=short)
  export PYTHONPATH=$root/build/gpu/site:$root/tests/python PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
  export PATH=$PATH:/usr/local/cuda/bin PYTHONUNBUFFERED=1
  for stage in "${stages[@]}"; do
    echo "== $stage, after $SECONDS s"
    "gpu_stage_$stage" "$@" 2>&1 | tee "$logs/$stage.log" || failed+=("$stage")
  done
  echo "== done after $SECONDS s; logs are in $logs; failed: ${failed[*]:-none}"
  [ ${#failed[@]} -eq 0 ]
}
