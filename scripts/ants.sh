# The comparisons with the real ANTs.

# antspyx wants older versions of NumPy and SciPy, so it gets an environment of its own.
need_ants() {
  export VOXLANE_ANTS_PYTHON=$cache/ants/bin/python
  venv=$cache/ants need ants
}

task_test_ants() {
  need formats
  need_ants
  need_scans
  build python
  rm -rf out/ants && mkdir -p out/ants
  "$VOXLANE_ANTS_PYTHON" tests/ants/register.py out/ants
  run_python tests/ants/compare.py out/ants
}
