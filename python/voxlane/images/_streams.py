"""Moves bytes in pieces, for the progress bar, and through gzip."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from io import SEEK_END, BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib

from voxlane._arrays import Array
from voxlane.images._failure import Failure, format_sizes
from voxlane.images._memory import require_memory
from voxlane.images._progress import progress

_PIECE_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"
_BEST_DEFLATE_RATIO = 1032


def verified_length(stream: BufferedIOBase) -> int:
    """gzip verifies its checksum only at the very end, and damage may add bytes before that."""
    return stream.seek(0, SEEK_END)


def is_packed(stream: BufferedIOBase) -> bool:
    """Whether the stream has a checksum."""
    return isinstance(stream, igzip.IGzipFile)


@contextmanager
def unpacking(path: Path) -> Iterator[tuple[BufferedIOBase, int]]:
    """Yield a stream of a file's content, and a bound on its length."""
    with path.open("rb") as file:
        # By content, since browsers unpack files and keep their names.
        packed = file.peek().startswith(_GZIP_MAGIC)
        stream = igzip.IGzipFile(fileobj=file) if packed else file
        try:
            yield stream, path.stat().st_size * (_BEST_DEFLATE_RATIO if packed else 1)
        except EOFError as error:
            # ISA-L takes bytes after the last gzip stream for the start of one more.
            raise Failure(
                "its compressed data is truncated, or has other bytes after it"
            ) from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise Failure(f"its compressed data is damaged: {error}") from error


@contextmanager
def packing(path: Path, packed: bool) -> Iterator[BufferedIOBase]:
    """Yield a stream into a new file."""
    with path.open("xb") as file:
        # With no name and no time, the same volume makes the same file.
        opened = igzip.IGzipFile("", "wb", fileobj=file, mtime=0) if packed else nullcontext(file)
        with opened as stream:
            yield stream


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
    with progress(verb, array.nbytes) as advance:
        for part in _parts(array):
            yield np.ascontiguousarray(convert(part)).reshape(-1).view(np.uint8).data
            advance(part.nbytes)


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
