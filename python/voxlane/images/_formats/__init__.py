"""Chooses a file's format by its name."""

from pathlib import Path
from typing import Protocol

from voxlane.images._failure import Failure, errors_about
from voxlane.images._formats import itk, mgh, nifti, npy, ome_zarr
from voxlane.images._volume import Grid, Volume


class _Format(Protocol):
    """What each module of this package has."""

    def read(self, path: Path, header_only: bool = False) -> Volume: ...
    def require_capacity(self, volume: Volume, grid: Grid) -> None: ...
    def write(self, path: Path, volume: Volume) -> None: ...


_FORMATS: dict[str, _Format] = {
    **dict.fromkeys((".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz"), nifti),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), itk),
    **dict.fromkeys((".mgz", ".mgh"), mgh),
    ".zarr": ome_zarr,
    ".npy": npy,
}


def extension_of(path: Path) -> str | None:
    """Return the extension of a known format, in lower case."""
    return next(filter(path.name.lower().endswith, _FORMATS), None)


def format_of(path: Path) -> _Format:
    """Return the module that reads and writes a file."""
    if extension := extension_of(path):
        return _FORMATS[extension]
    with errors_about(path):
        if ome_zarr.is_store(path):
            return ome_zarr
    raise Failure(f"{path}: unknown format, expected a name that ends in {', '.join(_FORMATS)}")


def is_npy(path: Path) -> bool:
    """Whether the file is NumPy's, and so has no place in the world."""
    return format_of(path) is npy


def is_nifti(path: Path) -> bool:
    """Whether the file is NIfTI, alone or as a pair."""
    return format_of(path) is nifti


def files_of(path: Path) -> list[Path]:
    """Return all that is written under a name. A header comes after the voxels that it names."""
    return nifti.files_of(path) if is_nifti(path) else itk.files_of(path)


def read(path: Path, series: str | None = None, header_only: bool = False) -> Volume:
    """Return a file's volume. A `header_only` one comes at once, with its voxels unread."""
    with errors_about(path):
        if is_npy(path):
            return npy.read(path, header_only, series)
        return format_of(path).read(path, header_only)


def read_grid(path: Path) -> Grid:
    """Return the grid of a file that is sound."""
    return nifti.read_grid(path) if is_nifti(path) else read(path).grid


def require_capacity(path: Path, volume: Volume, grid: Grid) -> None:
    """Fail unless the file's format can hold the volume once it is on `grid`."""
    with errors_about(path):
        format_of(path).require_capacity(volume, grid)


def write(path: Path, volume: Volume, series: str | None = None) -> None:
    """Write a volume, which is first computed if it is lazy and the format is not."""
    if format_of(path) is not ome_zarr:
        volume = volume.computed()
    if is_npy(path):
        npy.write(path, volume, series)
    else:
        format_of(path).write(path, volume)
