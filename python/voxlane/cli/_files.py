"""Chooses a file's format by its name."""

from pathlib import Path
from typing import BinaryIO

from voxlane.cli import _nifti, _npy
from voxlane.cli._failure import Failure, errors_about
from voxlane.cli._volume import Grid, Volume


def extension_of(path: Path) -> str:
    """Return a known extension, in lower case."""
    for extension in (".nii", ".nii.gz", ".npy"):
        if path.name.lower().endswith(extension):
            return extension
    raise Failure(f"{path}: unknown format, expected a name that ends in .nii, .nii.gz or .npy")


def is_npy(path: Path) -> bool:
    """Whether the file is NumPy's rather than NIfTI."""
    return extension_of(path) == ".npy"


def read(path: Path, series: str | None, header_only: bool = False) -> Volume:
    """Return a file's volume. A `header_only` one comes at once, with its voxels unread."""
    return _npy.read(path, series, header_only) if is_npy(path) else _nifti.read(path, header_only)


def require_capacity(path: Path, volume: Volume, grid: Grid) -> None:
    """Fail unless the file's format can hold the volume once it is on `grid`."""
    if not is_npy(path):
        with errors_about(path):
            _nifti.header_for(volume, grid)


def write(path: Path, file: BinaryIO, volume: Volume, series: str | None) -> None:
    """Write to `file` what `path` is to hold."""
    with errors_about(path):
        if is_npy(path):
            _npy.write(file, volume, series)
        else:
            _nifti.write(file, volume, packed=extension_of(path) == ".nii.gz")
