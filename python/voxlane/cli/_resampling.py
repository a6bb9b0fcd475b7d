"""Puts volumes on other grids: turns files' axes and millimetres into the operators' arguments."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

import voxlane
from voxlane._arrays import Array, host
from voxlane.cli._failure import Failure, spelled
from voxlane.cli._memory import require_memory
from voxlane.cli._streams import progress
from voxlane.cli._volume import Grid, Volume, components

#: Resamples its first argument into its second, both (1, C, *space), given the fill value.
Kernel = Callable[[Array, Array, float], object]

#: A series is resampled in batches of about this many voxels, between which progress is shown.
_BATCH_VOXELS = 1 << 24


@dataclass(frozen=True)
class Sampling:
    """How to read between and beyond the voxels. `fill` is a value after scaling."""

    mode: str = "linear"
    padding: str = "constant"
    fill: float | None = None


def _memory_order(volume: Volume) -> list[int]:
    """Return the axes of space from slowest to fastest, as the operators want them."""
    data = volume.data
    return sorted(range(3), key=lambda axis: (data.shape[axis] > 1, -data.strides[axis]))


def _working_type(volume: Volume, mode: str) -> np.dtype[Any]:
    """Return the type that the operators see. They blend no bool and no wide integer."""
    dtype = components(volume.data)[0].dtype
    blends = dtype.kind == "f" or (dtype.kind != "b" and dtype.itemsize <= 2)
    return dtype if blends or mode == "nearest" else np.dtype(np.float64)


def _coordinate_type(volume: Volume, mode: str) -> type[np.floating[Any]]:
    return np.float64 if _working_type(volume, mode) == np.float64 else np.float32


def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the range of an integer type, in floats that lie within it."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, math.floor(math.nextafter(limits.max + 1, 0))


def _stored_fill(volume: Volume, fill: float | None) -> float:
    stored = ((fill or 0) - volume.intercept) / volume.slope
    dtype = components(volume.data)[0].dtype
    if dtype.kind == "f":
        if math.isfinite(stored) and abs(stored) > float(np.finfo(dtype).max):
            raise Failure(f"--fill is {fill or 0:g}, which is too large for {dtype}")
        return stored
    nearest = float(np.clip(np.rint(stored), *_limits(dtype)))
    if fill is not None and not abs(nearest - stored) <= (0.5 if volume.is_scaled else 0):
        low, high = sorted(end * volume.slope + volume.intercept for end in _limits(dtype))
        raise Failure(
            f"--fill is {fill:g}, which is not among the {dtype} values {low:g} to {high:g}"
        )
    return nearest


def _run_widened(kernel: Kernel, source: Array, target: Array, fill: float) -> None:
    wide = np.empty(target.shape, np.float64)
    kernel(source.astype(np.float64), wide, fill)
    target[...] = np.clip(np.rint(wide, out=wide), *_limits(target.dtype), out=wide)


def _batch_size(volume: Volume, grid: Grid) -> int:
    return min(math.prod(volume.series), max(1, _BATCH_VOXELS // math.prod(grid.shape)))


def require_output_memory(volume: Volume, grid: Grid, mode: str) -> None:
    """Fail if there is no memory to put the volume on `grid`."""
    shape = (*grid.shape[: grid.rank], *volume.series)
    size = math.prod(shape) * volume.data.itemsize
    if _working_type(volume, mode) != components(volume.data)[0].dtype:
        size += 8 * _batch_size(volume, grid) * sum(math.prod(g.shape) for g in (grid, volume.grid))
    require_memory(f"an output of {spelled(shape)} voxels", size)


def _apply(kernel: Kernel, volume: Volume, grid: Grid, mode: str, fill: float = 0) -> Volume:
    """Return the volume on `grid`, with each of its series put through `kernel`."""
    require_output_memory(volume, grid, mode)
    count, batch = math.prod(volume.series), _batch_size(volume, grid)
    axes = [3, *_memory_order(volume)]
    series_order: Literal["C", "F"] = "F" if volume.data.flags.f_contiguous else "C"
    sources = volume.data.reshape((*volume.grid.shape, count), order=series_order).transpose(axes)
    targets = np.empty([(*grid.shape, count)[axis] for axis in axes], sources.dtype)
    fills = [fill, 0] if sources.dtype.kind == "c" else [fill] * len(components(sources))
    with progress("resampling", targets.nbytes) as bar:
        for first in range(0, count, batch):
            frames = np.s_[None, first : first + batch]
            parts = components(sources[frames]), components(targets[frames])
            for source, target, value in zip(*parts, fills, strict=True):
                if source.dtype == _working_type(volume, mode):
                    kernel(source, target, value)
                else:
                    _run_widened(kernel, source, target, value)
            bar.update(targets[frames].nbytes)
    data = targets.transpose(np.argsort(axes))
    data = data.reshape((*grid.shape, *volume.series), order=series_order)
    return replace(volume, data=data, grid=grid)


def _index_map(volume: Volume, affine: Array, mode: str) -> Array:
    """Return the map to the volume's indices from those that `affine` places, in memory order."""
    matrix = volume.grid.indices_of(affine)
    if mode == "nearest":
        # Ties are common between aligned grids. Sent to the even voxel, they would make labels
        # thick and thin in turn, so they go up by a few of float32's steps.
        matrix[:3, 3] += np.array(volume.grid.shape) * 2.0**-21
    axes = [*_memory_order(volume), 3]
    return matrix[np.ix_(axes, axes)]


def _normalizer(shape: Sequence[int]) -> Array:
    """Return the map from indices to coordinates that are -1 and 1 at the edges, with x first."""
    sizes = np.array(shape)
    matrix = np.diag([*(2 / sizes), 1])
    matrix[:3, 3] = 1 / sizes - 1
    return matrix[[2, 1, 0, 3]]


def transform(volume: Volume, grid: Grid, matrix: Array, sampling: Sampling) -> Volume:
    """Return what the volume shows at `matrix` times each point of `grid`."""
    mode, padding = sampling.mode, sampling.padding
    indices = _index_map(volume, matrix @ grid.affine, mode)

    def kernel(source: Array, target: Array, fill: float) -> None:
        size = target.shape[2:]
        theta = _normalizer(source.shape[2:]) @ indices @ np.linalg.inv(_normalizer(size))
        theta = theta[None, :3].astype(_coordinate_type(volume, mode))
        voxlane.affine_sample(source, theta, size, mode, padding, fill=fill, out=target)

    return _apply(kernel, volume, grid, mode, _stored_fill(volume, sampling.fill))


def displace(
    volume: Volume, vectors: Array, basis: Array, grid: Grid, sampling: Sampling
) -> Volume:
    """Return what the volume shows at each point of `grid` plus `basis` times its vector."""
    mode, order = sampling.mode, _memory_order(volume)
    per_vector = np.linalg.solve(volume.grid.affine[:3, :3], basis)[order]
    # Rounded, so that a vector of zero lands exactly on its voxel where the grids are the same.
    matrix = np.hstack([per_vector, _index_map(volume, grid.affine, mode)[:3]]).round(12)
    field = vectors.transpose(*order, 3)[None]
    if field.dtype.kind == "u" or field.itemsize > 8:
        require_memory("the field as float64", 8 * field.size)
        field = field.astype(np.float64)

    def kernel(source: Array, target: Array, fill: float) -> None:
        host.field_sample(source, field, matrix, (mode, sampling.padding, False, fill), target)

    return _apply(kernel, volume, grid, mode, _stored_fill(volume, sampling.fill))


def _interpolate(volume: Volume, scales: Array, mode: str, antialias: bool) -> Volume:
    grid, order = volume.grid.scaled(scales), _memory_order(volume)
    # The operator rounds size x scale down, so a product that should be whole must not fall short.
    short = volume.grid.shape * scales < grid.shape
    factors = np.where(short, np.nextafter(scales, np.inf), scales)[order].tolist()
    name = "nearest-exact" if mode == "nearest" else mode

    def kernel(source: Array, target: Array, _: float) -> None:
        voxlane.interpolate(source, None, factors, name, antialias=antialias, out=target)

    return _apply(kernel, volume, grid, mode)


def rescale(volume: Volume, scales: Array, mode: str, antialias: bool) -> Volume:
    """Return the volume with `scales` voxels for each of its own."""
    grid, scales = volume.grid.scaled(scales), volume.grid.snapped(scales)
    # `interpolate` copies an axis that keeps its size, whatever its scale, which would move the
    # anatomy by up to a voxel. Such an axis is sampled afterwards.
    barely = np.equal(grid.shape, volume.grid.shape) & (scales != 1)
    resized = _interpolate(volume, np.where(barely, 1, scales), mode, antialias)
    return (
        transform(resized, grid, np.eye(4), Sampling(mode, "border")) if barely.any() else resized
    )


def regrid(volume: Volume, grid: Grid, sampling: Sampling, antialias: bool) -> Volume:
    """Return the volume on another grid of the same world."""
    if antialias:
        # Sampling has no filter, so first shrink each axis to about the step taken along it.
        steps = np.linalg.norm(volume.grid.indices_of(grid.affine)[:3, :3], axis=1)
        sizes = np.array(volume.grid.shape)
        shape = np.rint(sizes / np.clip(steps, 1, sizes))
        volume = rescale(volume, shape / sizes, sampling.mode, antialias)
    return transform(volume, grid, np.eye(4), sampling)
