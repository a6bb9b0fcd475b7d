# Portable wheels for Linux, built without the manylinux image: conda-forge has a GCC for glibc 2.28.

# conda_environment PREFIX PACKAGES
conda_environment() {
  [ ! -e "$1/.ready" ] || return 0
  has micromamba || { echo "This needs micromamba, to install ${*:2}." >&2 && exit 1; }
  micromamba create -q -y -p "$1" --override-channels -c conda-forge "${@:2}"
  touch "$1/.ready"
}

# Builds dist/*.whl for some versions of Python, and tries each. That of 3.12 serves all later ones.
task_wheel() (
  [ $# -gt 0 ] || set -- 3.10 3.11 3.12
  need wheel
  need_nvcc
  copy_highway
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  manylinux=$cache/manylinux
  conda_environment "$manylinux" gxx_linux-64=12 sysroot_linux-64=2.28
  local version wheel
  for version; do
    build_wheel "$version"
    wheel=dist/$(basename "$scratch"/repaired/*.whl)
    mkdir -p dist && mv "$scratch"/repaired/*.whl dist
    try_wheel "$root/$wheel" "$version"
    case $wheel in *-abi3-*)
      "$venv/bin/abi3audit" --strict "$wheel"
      try_wheel "$root/$wheel" 3.13
      ;;
    esac
  done
  du -h dist/*.whl
)

# All versions build in one folder, where they share the kernels.
build_wheel() (
  local python=$cache/python$1
  conda_environment "$python" "python=$1" pip
  quietly "$python/bin/python" -m pip install nanobind scikit-build-core
  export CXX=$manylinux/bin/x86_64-conda-linux-gnu-g++
  export CUDAHOSTCXX=$CXX CMAKE_CUDA_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER:-}
  # Systems that old lack the C++20 runtime.
  export LDFLAGS=-static-libstdc++ CMAKE_GENERATOR=Ninja CMAKE_BUILD_PARALLEL_LEVEL=$jobs
  export CMAKE_ARGS="-DVOXLANE_CUDA=ON -DVOXLANE_WERROR=ON -DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON
    -DFETCHCONTENT_SOURCE_DIR_HIGHWAY=$root/build/highway ${CMAKE_ARGS:-}"
  rm -rf "$scratch/built"
  quietly "$python/bin/python" -m pip wheel --no-build-isolation --no-deps -w "$scratch/built" \
    -Cbuild-dir=build/manylinux -Cwheel.py-api=cp312 .
  # That GCC writes its own folder into the run path of all that it links.
  PATH=$venv/bin:$PATH
  quietly wheel unpack -d "$scratch/built" "$scratch"/built/*.whl
  patchelf --remove-rpath "$scratch"/built/*/voxlane/*.so
  quietly wheel pack -d "$scratch/built" "$scratch"/built/*/
  quietly auditwheel repair --only-plat --plat manylinux_2_28_x86_64 -w "$scratch/repaired" \
    "$scratch"/built/*.whl
)

# try_wheel FILE VERSION: uses it outside the checkout, in a new environment that has no compiler.
try_wheel() (
  local home=$scratch/python$2 started
  conda_environment "$home" "python=$2" pip numpy 'pytorch-cpu>=2.10'
  cd "$scratch"
  export PATH=$home/bin:$PATH CONDA_PREFIX=$home
  started=$SECONDS
  CXX=false quietly python -m pip install --no-index "$1"
  echo "installed in $((SECONDS - started)) s: ${1##*/} on Python $2"
  python -I "$root/tests/package/use.py"
  quietly python -m pip install --no-compile --only-binary :all: "$1[cli,dask]" pytest scikit-image
  VOXLANE_REAL_LIBRARY=$(echo "$home"/lib/python"$2"/site-packages/voxlane/libvoxlane_cuda.so) \
    OLD_GLIBC=$manylinux/x86_64-conda-linux-gnu/sysroot/lib64 \
    python -m pytest -q -c /dev/null -p no:cacheprovider "$root"/tests/package/test_wheel.py \
    "$root/tests/python/test_docs.py::test_examples[README]" \
    "$root/tests/cuda/python/test_emulated.py::test_the_real_library_reports_a_missing_driver"
  rm -rf "$home"
)
