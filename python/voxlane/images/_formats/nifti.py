"""NIfTI-1, NIfTI-2 and Analyze, in one file or two. nibabel reads and writes the headers."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from nibabel import imageglobals
from nibabel.analyze import AnalyzeHeader
from nibabel.nifti1 import Nifti1Header, Nifti1PairHeader
from nibabel.nifti2 import Nifti2Header, Nifti2PairHeader
from nibabel.spatialimages import HeaderDataError
from nibabel.spm2analyze import Spm2AnalyzeHeader, Spm2AnalyzeImage
from nibabel.wrapstruct import WrapStructError

from voxlane.images._failure import Failure, errors_about, format_sizes, optional
from voxlane.images._formats import placement
from voxlane.images._streams import (
    is_packed,
    packing,
    pieces,
    read_array,
    refuse_surplus_slices,
    require_voxels,
    unpacking,
    verified_length,
)
from voxlane.images._volume import Grid, Volume

_PAIR = re.compile(r"(?i)(.*\.)(hdr|img)((?:\.gz)?)")
#: For NIfTI-1 and NIfTI-2, the header of a pair and that of a single file.
_KINDS: dict[int, Any] = {
    348: (Nifti1PairHeader, Nifti1Header),
    540: (Nifti2PairHeader, Nifti2Header),
}
_LABEL_INTENT = 1002
_CIFTI_INTENTS = range(3000, 3100)
_HEADER_ERRORS = (HeaderDataError, WrapStructError, ValueError, OverflowError)
#: The extensions that state a grid's shape or place, by their codes.
_GRID_EXTENSIONS = {2: "DICOM", 4: "AFNI", 10: "Jim"}
#: dcmstack has no code of its own.
_DCMSTACK_KEY = b'"dcmmeta_shape"'


def files_of(path: Path) -> list[Path]:
    """Return the file of the voxels, and then that of the header if it is another."""
    if not (pair := _PAIR.fullmatch(path.name)):
        return [path]
    names = ("IMG", "HDR") if pair[2].isupper() else ("img", "hdr")
    return [path.with_name(pair[1] + name + pair[3]) for name in names]


def _is_spms_matrix(path: Path) -> bool:
    """FLIRT's and ANTs' matrices are often named after an image too."""
    if path.exists():
        matlab = optional("scipy.io.matlab")
        with suppress(matlab.MatReadError, IndexError, TypeError, ValueError):
            return any(name in ("M", "mat") for name, *_ in matlab.whosmat(str(path)))
    return False


def _from_analyze(stream: BufferedIOBase, path: Path) -> Nifti1Header:
    """Analyze does not say which side is left. SPM says it in a .mat file beside the pair."""
    analyze = Spm2AnalyzeHeader.from_fileobj(stream)
    header: Nifti1Header = Nifti1PairHeader.from_header(analyze)
    header.set_slope_inter(*analyze.get_slope_inter())
    header.set_data_offset(analyze.get_data_offset())
    if _is_spms_matrix(path.with_suffix(".mat")):
        header.set_sform(Spm2AnalyzeImage.from_filename(path).affine, "aligned")
    return header


def _read_header(stream: BufferedIOBase, path: Path, is_single: bool) -> Nifti1Header:
    start = stream.read(Nifti2Header.sizeof_hdr)
    stream.seek(0)
    kinds = [kind[is_single] for kind in _KINDS.values() if kind[0].may_contain_header(start)]
    if not kinds:
        if not is_single and AnalyzeHeader.may_contain_header(start):
            return _from_analyze(stream, path)
        short = len(start) < Nifti1Header.sizeof_hdr
        raise Failure(
            f"the file is truncated: it has {len(start)} bytes" if short else "it is not NIfTI"
        )
    header: Nifti1Header = kinds[-1].from_fileobj(stream, check=False)
    if int(header["intent_code"]) in _CIFTI_INTENTS:
        raise Failure("it is CIFTI, which holds surfaces and lists of voxels, not a volume")
    placement.undo_rounding(header)
    header.check_fix()
    if is_single and header["magic"] != header.single_magic:
        raise Failure("it is the header of a .hdr and .img pair, expected a single file")
    return header


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Nifti1Header, Grid, BufferedIOBase, int]]:
    """Yield the header, its grid, the stream at its voxels, and a bound on the bytes left."""
    imageglobals.logger.setLevel(logging.CRITICAL + 1)  # It would print each fault a second time.
    files = files_of(path)
    with errors_about(path), ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if path.exists() and (missing := [file for file in files if not file.exists()]):
            raise Failure(f"its other half, {missing[0].name}, is missing")
        streams = [stack.enter_context(unpacking(file)) for file in files]
        (stream, size), is_single = streams[0], len(files) == 1
        try:
            header = _read_header(streams[-1][0], files[-1], is_single)
            grid = placement.grid_of(header)
            offset = max(header.get_data_offset(), header.single_vox_offset * is_single)
            left = size - stream.seek(offset)
            header.get_slope_inter()  # Fails if they are not numbers.
            require_voxels(header.get_data_shape(), header.get_data_dtype(), left)
            if not is_packed(stream):  # There is no checksum to vouch for the header.
                refuse_surplus_slices(header.get_data_shape(), header.get_data_dtype(), left)
        except _HEADER_ERRORS as error:
            verified_length(stream)  # Damaged compression would be the real cause.
            if isinstance(error, Failure):
                raise
            raise Failure(f"its header is damaged: {error}") from error
        yield header, grid, stream, left


def read_grid(path: Path) -> Grid:
    """Return the grid of a file that is sound, without keeping its voxels."""
    with _opened(path) as (header, grid, stream, _):
        offset = stream.tell()
        left = verified_length(stream) - offset
        require_voxels(header.get_data_shape(), header.get_data_dtype(), left)
        return grid


def read(path: Path, header_only: bool = False) -> Volume:
    """Return a file's volume."""
    with _opened(path) as (header, grid, stream, left):
        shape = (*grid.shape, *header.get_data_shape()[3:])
        data = read_array(stream, shape[::-1], header.get_data_dtype(), left, header_only).T
        if not header_only:
            verified_length(stream)
        slope, intercept = header.get_slope_inter()
        if slope is None or data.dtype.names:  # The standard leaves colours unscaled.
            slope, intercept = 1, 0
        is_labels = int(header["intent_code"]) == _LABEL_INTENT
        return Volume(data, grid, float(slope), float(intercept), header, is_labels)


def stale_extensions(volume: Volume, grid: Grid) -> dict[int, str]:
    """Return the position and name of each extension of the header that is false on `grid`."""
    if volume.header is None or not volume.header.extensions:
        return {}
    if placement.grid_of(volume.header).coincides_with(grid):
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
        # nibabel would give a long line a header that few programs read.
        if max(shape) > np.iinfo(header["dim"].dtype).max:
            raise HeaderDataError
        header.set_data_shape(shape)
    except HeaderDataError as error:
        raise Failure(
            f"this kind of NIfTI cannot hold {format_sizes(shape)} voxels of {volume.data.dtype};"
            " write .npy"
        ) from error
    placement.place(header, grid)
    for position in reversed(stale_extensions(volume, grid)):
        del header.extensions[position]
    header.set_slope_inter(volume.slope, volume.intercept)
    header.set_data_offset(0)  # For nibabel to work out.
    return header


def require_capacity(volume: Volume, grid: Grid) -> None:
    """Fail unless the volume's kind of NIfTI has its type, and room for the grid's shape."""
    header_for(volume, grid)


def write(path: Path, volume: Volume) -> None:
    """Write a volume."""
    files, packed = files_of(path), path.suffix.lower() == ".gz"
    given = header_for(volume, volume.grid)
    kind = _KINDS[given.sizeof_hdr][len(files) == 1]
    header = kind(given.binaryblock, given.endianness, check=False, extensions=given.extensions)
    header["magic"] = header.single_magic if header.is_single else header.pair_magic
    head, dtype = BytesIO(), header.get_data_dtype()
    header.write_to(head)
    with ExitStack() as stack:
        streams = [stack.enter_context(packing(file, packed)) for file in files]
        streams[-1].write(head.getvalue().ljust(header.get_data_offset(), b"\0"))
        streams[0].writelines(
            pieces("writing", volume.data.T, lambda part: part.astype(dtype, copy=False))
        )
