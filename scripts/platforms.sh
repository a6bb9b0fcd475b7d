# The tests with other compilers, libraries and processors. ARGUMENTS go to ctest, or to pytest.

# Puts the system's Highway headers, which are all that a build needs of it, into build/highway.
copy_highway() {
  need_system g++ libhwy-dev
  local header
  header=$(echo '#include <hwy/base.h>' | "${CXX:-c++}" -M -x c++ - | grep -o '[^ ]*/hwy/base\.h')
  rm -rf build/highway
  mkdir -p build/highway
  cp -RLp "$(dirname "$header")" build/highway/
}

task_test_clang() {
  need_cpp_tests clang
  test_preset clang "$@"
}

task_test_highway() {
  need_cpp_tests
  local prefix=$cache/hwy14
  if [ ! -f "$prefix/include/hwy/base.h" ]; then
    has micromamba || {
      echo "Install micromamba, or put Highway 1.4's hwy/ folder into $prefix/include." >&2
      exit 1
    }
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge 'libhwy=1.4'
  fi
  VOXLANE_HIGHWAY=$prefix/include test_preset hwy14 "$@"
}

task_test_arm() {
  need_cpp_tests g++-aarch64-linux-gnu qemu-user googletest
  copy_highway
  local gtest=$root/build/arm/googletest
  cmake -S /usr/src/googletest -B "$gtest/build" -G Ninja --toolchain "$root/cmake/aarch64.cmake" \
    --install-prefix "$gtest" >/dev/null
  cmake --build "$gtest/build" -j "$jobs" --target install >/dev/null
  test_preset arm "$@"
}

# Nothing here can run the results. The extension takes this machine's Python headers.
task_test_macos() {
  need macos
  copy_highway
  export ZIG_COMMANDS=$root/build/macos/zig
  mkdir -p "$ZIG_COMMANDS"
  local command
  for command in "c++ -target aarch64-macos.13.3" ar ranlib; do
    # Zig's linker makes no bundles, and cannot read nanobind's list of Python's names.
    cat >"$ZIG_COMMANDS/${command%% *}" <<SCRIPT
#!/usr/bin/env bash
set -- "\${@/#-bundle/-shared}"
exec "$venv/bin/python" -m ziglang $command "\${@/#-Wl,@*/-Wl,-undefined,dynamic_lookup}"
SCRIPT
  done
  chmod +x "$ZIG_COMMANDS"/*
  build macos
}

# Runs pytest on a PyTorch from conda-forge, whose builds for the CPU are a tenth of PyPI's size.
pytest_on_pytorch() {
  local python prefix
  python=$("$venv/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  prefix=$cache/torch$1-py$python # The extension loads only in the Python that it was built for.
  if [ ! -x "$prefix/bin/pytest" ]; then
    has micromamba || {
      echo "Install micromamba, or make $prefix an environment of" \
        "Python $python with PyTorch $1, NumPy and pytest." >&2
      exit 1
    }
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge \
      "python=$python" "pytorch-cpu=$1" numpy pytest
  fi
  echo "PyTorch $1"
  CONDA_PREFIX=$prefix venv=$prefix run_python -m pytest "${@:2}"
}

task_test_oldest() {
  need build
  build python
  local version tests=(
    tests/python/test_{accelerate,accuracy,forward_mode,gradients,parity}.py
    tests/python/test_{recycling,reordering,torch,torch_internals,tracing}.py
  )
  for version in 2.6 2.10; do pytest_on_pytorch "$version" "${tests[@]}" "$@"; done
}

# SciPy 1.18, whose answers voxlane.ndimage gives, needs a newer Python than the venv may have.
task_test_scipy() {
  need build
  local prefix=$cache/scipy-1.18
  if [ ! -e "$prefix/.ready" ]; then
    has micromamba || { echo "This needs micromamba, to install Python 3.13." >&2 && exit 1; }
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge python=3.13 pip
    # conda-forge's SciPy comes without its tests.
    "$prefix/bin/python" -m pip install -q 'scipy==1.18.*' nanobind nibabel pytest scikit-image
    touch "$prefix/.ready"
  fi
  cmake --preset dev -B build/scipy -DPython_EXECUTABLE="$prefix/bin/python" >/dev/null
  cmake --build build/scipy --target _core -j "$jobs"
  venv=$prefix run_python -m pytest tests/python/test_ndimage{,_accelerate}.py "$@"
}
