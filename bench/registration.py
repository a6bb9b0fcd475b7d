"""Times a registration's field and matrix on real scans, beside SimpleITK and ANTs."""

import importlib
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.eulerangles import euler2mat

import voxlane
import voxlane.images as vi
from bench.timing import race

sitk = importlib.import_module("SimpleITK")

SCANS = Path("/usr/share/mricron/templates")
THREADS, BATCH = 2, 20
INTERPOLATORS = {"linear": "sitkLinear", "spline3": "sitkBSpline", "label": "sitkLabelLinear"}
FORWARDS = [("-t", "warp.nii.gz"), ("-t", "affine.mat")]
#: The inverse has its matrix first, so its field is read between its voxels.
BACKWARDS = [("--inverse", "affine.mat"), ("-t", "warp.nii.gz")]
ROWS = {
    "linear": ("t1.nii.gz", FORWARDS, "linear"),
    "spline3": ("t1.nii.gz", FORWARDS, "spline3"),
    "label": ("atlas.nii.gz", FORWARDS, "label"),
    "linear, a field of 2 mm": ("t1.nii.gz", [("-t", "coarse.nii.gz"), FORWARDS[1]], "linear"),
    "linear, the matrix first": ("t1.nii.gz", BACKWARDS, "linear"),
}
SIMPLEITK_SCRIPT = """
import SimpleITK as sitk
field = sitk.DisplacementFieldTransform(sitk.ReadImage("warp.nii.gz", sitk.sitkVectorFloat64))
chain = sitk.CompositeTransform([sitk.ReadTransform("affine.mat"), field])
image, reference = sitk.ReadImage("t1.nii.gz"), sitk.ReadImage("ref.nii.gz")
sitk.WriteImage(sitk.Resample(image, reference, chain), "theirs.nii.gz")
"""
ANTS_SCRIPT = """
import ants
image, reference = ants.image_read("t1.nii.gz"), ants.image_read("ref.nii.gz")
result = ants.apply_transforms(reference, image, ["warp.nii.gz", "affine.mat"])
ants.image_write(result, "theirs.nii.gz")
"""


def write_files() -> None:
    """Write a float32 head, its atlas, a smooth field as ANTs stores one, and a matrix."""
    head = sitk.ReadImage(SCANS / "ch2.nii.gz")
    Path("ref.nii.gz").symlink_to(SCANS / "ch2.nii.gz")
    Path("atlas.nii.gz").symlink_to(SCANS / "aal.nii.gz")
    sitk.WriteImage(sitk.Cast(head, sitk.sitkFloat32), "t1.nii.gz")
    control = np.random.default_rng(0).normal(0, 3, (1, 3, 8, 8, 8)).astype(np.float32)
    affine = nibabel.Nifti1Image.from_filename("ref.nii.gz").affine
    for name, step in (("warp.nii.gz", 1), ("coarse.nii.gz", 2)):
        shape = [-(-size // step) for size in head.GetSize()]
        vectors = voxlane.interpolate(control, shape[::-1], mode="cubic")[0].T[:, :, :, None]
        field = nibabel.Nifti1Image(vectors, affine @ np.diag([step, step, step, 1]))
        field.header.set_intent("vector")
        nibabel.save(field, name)
    matrix = sitk.AffineTransform((1.03 * euler2mat(0.1, 0.05, -0.08)).ravel(), (3.3, -2.1, 1.7))
    sitk.WriteTransform(matrix, "affine.mat")


def read_with_simpleitk(option: str, name: str) -> Any:
    """Return a link of a chain."""
    if name.endswith(".mat"):
        matrix = sitk.ReadTransform(name)
        return matrix.GetInverse() if option == "--inverse" else matrix
    return sitk.DisplacementFieldTransform(sitk.ReadImage(name, sitk.sitkVectorFloat64))


def print_resampling(row: str) -> None:
    """Check a row's result against SimpleITK's, and print both times. All is read beforehand."""
    name, links, mode = ROWS[row]
    scan = nibabel.Nifti1Image.from_filename(name)
    image = nibabel.Nifti1Image(np.asarray(scan.dataobj), scan.affine)
    chain = [vi.read_transform(file, inverse=option == "--inverse") for option, file in links]
    ours = partial(vi.warp, image, chain, like=nibabel.load("ref.nii.gz"), mode=mode)
    composite = sitk.CompositeTransform([read_with_simpleitk(*link) for link in reversed(links)])
    images = sitk.ReadImage(name), sitk.ReadImage("ref.nii.gz")
    theirs = partial(sitk.Resample, *images, composite, getattr(sitk, INTERPOLATORS[mode]))

    expected = sitk.GetArrayFromImage(theirs()).T
    if (wrong := (np.abs(ours().get_fdata() - expected) > 0.01).mean()) > 1e-5:
        raise AssertionError(f"{row}: {wrong:.1e} of the voxels differ from SimpleITK's")
    times = race({"ours": ours, "theirs": theirs}, 0, least_turns=3 if mode == "label" else 5)
    cells = f"{times['ours']:.0f} | {times['theirs']:.0f} | {times['theirs'] / times['ours']:.1f}x"
    print(f"| {row} | {cells} |", flush=True)


def run(*commands: list[str]) -> None:
    """Run commands one after another."""
    threads = dict.fromkeys(
        ("VOXLANE_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), str(THREADS)
    )
    for command in commands:
        subprocess.run(command, check=True, env=os.environ | threads)


def warp_command(*files: str) -> list[str]:
    """Return the command line for the first row."""
    options = ["--like", "ref.nii.gz", *(word for link in FORWARDS for word in link), "--force"]
    return [sys.executable, "-m", "voxlane.cli", "warp", *files, *options]


def print_commands() -> None:
    """Print the time of the whole command, and of the same job as a script."""
    commands = {
        "SimpleITK": [sys.executable, "-c", SIMPLEITK_SCRIPT],
        "voxlane": warp_command("t1.nii.gz", "ours.nii.gz"),
    }
    if python := os.environ.get("VOXLANE_ANTS_PYTHON"):
        commands["ANTs"] = [python, "-c", ANTS_SCRIPT]
    times = race({name: partial(run, line) for name, line in commands.items()}, 0, least_turns=3)
    ours = times.pop("voxlane")
    for name, theirs in times.items():
        print(
            f"| whole command, against {name} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f}x |"
        )


def print_batch() -> None:
    """Print the time of a batch, and of a command for each of its files."""
    names = [f"t1-{number}.nii.gz" for number in range(BATCH)]
    for name in names:
        Path(name).symlink_to("t1.nii.gz")
    rivals = {
        "batch": partial(run, warp_command(*names, "out/")),
        "each": partial(run, *(warp_command(name, "ours.nii.gz") for name in names)),
    }
    times = race(rivals, 0, least_turns=1)
    batch, each = times["batch"], times["each"]
    print(f"| batch, against {BATCH} commands | {batch:.0f} | {each:.0f} | {each / batch:.1f}x |")


def main(only: str) -> None:
    """Print the rows whose name matches."""
    voxlane.set_num_threads(THREADS)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(THREADS)
    rows = {row: partial(print_resampling, row) for row in ROWS}
    print("| Job | voxlane, ms | Rival, ms | Ratio |\n| --- | ---: | ---: | ---: |")
    home = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_files()
        for name, print_row in (rows | {"command": print_commands, "batch": print_batch}).items():
            if re.search(only, name):
                print_row()
        os.chdir(home)
