# Installs voxlane as its users do, and uses it from there.

task_package() (
  need_test_tools
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  python3 -m venv "$scratch/venv"
  "$scratch/venv/bin/pip" install -q "$root"
  cd "$scratch"
  venv/bin/python -c '
import numpy, voxlane
doubled = voxlane.interpolate(numpy.array([[[0.0, 4.0]]]), 4, mode="linear")
assert doubled.tolist() == [[[0, 1, 3, 4]]], doubled
print("installed:", voxlane.info())'
)
