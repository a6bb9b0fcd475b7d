"""Made-up scans for the tests of the `voxlane` command, and a way to run it on them."""

import shlex
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

from voxlane.cli import main

SHAPE = (20, 24, 16)
OBLIQUE = from_matvec(euler2mat(0.3, -0.2, 0.5) @ np.diag([-1.0, 1.25, 2.0]), [10, -20, 5])
OTHER = from_matvec(euler2mat(-0.1, 0.2, 0.1) @ np.diag([1.5, -1.0, 1.5]), [-18, 5, 8])
TURN = from_matvec(euler2mat(0.1, 0.05, -0.1), [1.5, -2, 0.25])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command, source, *options, output="out.nii"):
    assert main([command, str(source), output, "--force", *map(str, options)]) == 0
    return np.load(output) if output.endswith(".npy") else nib.load(output, mmap=False)


def save(name, data, affine=OBLIQUE, **fields):
    header = nib.Nifti1Header(endianness=">" if data.dtype.byteorder == ">" else None)
    image = nib.Nifti1Image(data, affine, header, dtype=data.dtype)
    for field, value in fields.items():
        image.header[field] = value
    nib.save(image, name)
    return name


def world_of(shape, affine):
    return apply_affine(affine, np.moveaxis(np.indices(shape[:3]), 0, -1))


def ramp(points):
    """Linear interpolation reproduces this, so a voxel's value tells where it was taken."""
    return points @ [1.0, -2.0, 3.0]


def inside(points, shape=SHAPE, affine=OBLIQUE):
    indices = apply_affine(np.linalg.inv(affine), points)
    mask = ((indices > 1e-3) & (indices < np.array(shape[:3]) - 1 - 1e-3)).all(-1)
    assert mask.mean() > 0.05
    return mask


def assert_shows(image, points):
    mask = inside(points)
    np.testing.assert_allclose(image.get_fdata()[mask], ramp(points)[mask], atol=2e-4)


def save_ramp():
    return save("scan.nii", ramp(world_of(SHAPE, OBLIQUE)).astype(np.float32))


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_fails(command, message, capfd):
    """The command says one line, and leaves the files as they were."""
    before = contents()
    try:
        status = main(shlex.split(command))
    except SystemExit as exit:
        status = exit.code
    assert status != 0
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert contents() == before
    return line
