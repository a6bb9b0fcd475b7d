"""Moves bytes in pieces, for the progress bar, and lets no half-written file be seen."""

import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tqdm import tqdm

from voxlane._arrays import Array
from voxlane.cli._failure import Failure, errors_about, format_sizes
from voxlane.cli._memory import require_memory

_PIECE_BYTES = 1 << 20


def progress(verb: str, size: int) -> "tqdm[Any]":
    """Return a bar over some bytes, which shows only on a terminal and for a step that lasts."""
    return tqdm(
        desc=verb, total=size, unit="B", unit_scale=True, leave=False, disable=None, delay=0.2
    )


def _parts(array: Array) -> Iterator[Array]:
    """Yield small views that follow each other in C order."""
    if array.nbytes <= _PIECE_BYTES:
        yield array
    elif len(array) == 1:
        yield from _parts(array[0])
    else:
        step = max(1, _PIECE_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from _parts(array[start : start + step])


def pieces(
    verb: str, array: Array, convert: Callable[[Array], Array] = np.asarray
) -> Iterator[memoryview]:
    """Yield an array's bytes in C order. Only a piece at a time is converted or reordered."""
    with progress(verb, array.nbytes) as bar:
        for part in _parts(array):
            yield np.ascontiguousarray(convert(part)).reshape(-1).view(np.uint8).data
            bar.update(part.nbytes)


def require_voxels(shape: Sequence[int], dtype: np.dtype[Any], bytes_left: int) -> int:
    """Return the bytes of an array, or fail if it is empty or a file has fewer left."""
    if not shape or min(shape) < 1:
        raise Failure(f"its shape is {tuple(shape)}, expected at least one voxel on each axis")
    size = math.prod(shape) * dtype.itemsize
    if size > bytes_left:
        raise _truncated(size)
    return size


def refuse_surplus_slices(shape: Sequence[int], dtype: np.dtype[Any], bytes_left: int) -> None:
    """Fail if a file has whole slices beyond its array, as a damaged size or type leaves.

    Any other bytes there were appended, and do no harm.
    """
    size = math.prod(shape) * dtype.itemsize
    if bytes_left > size and any(bytes_left % (size // n) == 0 for n in shape):
        raise surplus_failure(size, bytes_left)


def surplus_failure(size: int, bytes_left: int) -> Failure:
    """Return the failure of a file whose header leaves some of its voxels out."""
    return Failure(f"it is damaged: its header accounts for {size:,} of {bytes_left:,} bytes")


def _truncated(size: int) -> Failure:
    return Failure(f"the file is truncated: its header promises {size:,} bytes of voxels")


def in_native_order(array: Array) -> Array:
    """Return the array, with its bytes swapped in place if they are not in this machine's order."""
    dtype = array.dtype
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder())


def read_array(
    stream: BufferedIOBase,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    bytes_left: int,
    header_only: bool,
) -> Array:
    """Read an array in C order, from a stream that holds at most `bytes_left`.

    If `header_only`, check as much as can be checked at once, and return zeros that take no memory.
    """
    size = require_voxels(shape, dtype, bytes_left)
    require_memory(f"its data of {format_sizes(shape)} voxels", size)
    if header_only:
        return np.broadcast_to(np.zeros((), dtype), shape)
    array = np.empty(shape, dtype)
    for piece in pieces("reading", array):
        if stream.readinto(piece) != len(piece):
            raise _truncated(size)
    return in_native_order(array)


def _require_room(path: Path, force: bool) -> None:
    if path.is_dir():
        raise Failure("it is a folder, expected the name of a file")
    if not path.parent.is_dir():
        raise Failure(f"there is no folder {path.parent}")
    if os.path.lexists(path) and not force:
        raise Failure("it exists; give --force to replace it")


@contextmanager
def replacing(path: Path, force: bool) -> Iterator[BinaryIO]:
    """Open a temporary file, which takes the place of `path` if the block succeeds."""
    temporary = path.parent / f".voxlane-{secrets.token_hex(8)}.part"
    with errors_about(path):
        _require_room(path, force)
        file = temporary.open("xb")
    try:
        with suppress(OSError):  # A private scan stays private. Not every file system has modes.
            shutil.copymode(path, temporary)
        yield file
        with errors_about(path):
            file.flush()
            os.fsync(file.fileno())
            file.close()
            _require_room(path, force)  # It may have appeared meanwhile.
            temporary.replace(path)
    finally:
        file.raw.close()  # Drops what is buffered, which a full disk would refuse again.
        temporary.unlink(missing_ok=True)
