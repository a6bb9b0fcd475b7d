"""Takes each volume of a series through a kernel, with its axes as the operators want them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from voxlane._arrays import Array
from voxlane.cli._failure import format_sizes
from voxlane.cli._memory import require_memory
from voxlane.cli._streams import progress
from voxlane.cli._volume import Grid, Volume, components

#: Resamples its first argument into its second, both (1, C, *space), given the fill value.
Kernel = Callable[[Array, Array, float], object]

#: A series is resampled in batches of about this many voxels, between which progress is shown.
_BATCH_VOXELS = 1 << 24


def memory_order(volume: Volume) -> list[int]:
    """Return the axes of space from slowest to fastest, as a kernel gets them."""
    data = volume.data
    return sorted(range(3), key=lambda axis: (data.shape[axis] > 1, -data.strides[axis]))


def require_output_memory(volume: Volume, grid: Grid, *, unread: bool = False) -> None:
    """Fail if there is no memory to put the volume on `grid`, and first to read it if `unread`."""
    shape = (*grid.shape[: grid.rank], *volume.series)
    size = math.prod(shape) * volume.data.itemsize + unread * volume.data.nbytes
    require_memory(f"an output of {format_sizes(shape)} voxels", size)


def resample(kernel: Kernel, volume: Volume, grid: Grid, fill: float = 0) -> Volume:
    """Return the volume on `grid`, with each of its series put through `kernel`."""
    require_output_memory(volume, grid)
    count, batch = math.prod(volume.series), max(1, _BATCH_VOXELS // math.prod(grid.shape))
    axes = [3, *memory_order(volume)]
    series_order: Literal["C", "F"] = "F" if volume.data.flags.f_contiguous else "C"
    sources = volume.data.reshape((*volume.grid.shape, count), order=series_order).transpose(axes)
    targets = np.empty([(*grid.shape, count)[axis] for axis in axes], sources.dtype)
    fills = [fill, 0] if sources.dtype.kind == "c" else [fill] * len(components(sources))
    with progress("resampling", targets.nbytes) as bar:
        for first in range(0, count, batch):
            frames = np.s_[None, first : first + batch]
            parts = components(sources[frames]), components(targets[frames])
            for source, target, value in zip(*parts, fills, strict=True):
                kernel(source, target, value)
            bar.update(targets[frames].nbytes)
    data = targets.transpose(np.argsort(axes))
    data = data.reshape((*grid.shape, *volume.series), order=series_order)
    return replace(volume, data=data, grid=grid)
