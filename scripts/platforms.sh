# The C++ tests with other compilers, libraries and processors. ARGUMENTS go to ctest.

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
