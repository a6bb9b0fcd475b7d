# The benchmark, and the optional libraries that it is compared with.

# oneDNN 3 comes from conda-forge where micromamba is at hand, and needs the C++ runtime beside it.
need_onednn() {
  local prefix=$cache/onednn
  [ -z "${VOXLANE_ONEDNN:-}" ] && has micromamba || return 0
  [ -e "$prefix/lib/libdnnl.so" ] || micromamba create -q -y -p "$prefix" -c conda-forge 'onednn>=3.13' >&2
  export VOXLANE_ONEDNN=$prefix/lib/libdnnl.so LD_PRELOAD=$prefix/lib/libstdc++.so.6
}

# The Python package as a commit has it, built in the cache.
need_rival() {
  local commit
  commit=$(git rev-parse --verify "$1^{commit}")
  export VOXLANE_RIVAL=$cache/rival-$commit
  [ ! -d "$VOXLANE_RIVAL" ] || return 0
  need package
  "$venv/bin/python" -m pip install -q --no-deps --no-build-isolation --target "$VOXLANE_RIVAL" \
    "git+file://$root@$commit" >&2
}

task_bench() {
  need bench
  build python >&2
  case " $* " in
    " plans ")
      cmake --build build/dev --target voxlane_plans -j "$jobs" >&2
      exec build/dev/voxlane_plans
      ;;
    " against "*)
      need_rival "${2:?bench against needs a commit}"
      set -- against "${@:3}"
      ;;
    *" --peers "*) need peers && need_onednn ;;&
    *" volumes "* | *" ndimage "*) need peers && need_scans ;;
    *" registration "*) need formats && need_ants && need_scans ;;
    *" nnunet "*) need nnunet-functions && need_nnunet && need_scans ;;
    *" labels "* | *" models "*) need_scans ;;
    *" chunks "*) need peers ;;
  esac
  run_python -m bench "$@"
}
