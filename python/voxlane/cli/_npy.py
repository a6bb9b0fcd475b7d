"""NumPy's .npy files, which have no spacing, no scaling and no word on what their axes are."""

import warnings
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from voxlane._arrays import Array
from voxlane.cli._failure import Failure, blaming, spelled
from voxlane.cli._streams import pieces, read_array, refuse_understated, understated
from voxlane.cli._volume import Grid, Volume, in_3d


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            major, minor = version = npy.read_magic(file)
            if version not in ((1, 0), (2, 0), (3, 0)):
                raise ValueError(f"its version is {major}.{minor}")
            return (npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0)(file)
    except (SyntaxError, TokenError, TypeError, ValueError) as error:
        raise Failure(f"it is truncated, damaged or not a .npy file: {error}") from error


def _check_surplus(file: BinaryIO, start: int, array: Array, left: int) -> None:
    """Fail if the bytes after an array look like its own, rather than like something appended."""
    file.seek(start - 1)
    if file.read(1) != b"\n":  # A header whose length is damaged ends early.
        raise understated(array.nbytes, left)
    file.seek(start + array.nbytes)
    if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
        refuse_understated(array.shape, array.dtype, left)


def read_values(path: Path, hollow: bool = False) -> Array:
    """Return a file's array, in C order so that how it was stored has no say in the rounding."""
    with blaming(path), path.open("rb") as file:
        shape, fortran, dtype = _read_header(file)
        if dtype.kind not in "biufc":
            raise Failure(f"its type is {dtype}, expected numbers")
        start = file.tell()
        left = path.stat().st_size - start
        array = read_array(file, shape[::-1] if fortran else shape, dtype, left, hollow)
        if left > array.nbytes:
            _check_surplus(file, start, array, left)
        array = array.T if fortran else array
        return array if hollow else np.ascontiguousarray(array)


def read(path: Path, series: str | None, hollow: bool) -> Volume:
    """Return a file's volume. `series` is the end at which it has axes that are not space."""
    array = read_values(path, hollow)
    if array.ndim > 3 and not series:
        raise Failure(
            f"{path}: its shape {spelled(array.shape)} is ambiguous; "
            "give --series first or --series last to say which axes are not space"
        )
    rank = int(np.clip(array.ndim - bool(series), 1, 3))
    if series == "first":
        array = np.moveaxis(array, range(-rank, 0), range(rank))
    data = np.expand_dims(array, tuple(range(rank, 3)))
    return Volume(data, Grid(in_3d(array.shape[:rank]), rank))


def write(file: BinaryIO, volume: Volume, series: str | None) -> None:
    """Write a volume's values, which are floats if it has a slope or an intercept."""
    rank = volume.grid.rank
    array = volume.data.squeeze(tuple(range(rank, 3)))
    if series == "first":
        array = np.moveaxis(array, range(rank), range(-rank, 0))
    description = npy.header_data_from_array_1_0(array)
    description["descr"] = npy.dtype_to_descr(volume.values_of(array[:0]).dtype)
    npy.write_array_header_1_0(file, description)
    stored = array.T if description["fortran_order"] else array
    file.writelines(pieces("writing", stored, volume.values_of))
