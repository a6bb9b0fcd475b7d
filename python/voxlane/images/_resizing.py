"""Resizes volumes along their own axes."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

import voxlane
from voxlane._arrays import Array, host
from voxlane.images import _lazy
from voxlane.images._resampling import DType, converted, memory_order, ready_for, resample
from voxlane.images._sampling import Sampling, sample
from voxlane.images._volume import Grid, Volume


def _ratio(scale: float, inputs: int, outputs: int, error: float) -> Fraction:
    """Return the fraction that `scale` stands for, given its relative error."""
    if scale == outputs / inputs:
        return Fraction(outputs, inputs)
    largest = 2**60 // outputs  # Keeps the indices' products within int64.
    for digits in range(20):
        ratio = Fraction(scale).limit_denominator(min(10**digits, largest))
        if math.isclose(ratio, scale, rel_tol=error):
            break
    return ratio


def _pick_nearest(volume: Volume, scales: Array, error: float) -> Volume:
    """Return the volume with `scales` voxels for each, of which each copies that under its centre.

    `error` is how far the scales may be from the fractions that they stand for, relatively.
    """
    if volume.is_lazy:
        return _rescale(volume, scales, "nearest", False, None)
    grid, scales = volume.grid.scaled(scales), volume.grid.snapped(scales)
    ratios = [
        _ratio(scales[axis], volume.grid.shape[axis], grid.shape[axis], error)
        for axis in memory_order(volume)
    ]

    inputs, outputs = [r.denominator for r in ratios], [r.numerator for r in ratios]

    def kernel(source: Array, target: Array, _: float) -> None:
        host.exact_nearest(source, inputs=inputs, outputs=outputs, out=target)

    return resample(kernel, volume, grid)


def _interpolate(volume: Volume, scales: Array, mode: str, antialias: bool, dtype: DType) -> Volume:
    grid = volume.grid.scaled(scales)
    # The operator rounds size x scale down, so a product that should be whole must not fall short.
    short = volume.grid.shape * scales < grid.shape
    exact = np.where(short, np.nextafter(scales, np.inf), scales)
    if volume.is_lazy:
        return _lazy.interpolate(volume, grid, exact, mode, antialias, dtype)
    factors = exact[memory_order(volume)].tolist()

    def kernel(source: Array, target: Array, _: float) -> None:
        voxlane.interpolate(source, None, factors, mode, antialias=antialias, out=target)

    return resample(kernel, volume, grid, dtype=dtype)


def _rescale(volume: Volume, scales: Array, mode: str, antialias: bool, dtype: DType) -> Volume:
    """Return the volume with `scales` voxels for each of its own."""
    grid, scales = volume.grid.scaled(scales), volume.grid.snapped(scales)
    if (scales == 1).all():
        return volume
    # `interpolate` copies an axis that keeps its size, whatever its scale, which would move the
    # anatomy by up to a voxel. Such an axis is sampled afterwards.
    barely = np.equal(grid.shape, volume.grid.shape) & (scales != 1)
    if not barely.any():
        return _interpolate(volume, scales, mode, antialias, dtype)
    if mode != "label":  # Votes cannot be taken one axis after another.
        volume = _interpolate(volume, np.where(barely, 1, scales), mode, antialias, dtype)
    return sample(volume, grid, [], Sampling(mode, "border", dtype=dtype))


def resize(
    volume: Volume, scales: Array, modes: Array, antialias: bool, error: float, dtype: DType = None
) -> Volume:
    """Return the volume with `scales` voxels for each of its own.

    `modes` has one for each of its axes: nearest, and one other at most.
    """
    volume = ready_for(volume, ",".join(modes), dtype)
    picked = np.ones(3, bool)
    picked[: len(modes)] = modes == "nearest"
    if not picked.all():
        mode = str(modes[picked.argmin()])
        volume = _rescale(volume, np.where(picked, 1, scales), mode, antialias, dtype)
    if "nearest" in modes:
        volume = _pick_nearest(volume, np.where(picked, scales, 1), error)
    return converted(volume, dtype)


def extended(volume: Volume, scales: Array) -> Volume:
    """Return the volume with its last slices repeated, until a resize cuts off none of the rest."""
    old, scales = volume.grid, volume.grid.snapped(scales)
    wanted = np.array(old.covering(scales))
    spare = np.where(wanted > old.scaled(scales).shape, np.ceil(wanted / scales) - old.shape, 0)
    if not spare.any():
        return volume
    ends = [(0, int(count)) for count in (*spare, *[0] * len(volume.series))]
    data = np.pad(volume.data, ends, mode="edge")
    return replace(volume, data=data, grid=replace(old, shape=data.shape[:3]))


def cropped(volume: Volume, grid: Grid) -> Volume:
    """Return the corner of the volume that is `grid`."""
    return replace(volume, data=volume.data[tuple(map(slice, grid.shape))], grid=grid)


def smoothed_for(volume: Volume, grid: Grid, mode: str, dtype: DType) -> Volume:
    """Sampling has no filter, so first shrink each axis to about the step taken along it."""
    steps = np.linalg.norm(volume.grid.indices_of(grid.affine)[:3, :3], axis=1)
    sizes = np.array(volume.grid.shape)
    shape = np.rint(sizes / np.clip(steps, 1, sizes))
    return _rescale(ready_for(volume, mode, dtype), shape / sizes, mode, True, dtype)
