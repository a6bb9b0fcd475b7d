"""NumPy's .npy files, which have no spacing, no scaling and no word on what their axes are."""

from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from voxlane._arrays import Array
from voxlane.cli._failure import Failure, blaming, spelled
from voxlane.cli._streams import read_array, write_array
from voxlane.cli._volume import Grid, Volume, in_3d


def read_values(path: Path, hollow: bool = False) -> Array:
    """Return a file's array, in C order so that how it was stored has no say in the rounding."""
    with blaming(path), path.open("rb") as file:
        try:
            old = npy.read_magic(file) == (1, 0)
            shape, fortran, dtype = (
                npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            )(file)
        except (ValueError, TokenError) as error:
            raise Failure(f"it is truncated, or not a .npy file: {error}") from error
        if dtype.kind not in "biufc":
            raise Failure(f"its type is {dtype}, expected numbers")
        left = path.stat().st_size - file.tell()
        array = read_array(file, shape[::-1] if fortran else shape, dtype, left, hollow)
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
    array = volume.values().squeeze(tuple(range(rank, 3)))
    if series == "first":
        array = np.moveaxis(array, range(rank), range(-rank, 0))
    head = BytesIO()
    description = npy.header_data_from_array_1_0(array)
    npy.write_array_header_1_0(head, description)
    write_array(file, head.getvalue(), array.T if description["fortran_order"] else array)
