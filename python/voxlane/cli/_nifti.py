"""NIfTI-1 and NIfTI-2 files. nibabel reads and writes the headers."""

import gzip
import logging
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import BinaryIO

import numpy as np
from nibabel import imageglobals
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from voxlane._arrays import Array
from voxlane.cli._failure import Failure, blaming, spelled, tell
from voxlane.cli._streams import GZIP_MAGIC, read_array, write_array, write_gzipped_array
from voxlane.cli._volume import Grid, Volume, in_3d

_SPACE_UNIT_BITS = 0b111
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the unit's code. Any other is taken as a millimetre.
_LABEL_INTENT = 1002
_CIFTI_INTENTS = range(3000, 3100)
_BEST_DEFLATE_RATIO = 1032
_FARTHEST = 1e15  # Leaves room to scale an affine within float32.


def _to_millimetres(header: Nifti1Header | None) -> Array:
    code = int(header["xyzt_units"]) & _SPACE_UNIT_BITS if header else 0
    return np.diag([*[_MILLIMETRES.get(code, 1.0)] * 3, 1.0])


def _read_header(stream: BufferedIOBase) -> Nifti1Header:
    start = stream.read(Nifti2Header.sizeof_hdr)
    stream.seek(0)
    kinds = [kind for kind in (Nifti2Header, Nifti1Header) if kind.may_contain_header(start)]
    if not kinds:
        short = len(start) < Nifti1Header.sizeof_hdr
        raise Failure(
            f"the file is truncated: it has {len(start)} bytes" if short else "it is not NIfTI"
        )
    header: Nifti1Header = kinds[0].from_fileobj(stream)
    if header["magic"] != header.single_magic:
        raise Failure("it is the header of a .hdr and .img pair, expected a single file")
    if int(header["intent_code"]) in _CIFTI_INTENTS:
        raise Failure("it is CIFTI, expected a volume")
    return header


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Nifti1Header, BufferedIOBase, int]]:
    """Yield the header, the stream, and a bound on the stream's length."""
    imageglobals.logger.setLevel(logging.CRITICAL + 1)  # It would print each fault a second time.
    with blaming(path), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # By content, since browsers unpack files and keep their names.
        packed = file.peek().startswith(GZIP_MAGIC)
        stream = gzip.GzipFile(fileobj=file) if packed else file
        try:
            bound = path.stat().st_size * (_BEST_DEFLATE_RATIO if packed else 1)
            yield _read_header(stream), stream, bound
        except EOFError as error:
            raise Failure("the file is truncated: its compressed data ends early") from error
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Failure(f"its compressed data is damaged: {error}") from error
        except (HeaderDataError, WrapStructError, ValueError, OverflowError) as error:
            raise Failure(f"its header is damaged: {error}") from error


def _grid_of(header: Nifti1Header) -> Grid:
    shape = header.get_data_shape()[:3]
    if min(shape, default=0) < 1:
        raise Failure(f"its shape is {shape}, expected at least one voxel on each axis")
    affine = header.get_best_affine()
    qform = header.get_qform() if header["qform_code"] else affine
    if len(shape) < 3 and not affine[:3, 2].any():  # An image need not say how thick it is.
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    if not all(np.abs(m).max() < _FARTHEST and np.linalg.det(m) != 0 for m in (affine, qform)):
        raise Failure("its affine is singular, huge or not finite")
    unit = _to_millimetres(header)
    return Grid(in_3d(shape), len(shape), unit @ affine, unit @ qform, header)


def read_grid(path: Path) -> Grid:
    """Return a file's grid, without reading its voxels."""
    with _opened(path) as (header, _, _):
        return _grid_of(header)


def read(path: Path, hollow: bool = False) -> Volume:
    """Return a file's volume."""
    with _opened(path) as (header, stream, bound):
        grid = _grid_of(header)
        shape = (*grid.shape, *header.get_data_shape()[3:])
        offset = stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        data = read_array(stream, shape[::-1], header.get_data_dtype(), bound - offset, hollow).T
        stream.read(1)  # Reaching the end is what verifies gzip's checksum.
        slope, intercept = header.get_slope_inter()
        if slope is None or data.dtype.names:  # The standard leaves colours unscaled.
            slope, intercept = 1, 0
        return Volume(data, grid, float(slope), float(intercept), header)


def holds_labels(volume: Volume) -> bool:
    """Whether the volume's header says that its values are labels."""
    return volume.header is not None and int(volume.header["intent_code"]) == _LABEL_INTENT


def require_orientation(grid: Grid, path: Path) -> None:
    """Fail unless the file says where its voxels lie in the world."""
    assert grid.header is not None
    if not (grid.header["sform_code"] or grid.header["qform_code"]):
        raise Failure(f"{path}: its place in the world is ambiguous: it has no qform or sform")
    if np.linalg.det(grid.affine) * np.linalg.det(grid.qform) < 0:
        # Published atlases do this, so it is no reason to stop.
        tell(f"{path}: warning: its qform mirrors its sform, which is used; check left and right")


def _place(header: Nifti1Header, grid: Grid) -> None:
    source = grid.header or Nifti1Header()
    from_millimetres = np.linalg.inv(_to_millimetres(source))
    qform_code, sform_code = int(source["qform_code"]), int(source["sform_code"])
    header.set_qform(from_millimetres @ grid.qform, qform_code)  # This sets the voxel sizes too.
    header.set_sform(from_millimetres @ grid.affine, sform_code or (0 if qform_code else "aligned"))
    time_unit = int(header["xyzt_units"]) & ~_SPACE_UNIT_BITS
    header["xyzt_units"] = time_unit | int(source["xyzt_units"]) & _SPACE_UNIT_BITS
    for name in ("dim_info", "slice_code", "slice_start", "slice_end", "slice_duration"):
        header[name] = 0  # The slices are no longer those that were acquired.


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
            f"this kind of NIfTI cannot hold {spelled(shape)} voxels of {volume.data.dtype};"
            " write .npy"
        ) from error
    _place(header, grid)
    header.set_slope_inter(volume.slope, volume.intercept)
    header.set_data_offset(0)  # For nibabel to work out.
    return header


def write(file: BinaryIO, volume: Volume, packed: bool) -> None:
    """Write a volume."""
    header = header_for(volume, volume.grid)
    head = BytesIO()
    header.write_to(head)
    (write_gzipped_array if packed else write_array)(
        file,
        head.getvalue().ljust(header.get_data_offset(), b"\0"),
        volume.data.T.astype(header.get_data_dtype(), order="C", copy=False),
    )
