"""Run by `./dev wheel`, in an environment where the wheel is installed."""

import os
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

import voxlane

COMMAND = Path(sys.executable).with_name("voxlane")


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_it_is_installed_with_its_cuda_library():
    assert Path(voxlane.__file__).is_relative_to(sys.prefix)
    assert not voxlane.info()["cuda"].startswith("not ")


def test_no_library_points_at_where_it_was_built():
    libraries = list(Path(voxlane.__file__).parent.glob("*.so"))
    assert len(libraries) == 2
    for library in libraries:
        assert "PATH" not in run("readelf", "--dynamic", library).stdout


def test_it_runs_on_the_oldest_glibc():
    folder = os.environ["OLD_GLIBC"]
    code = """
import os, voxlane
print(os.confstr("CS_GNU_LIBC_VERSION"), voxlane.info()["cuda"].startswith("not "))
print(voxlane.interpolate([[[0.0, 4.0]]], 4, mode="linear").tolist())
"""
    loader = [f"{folder}/ld-linux-x86-64.so.2", "--library-path", f"{folder}:{sys.prefix}/lib"]
    printed = run(*loader, sys.executable, "-c", code).stdout
    assert printed == "glibc 2.28 False\n[[[0.0, 1.0, 3.0, 4.0]]]\n"


def test_resize(tmp_path):
    ramp = np.arange(0, 16, 4, dtype=np.int16).reshape(4, 1, 1)
    nib.save(nib.Nifti1Image(ramp, np.eye(4)), tmp_path / "in.nii.gz")
    run(COMMAND, "resize", tmp_path / "in.nii.gz", tmp_path / "out.nii.gz", "--size", "2", "1", "1")
    assert nib.load(tmp_path / "out.nii.gz").get_fdata().ravel().tolist() == [2, 10]


def test_run():
    code = "from scipy.ndimage import zoom; zoom([1.0, 2.0], 2)"
    report = run(COMMAND, "run", "--report", sys.executable, "-c", code).stderr
    assert report.startswith("voxlane: 1 routed, 0 left to SciPy")
