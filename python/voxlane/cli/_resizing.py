"""Resizes volumes along their own axes."""

import math
from fractions import Fraction

import numpy as np

import voxlane
from voxlane._arrays import Array, host
from voxlane.cli._resampling import memory_order, resample
from voxlane.cli._sampling import Sampling, transform
from voxlane.cli._volume import Grid, Volume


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
    grid, scales = volume.grid.scaled(scales), volume.grid.snapped(scales)
    ratios = [
        _ratio(scales[axis], volume.grid.shape[axis], grid.shape[axis], error)
        for axis in memory_order(volume)
    ]

    inputs, outputs = [r.denominator for r in ratios], [r.numerator for r in ratios]

    def kernel(source: Array, target: Array, _: float) -> None:
        host.exact_nearest(source, inputs=inputs, outputs=outputs, out=target)

    return resample(kernel, volume, grid)


def _interpolate(volume: Volume, scales: Array, mode: str, antialias: bool) -> Volume:
    grid = volume.grid.scaled(scales)
    # The operator rounds size x scale down, so a product that should be whole must not fall short.
    short = volume.grid.shape * scales < grid.shape
    factors = np.where(short, np.nextafter(scales, np.inf), scales)[memory_order(volume)].tolist()

    def kernel(source: Array, target: Array, _: float) -> None:
        voxlane.interpolate(source, None, factors, mode, antialias=antialias, out=target)

    return resample(kernel, volume, grid)


def _rescale(volume: Volume, scales: Array, mode: str, antialias: bool) -> Volume:
    """Return the volume with `scales` voxels for each of its own, in any mode but nearest."""
    grid, scales = volume.grid.scaled(scales), volume.grid.snapped(scales)
    if (scales == 1).all():
        return volume
    # `interpolate` copies an axis that keeps its size, whatever its scale, which would move the
    # anatomy by up to a voxel. Such an axis is sampled afterwards.
    barely = np.equal(grid.shape, volume.grid.shape) & (scales != 1)
    if not barely.any():
        return _interpolate(volume, scales, mode, antialias)
    if mode != "label":  # Votes cannot be taken one axis after another.
        volume = _interpolate(volume, np.where(barely, 1, scales), mode, antialias)
    return transform(volume, grid, np.eye(4), Sampling(mode, "border"))


def resize(volume: Volume, scales: Array, modes: Array, antialias: bool, error: float) -> Volume:
    """Return the volume with `scales` voxels for each of its own.

    `modes` has one for each of its axes: nearest, and one other at most.
    """
    picked = np.ones(3, bool)
    picked[: len(modes)] = modes == "nearest"
    if not picked.all():
        mode = str(modes[picked.argmin()])
        volume = _rescale(volume, np.where(picked, 1, scales), mode, antialias)
    if "nearest" in modes:
        volume = _pick_nearest(volume, np.where(picked, scales, 1), error)
    return volume


def regrid(volume: Volume, grid: Grid, sampling: Sampling, antialias: bool) -> Volume:
    """Return the volume on another grid of the same world."""
    if antialias:
        # Sampling has no filter, so first shrink each axis to about the step taken along it.
        steps = np.linalg.norm(volume.grid.indices_of(grid.affine)[:3, :3], axis=1)
        sizes = np.array(volume.grid.shape)
        shape = np.rint(sizes / np.clip(steps, 1, sizes))
        volume = _rescale(volume, shape / sizes, sampling.mode, antialias)
    return transform(volume, grid, np.eye(4), sampling)
