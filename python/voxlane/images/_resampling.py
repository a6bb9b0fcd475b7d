"""Takes each volume of a series through a kernel, with its axes as the operators want them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

import voxlane
from voxlane._arrays import Array
from voxlane.images._failure import Failure, format_sizes
from voxlane.images._memory import require_memory
from voxlane.images._progress import progress
from voxlane.images._volume import Grid, Volume, components

#: Resamples its first argument into its second, both (1, C, *space), given the fill value.
Kernel = Callable[[Array, Array, float], object]
#: The output's type, or None for the input's.
DType = np.dtype[Any] | None

#: A series is resampled in batches of about this many voxels, between which progress is shown.
_BATCH_VOXELS = 1 << 24
_LONGEST_LINE = 1 << 22


def memory_order(volume: Volume) -> list[int]:
    """Return the axes of space from slowest to fastest, as a kernel gets them."""
    data = volume.data
    return sorted(range(3), key=lambda axis: (data.shape[axis] > 1, -data.strides[axis]))


def output_bytes(volume: Volume, grid: Grid, dtype: DType = None) -> int:
    """Return the size of the volume on `grid`."""
    return math.prod((*grid.shape, *volume.series)) * (dtype or volume.data.dtype).itemsize


def require_output_memory(
    volume: Volume, grid: Grid, dtype: DType = None, besides: int = 0
) -> None:
    """Fail if there is no memory to put the volume on `grid`, and for some bytes besides."""
    shape = format_sizes((*grid.shape[: grid.rank], *volume.series))
    require_memory(f"an output of {shape} voxels", output_bytes(volume, grid, dtype) + besides)


def require_real(volume: Volume, dtype: DType) -> None:
    """Fail unless the voxels can be converted to a type, if there is one."""
    if dtype and volume.data.dtype.kind not in "biuf":
        raise Failure(f"its voxels are {volume.data.dtype}, which cannot become {dtype}")


def _cast(array: Array, dtype: np.dtype[Any]) -> Array:
    if np.can_cast(array.dtype, dtype) or dtype.kind == "f":
        return array.astype(dtype)
    order: Literal["C", "F"] = "F" if array.flags.f_contiguous else "C"
    line = array.reshape(1, 1, -1, order=order)
    rows = [  # The sampler rounds and saturates. It takes axes of a limited length.
        voxlane.mapped_sample(part, mode="nearest", dtype=dtype)[0, 0]
        for part in np.array_split(line, 1 + array.size // _LONGEST_LINE, axis=2)
    ]
    return np.concatenate(rows).reshape(array.shape, order=order)


def converted(volume: Volume, dtype: DType) -> Volume:
    """Return the volume's values in a type, if there is one, and with no slope or intercept."""
    if not dtype or (dtype == volume.data.dtype and not volume.is_scaled):
        return volume
    values: Any = volume.values_of(volume.data)
    data = values.map_blocks(_cast, dtype, dtype=dtype) if volume.is_lazy else _cast(values, dtype)
    return replace(volume, data=data, slope=1.0, intercept=0.0)


def ready_for(volume: Volume, mode: str, dtype: DType) -> Volume:
    """Return the volume in a type from which the kernels of a mode can write `dtype`."""
    require_real(volume, dtype)
    if dtype and {*mode.split(",")} <= {"nearest", "label"}:
        return converted(volume, dtype)
    if dtype and volume.is_scaled:
        return converted(volume, np.result_type(volume.data.dtype, dtype, np.float32))
    return volume


def resample(
    kernel: Kernel, volume: Volume, grid: Grid, fill: float = 0, dtype: DType = None
) -> Volume:
    """Return the volume on `grid`, with each of its series put through `kernel`."""
    require_output_memory(volume, grid, dtype)
    count, batch = math.prod(volume.series), max(1, _BATCH_VOXELS // math.prod(grid.shape))
    axes = [3, *memory_order(volume)]
    series_order: Literal["C", "F"] = "F" if volume.data.flags.f_contiguous else "C"
    sources = volume.data.reshape((*volume.grid.shape, count), order=series_order).transpose(axes)
    targets = np.empty([(*grid.shape, count)[axis] for axis in axes], dtype or sources.dtype)
    fills = [fill, 0] if sources.dtype.kind == "c" else [fill] * len(components(sources))
    with progress("resampling", targets.nbytes) as advance:
        for first in range(0, count, batch):
            frames = np.s_[None, first : first + batch]
            parts = components(sources[frames]), components(targets[frames])
            for source, target, value in zip(*parts, fills, strict=True):
                kernel(source, target, value)
            advance(targets[frames].nbytes)
    data = targets.transpose(np.argsort(axes))
    data = data.reshape((*grid.shape, *volume.series), order=series_order)
    return replace(volume, data=data, grid=grid)
