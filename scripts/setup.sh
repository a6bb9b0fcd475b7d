# Installs what a task needs, and builds.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/voxlane
venv=${VOXLANE_VENV:-$cache/venv}
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

has_header() { echo "#include <$1>" | "${CXX:-c++}" -E -x c++ - >/dev/null 2>&1; }

# Whether the machine has what a Debian package provides, however it came there.
has() {
  case $1 in
    g++) command -v "${CXX:-c++}" ;;
    g++-aarch64-linux-gnu) command -v aarch64-linux-gnu-g++ ;;
    qemu-user) command -v qemu-aarch64 ;;
    ninja-build) command -v ninja ;;
    googletest) test -d /usr/src/googletest ;;
    libhwy-dev) has_header hwy/base.h ;;
    libgtest-dev) has_header gtest/gtest.h ;;
    libgmock-dev) has_header gmock/gmock.h ;;
    libclang-rt-dev) ls "$(clang++ --print-runtime-dir)"/libclang_rt.asan* ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    python3-dev) test -f "$(python3 -c 'import sysconfig as s; print(s.get_path("include"))')/Python.h" ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

install_missing() {
  local missing=() package as_root=()
  for package; do has "$package" || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo -n)
  if has apt-get && "${as_root[@]}" true 2>/dev/null; then
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
  else
    echo "Some tools are missing. Install them, then run this again:" >&2
    echo "  sudo apt-get update && sudo apt-get install -y ${missing[*]}" >&2
    exit 1
  fi
}

# Several tasks build the same kernels in different directories, so ccache is used if it is there.
need_system() {
  install_missing "$@"
  if has ccache; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=$root; fi
}

# Installs one dependency group of pyproject.toml, and the given system packages.
need() {
  local group=$1 stamp
  shift
  need_system g++ ccache cmake ninja-build libhwy-dev python3-venv python3-dev "$@"
  stamp=$venv/.$group-$(cksum <"$root/pyproject.toml" | cut -d' ' -f1)
  [ ! -e "$stamp" ] || return 0
  echo "Installing the Python packages of '$group' into $venv"
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  "$venv/bin/python" -m pip install -q 'pip>=25.1'
  "$venv/bin/python" -m pip install -q --no-warn-conflicts --group "$root/pyproject.toml:$group" ${pip_options:-}
  touch "$stamp"
}

need_cpp_tests() { need_system g++ ccache cmake ninja-build libhwy-dev libgtest-dev libgmock-dev "$@"; }

# The tests import few of these packages' modules, so each is compiled when it is first used.
need_test_tools() {
  unset PYTHONDONTWRITEBYTECODE
  pip_options=--no-compile need test libgtest-dev libgmock-dev clang-format clang-tidy git
}

# The real scans that the command line's tests and benchmark read.
need_scans() { [ -e /usr/share/mricron/templates/ch2.nii.gz ] || need_system mricron-data; }

configure() { (cd "$root" && cmake --preset "$1" -DPython_EXECUTABLE="$venv/bin/python" --no-warn-unused-cli >/dev/null); }
build() { configure "$1" && (cd "$root" && cmake --build --preset "$1" -j "$jobs"); }
test_preset() {
  build "$1"
  ctest --preset "$1" -j "$jobs" "${@:2}"
}
run_python() { PYTHONPATH="$root/python:$root" "$venv/bin/python" "$@"; }
sources() { git ls-files -z --cached --others --exclude-standard "$@"; }
