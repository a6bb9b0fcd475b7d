"""NumPy's .npy files, which have no spacing, no scaling and no word on what their axes are."""

import warnings
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from voxlane._arrays import Array
from voxlane.images._failure import Failure, errors_about, format_sizes
from voxlane.images._streams import (
    in_native_order,
    pieces,
    read_array,
    refuse_surplus_slices,
    surplus_failure,
)
from voxlane.images._volume import Grid, Volume, in_3d


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], np.dtype[Any]]:
    try:
        major, minor = version = npy.read_magic(file)
        if version not in ((1, 0), (2, 0), (3, 0)):
            raise ValueError(f"its version is {major}.{minor}")
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, _, dtype = read(file)
    except (SyntaxError, TokenError, TypeError, ValueError) as error:
        raise Failure(f"its header is damaged, or it is not a .npy file: {error}") from error
    return shape, dtype


def _check_surplus(file: BinaryIO, start: int, array: Array, left: int) -> None:
    """Fail if the bytes after an array look like its own, rather than like something appended."""
    file.seek(start - 1)
    if file.read(1) != b"\n":  # A header whose length is damaged ends early.
        raise surplus_failure(array.nbytes, left)
    file.seek(start + array.nbytes)
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        refuse_surplus_slices(array.shape, array.dtype, left)


def read_values(path: Path, header_only: bool = False) -> Array:
    """Return a file's array, in C order so that how it was stored has no say in the rounding."""
    with errors_about(path), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of a header that Python 2 wrote.
        shape, dtype = _read_header(file)
        if dtype.kind not in "biufc":
            raise Failure(f"its type is {dtype}, expected numbers")
        start = file.tell()
        left = path.stat().st_size - start
        outline = read_array(file, shape, dtype, left, header_only=True)
        if left > outline.nbytes:
            _check_surplus(file, start, outline, left)
        return outline if header_only else np.ascontiguousarray(in_native_order(np.load(path)))


def read(path: Path, header_only: bool = False, series: str | None = None) -> Volume:
    """Return a file's volume. `series` is the end at which it has axes that are not space."""
    array = read_values(path, header_only)
    if array.ndim > 3 and not series:
        raise Failure(
            f"{path}: its shape {format_sizes(array.shape)} is ambiguous; "
            "give --series first or --series last to say which axes are not space"
        )
    rank = int(np.clip(array.ndim - bool(series), 1, 3))
    if series == "first":
        array = np.moveaxis(array, range(-rank, 0), range(rank))
    data = np.expand_dims(array, tuple(range(rank, 3)))
    return Volume(data, Grid(in_3d(array.shape[:rank]), rank))


def require_capacity(_volume: Volume, _grid: Grid) -> None:
    """Any array fits."""


def write(path: Path, volume: Volume, series: str | None = None) -> None:
    """Write a volume's values, which are floats if it has a slope or an intercept."""
    rank = volume.grid.rank
    array = volume.data.squeeze(tuple(range(rank, 3)))
    if series == "first":
        array = np.moveaxis(array, range(rank), range(-rank, 0))
    description = npy.header_data_from_array_1_0(array)
    description["descr"] = npy.dtype_to_descr(volume.values_of(array[:0]).dtype)
    stored = array.T if description["fortran_order"] else array
    with path.open("xb") as file:
        npy.write_array_header_1_0(file, description)
        file.writelines(pieces("writing", stored, volume.values_of))
