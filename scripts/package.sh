# Installs voxlane in each way that its users do, and uses it from there.
#
# Every build is two folders below a copy of the sources, with the flags of the `dev` preset, so
# that ccache sees the same commands and the kernels are compiled once at most.

task_package() (
  need package git gcc pkg-config
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  mkdir "$scratch/voxlane"
  sources | tar -c --null --ignore-failed-read -T - | tar -x -C "$scratch/voxlane"
  cd "$scratch"
  # Left to itself, Python's build calls the same compiler g++, which ccache takes for another.
  export TMPDIR=$scratch CCACHE_BASEDIR=$scratch CXX=${CXX:-c++}
  export CMAKE_GENERATOR=Ninja CMAKE_BUILD_TYPE=Release SKBUILD_BUILD_DIR=build/wheel
  export CMAKE_ARGS="-DVOXLANE_WERROR=ON -DVOXLANE_CUDA=OFF ${CMAKE_ARGS:-}"
  package_libraries
  package_python
)

# Shows a command's output only if it fails.
quietly() { "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && return 1; }; }

# build_examples WHAT FOLDER [CMAKE ARGUMENTS]
build_examples() {
  quietly cmake -S voxlane/examples/embed -B "${@:2}"
  quietly cmake --build "$2" -j "$jobs"
  quietly ctest --test-dir "$2" --no-tests=error --output-on-failure
  echo "works: $1"
}

package_libraries() {
  local options examples=voxlane/examples/embed
  read -ra options <<<"$CMAKE_ARGS"
  quietly cmake -S voxlane -B voxlane/build/library -DCMAKE_INSTALL_LIBDIR=lib "${options[@]}"
  quietly cmake --build voxlane/build/library -j "$jobs"
  quietly cmake --install voxlane/build/library --prefix staged
  # Nothing installed may point back at the build, or at where it was first put.
  rm -r voxlane/build/library
  mv staged prefix

  local found=(-DCMAKE_PREFIX_PATH="$scratch/prefix")
  build_examples "find_package, static and shared" found "${found[@]}"
  build_examples "find_package in a project with no C++" found-c "${found[@]}" -DWITH_CXX=OFF
  build_examples "add_subdirectory, static and shared" voxlane/build/parent \
    -DVOXLANE_SOURCE="$scratch/voxlane" "${options[@]}"

  local compile linking
  for compile in "${CC:-cc} -std=c99 $examples/pool.c" "$CXX -std=c++20 $examples/warp.cc"; do
    for linking in "" --static; do
      $compile -Wall -Wextra -Wpedantic -Werror $linking -o example \
        $(PKG_CONFIG_PATH=prefix/lib/pkgconfig pkg-config $linking --cflags --libs voxlane)
      quietly env LD_LIBRARY_PATH=prefix/lib ./example
    done
  done
  echo "works: pkg-config, static and shared"
}

# install_and_use WHAT REQUIREMENT
install_and_use() {
  python3 -m venv --clear --without-pip environment
  quietly "$venv/bin/python" -m pip --python environment install --no-cache-dir --no-compile "$2"
  environment/bin/python -I voxlane/tests/package/use.py
  echo "works: $1"
}

package_python() {
  git -C voxlane init -q
  git -C voxlane add .
  git -C voxlane -c user.name=voxlane -c user.email= -c commit.gpgsign=false commit -qm Snapshot
  quietly "$venv/bin/python" -m build --no-isolation --sdist --wheel --outdir dist voxlane
  install_and_use "the wheel" dist/*.whl
  install_and_use "the sdist" dist/*.tar.gz
  # The sdist has shown that pip fetches nanobind. Each such copy would be compiled anew.
  CMAKE_ARGS+=" -Dnanobind_DIR=$("$venv/bin/python" -m nanobind --cmake_dir)"
  install_and_use "git+file" "git+file://$scratch/voxlane"
}
