"""NIfTI-1 and NIfTI-2 files. nibabel reads and writes the headers."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from io import SEEK_END, BufferedIOBase, BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
from isal import igzip, isal_zlib
from nibabel import imageglobals
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from voxlane.cli import _placement
from voxlane.cli._failure import Failure, errors_about, format_sizes
from voxlane.cli._streams import (
    pieces,
    read_array,
    refuse_surplus_slices,
    require_voxels,
)
from voxlane.cli._volume import Grid, Volume

_GZIP_MAGIC = b"\x1f\x8b"
_LABEL_INTENT = 1002
_CIFTI_INTENTS = range(3000, 3100)
_BEST_DEFLATE_RATIO = 1032
_HEADER_ERRORS = (HeaderDataError, WrapStructError, ValueError, OverflowError)
#: The extensions that state a grid's shape or place, by their codes.
_GRID_EXTENSIONS = {2: "DICOM", 4: "AFNI", 10: "Jim"}
#: dcmstack has no code of its own.
_DCMSTACK_KEY = b'"dcmmeta_shape"'


def _read_header(stream: BufferedIOBase) -> Nifti1Header:
    start = stream.read(Nifti2Header.sizeof_hdr)
    stream.seek(0)
    kinds = [kind for kind in (Nifti2Header, Nifti1Header) if kind.may_contain_header(start)]
    if not kinds:
        short = len(start) < Nifti1Header.sizeof_hdr
        raise Failure(
            f"the file is truncated: it has {len(start)} bytes" if short else "it is not NIfTI"
        )
    header: Nifti1Header = kinds[0].from_fileobj(stream, check=False)
    _placement.undo_rounding(header)
    header.check_fix()
    if header["magic"] != header.single_magic:
        raise Failure("it is the header of a .hdr and .img pair, expected a single file")
    if int(header["intent_code"]) in _CIFTI_INTENTS:
        raise Failure("it is CIFTI, expected a volume")
    return header


def _verified_length(stream: BufferedIOBase) -> int:
    """gzip verifies its checksum only at the very end, and damage may add bytes before that."""
    return stream.seek(0, SEEK_END)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Nifti1Header, Grid, BufferedIOBase, int]]:
    """Yield the header, its grid, the stream at its voxels, and a bound on the bytes left."""
    imageglobals.logger.setLevel(logging.CRITICAL + 1)  # It would print each fault a second time.
    with errors_about(path), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # By content, since browsers unpack files and keep their names.
        packed = file.peek().startswith(_GZIP_MAGIC)
        stream = igzip.IGzipFile(fileobj=file) if packed else file
        try:
            try:
                header = _read_header(stream)
                grid = _placement.grid_of(header)
                offset = stream.seek(max(header.get_data_offset(), header.single_vox_offset))
                left = path.stat().st_size * (_BEST_DEFLATE_RATIO if packed else 1) - offset
                require_voxels(header.get_data_shape(), header.get_data_dtype(), left)
                if not packed:  # There is no checksum to vouch for the header.
                    refuse_surplus_slices(header.get_data_shape(), header.get_data_dtype(), left)
            except (Failure, *_HEADER_ERRORS):
                _verified_length(stream)  # Damaged compression would be the real cause.
                raise
            yield header, grid, stream, left
        except EOFError as error:
            # ISA-L takes bytes after the last gzip stream for the start of one more.
            raise Failure(
                "its compressed data is truncated, or has other bytes after it"
            ) from error
        except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise Failure(f"its compressed data is damaged: {error}") from error
        except _HEADER_ERRORS as error:
            raise Failure(f"its header is damaged: {error}") from error


def read_grid(path: Path) -> Grid:
    """Return the grid of a file that is sound, without keeping its voxels."""
    with _opened(path) as (header, grid, stream, _):
        offset = stream.tell()
        left = _verified_length(stream) - offset
        require_voxels(header.get_data_shape(), header.get_data_dtype(), left)
        return grid


def read(path: Path, header_only: bool = False) -> Volume:
    """Return a file's volume."""
    with _opened(path) as (header, grid, stream, left):
        shape = (*grid.shape, *header.get_data_shape()[3:])
        data = read_array(stream, shape[::-1], header.get_data_dtype(), left, header_only).T
        if not header_only:
            _verified_length(stream)
        slope, intercept = header.get_slope_inter()
        if slope is None or data.dtype.names:  # The standard leaves colours unscaled.
            slope, intercept = 1, 0
        return Volume(data, grid, float(slope), float(intercept), header)


def holds_labels(volume: Volume) -> bool:
    """Whether the volume's header says that its values are labels."""
    return volume.header is not None and int(volume.header["intent_code"]) == _LABEL_INTENT


def stale_extensions(volume: Volume, grid: Grid) -> dict[int, str]:
    """Return the position and name of each extension of the header that is false on `grid`."""
    if volume.header is None:
        return {}
    old = _placement.grid_of(volume.header)
    if old.shape == grid.shape and np.allclose(old.indices_of(grid.affine), np.eye(4), atol=1e-4):
        return {}
    stale = {}
    for position, extension in enumerate(volume.header.extensions):
        content = BytesIO()
        extension.write_to(content, byteswap=False)
        if name := _GRID_EXTENSIONS.get(extension.get_code()):
            stale[position] = name
        elif _DCMSTACK_KEY in content.getvalue():
            stale[position] = "dcmstack"
    return stale


def header_for(volume: Volume, grid: Grid) -> Nifti1Header:
    """Return the volume's header on `grid`, in the byte order and NIfTI version that it came in."""
    header: Nifti1Header = volume.header.copy() if volume.header else Nifti1Header()
    shape = (*grid.shape, *volume.series) if volume.series else grid.shape[: grid.rank]
    try:
        header.set_data_dtype(volume.data.dtype)
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # Or a long line gets a header that few programs read.
            header.set_data_shape(shape)
    except (HeaderDataError, UserWarning) as error:
        raise Failure(
            f"this kind of NIfTI cannot hold {format_sizes(shape)} voxels of {volume.data.dtype};"
            " write .npy"
        ) from error
    _placement.place(header, grid)
    for position in reversed(stale_extensions(volume, grid)):
        del header.extensions[position]
    header.set_slope_inter(volume.slope, volume.intercept)
    header.set_data_offset(0)  # For nibabel to work out.
    return header


def write(file: BinaryIO, volume: Volume, packed: bool) -> None:
    """Write a volume."""
    header = header_for(volume, volume.grid)
    head = BytesIO()
    header.write_to(head)
    dtype = header.get_data_dtype()
    content = chain(
        [memoryview(head.getvalue().ljust(header.get_data_offset(), b"\0"))],
        pieces("writing", volume.data.T, lambda part: part.astype(dtype, copy=False)),
    )
    # With no name and no time, the same volume makes the same file.
    opened = igzip.IGzipFile("", "wb", fileobj=file, mtime=0) if packed else nullcontext(file)
    with opened as stream:
        stream.writelines(content)
