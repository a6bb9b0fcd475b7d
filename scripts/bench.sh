# The benchmark, and the optional libraries that it is compared with.

# oneDNN 3 comes from conda-forge where micromamba is at hand, and needs the C++ runtime beside it.
need_onednn() {
  local prefix=$cache/onednn
  [ -z "${VOXLANE_ONEDNN:-}" ] && has micromamba || return 0
  [ -e "$prefix/lib/libdnnl.so" ] || micromamba create -q -y -p "$prefix" -c conda-forge 'onednn>=3.13' >&2
  export VOXLANE_ONEDNN=$prefix/lib/libdnnl.so LD_PRELOAD=$prefix/lib/libstdc++.so.6
}

task_bench() {
  need bench
  build python >&2
  case " $* " in
    " plans ")
      cmake --build build/dev --target voxlane_plans -j "$jobs" >&2
      exec build/dev/voxlane_plans
      ;;
    *" --peers "*) need peers && need_onednn ;;&
    *" volumes "* | *" ndimage "*) need peers && need_scans ;;
    *" nnunet "*) need nnunet-functions && need_nnunet && need_scans ;;
    *" labels "*) need_scans ;;
    *" chunks "*) need peers ;;
  esac
  run_python -m bench "$@"
}
