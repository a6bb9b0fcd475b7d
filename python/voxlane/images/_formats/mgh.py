"""FreeSurfer's MGH and MGZ files. nibabel reads and writes the headers."""

from io import BytesIO
from pathlib import Path

import numpy as np
from nibabel.freesurfer.mghformat import MGHError, MGHHeader, MGHImage

from voxlane.images._failure import Failure, format_sizes
from voxlane.images._formats import placement
from voxlane.images._streams import packing, pieces, read_array, unpacking, verified_length
from voxlane.images._volume import Grid, Volume

#: What the footer says of the acquisition, beside the repetition time.
_SETTINGS = ("flip_angle", "te", "ti")


def read(path: Path, header_only: bool = False) -> Volume:
    """Return a file's volume."""
    with unpacking(path) as (stream, size):
        try:
            header = MGHHeader.from_fileobj(stream)
            shape, dtype = [*map(int, header.get_data_shape())], header.get_data_dtype()
        except (KeyError, MGHError, OverflowError, TypeError, ValueError) as error:
            raise Failure("its header is damaged, or it is not MGH") from error
        grid = placement.grid_at(shape[:3], header.get_affine())
        left = size - stream.seek(header.get_data_offset())
        data = read_array(stream, shape[::-1], dtype, left, header_only).T
        if not header_only:
            verified_length(stream)
    series = placement.header_of_series(float(header["tr"]) / 1000, in_seconds=True)
    return Volume(data, grid, header=series, notes={key: header[key] for key in _SETTINGS})


def _header_for(volume: Volume, grid: Grid) -> MGHHeader:
    dtype = volume.values_of(np.zeros(0, volume.data.dtype)).dtype
    series = [size for size in volume.series if size > 1]
    if len(series) > 1:
        raise Failure(f"MGH cannot hold a series of {format_sizes(series)}")
    try:
        outline = np.broadcast_to(np.zeros((), dtype), (*grid.shape, *series))
        header: MGHHeader = MGHImage(outline, grid.affine).header
    except MGHError as error:
        raise Failure(
            f"MGH cannot hold voxels of {dtype}; give --dtype uint8, int16, int32 or float32"
        ) from error
    header["fov"] = max(grid.spacing * grid.shape)
    header["tr"] = 1000 * placement.step_of_series(volume.header)
    for key in {*_SETTINGS} & {*volume.notes}:
        header[key] = volume.notes[key]
    return header


def require_capacity(volume: Volume, grid: Grid) -> None:
    """Fail unless MGH has the volume's type and number of axes."""
    _header_for(volume, grid)


def write(path: Path, volume: Volume) -> None:
    """Write a volume's values, which are floats if it has a slope or an intercept."""
    header = _header_for(volume, volume.grid)
    dtype, head = header.get_data_dtype(), BytesIO()
    header.writehdr_to(head)
    with packing(path, path.suffix.lower() == ".mgz") as stream:
        stream.write(head.getvalue().ljust(header.get_data_offset(), b"\0"))
        stream.writelines(
            pieces("writing", volume.data.T, lambda part: volume.values_of(part).astype(dtype))
        )
        stream.write(header.binaryblock[head.tell() :])
