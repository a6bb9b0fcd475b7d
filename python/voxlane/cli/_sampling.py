"""Samples volumes at mapped points: turns grids, matrices and fields into a map to indices."""

import math
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec

import voxlane
from voxlane._arrays import Array
from voxlane.cli._failure import Failure
from voxlane.cli._fields import Field
from voxlane.cli._resampling import memory_order, resample
from voxlane.cli._volume import AFFINE_ERROR, Grid, Volume, components, integer_limits

#: The relative error of a few steps of arithmetic.
_FLOAT64_ERROR = 2.0**-48
#: In voxels. A header that is less precise than this is taken at its word.
_LARGEST_TOLERANCE = 0.01
_BOUNDARIES = {
    None: "fill_past_edge",
    "zeros": "fill",  # A stored zero is not the value 0 where there is an intercept.
    "constant": "fill",
    "border": "clamp",
    "reflection": "mirror_edge",
    "wrap": "wrap",
}


@dataclass(frozen=True)
class Sampling:
    """How to read between and beyond the voxels. `fill` is a value after scaling.

    With no `padding`, a point in the field of view is clamped, and any other gets the fill.
    """

    mode: str = "linear"
    padding: str | None = None
    fill: float | None = None


def _stored_fill(volume: Volume, fill: float | None) -> float:
    stored = ((fill or 0) - volume.intercept) / volume.slope
    dtype = components(volume.data)[0].dtype
    if dtype.kind == "f":
        if math.isfinite(stored) and abs(stored) > float(np.finfo(dtype).max):
            raise Failure(f"--fill is {fill or 0:g}, which is too large for {dtype}")
        return stored
    limits = integer_limits(dtype)
    nearest = float(np.clip(np.rint(stored), *limits))
    if fill is not None and not abs(nearest - stored) <= (0.5 if volume.is_scaled else 0):
        low, high = sorted(end * volume.slope + volume.intercept for end in limits)
        raise Failure(
            f"--fill is {fill:g}, which is not among the {dtype} values {low:g} to {high:g}"
        )
    return nearest


def _tolerance(source: Grid, grid: Grid) -> Array:
    """Return how far, along each axis of `source`, rounding may have moved a point of `grid`."""
    reach = sum(np.abs(each.affine[:3]) @ [*each.shape, 1] for each in (source, grid))
    error = AFFINE_ERROR if source.header else _FLOAT64_ERROR
    in_voxels: Array = np.abs(np.linalg.inv(source.affine[:3, :3])) @ reach
    return np.minimum(error * in_voxels, _LARGEST_TOLERANCE)


def _index_map(source: Grid, grid: Grid) -> tuple[Array, Array]:
    """Return the 3 x 4 map from the indices of `grid` to those of `source`, and its tolerance.

    A row is exact if the corners of `grid` all but lie on the edges of voxels along its axis.
    """
    rows, tolerance = source.indices_of(grid.affine)[:3], _tolerance(source, grid)
    half_voxel = np.array([0, 0, 0, 0.5])
    from_unit_cube = from_matvec(np.diag(np.array(grid.shape, float)), [-0.5] * 3)
    edges = rows @ from_unit_cube + half_voxel
    whole = np.rint(edges)
    exact = np.abs(edges - whole).max(axis=1) <= tolerance
    steps = whole[:, :3] / grid.shape
    rows[exact] = np.column_stack([steps, whole[:, 3] + (steps.sum(axis=1) - 1) / 2])[exact]
    return rows, np.where(exact, _FLOAT64_ERROR * np.array(source.shape), tolerance)


def _sample(
    volume: Volume,
    field: Field,
    per_component: Array,
    rows: Array,
    tolerance: Array,
    sampling: Sampling,
) -> Volume:
    """`rows` are the 3 x 4 map from the indices of the field to those of the volume."""
    order = memory_order(volume)

    def kernel(source: Array, target: Array, fill: float) -> None:
        voxlane.mapped_sample(
            source,
            field.vectors.transpose(*order, 3)[None],
            per_component=per_component[order],
            per_index=rows[np.ix_(order, order)],
            start=rows[order, 3],
            tolerance=tolerance[order],
            mode=sampling.mode,
            boundary=_BOUNDARIES[sampling.padding],
            fill=fill,
            out=target,
        )

    return resample(kernel, volume, field.grid, _stored_fill(volume, sampling.fill))


def transform(volume: Volume, grid: Grid, matrix: Array, sampling: Sampling) -> Volume:
    """Return what the volume shows at `matrix` times each point of `grid`."""
    moved = replace(grid, affine=matrix @ grid.affine)
    rows, tolerance = _index_map(volume.grid, moved)
    if np.array_equal(rows, np.rint(rows)):
        sampling = replace(sampling, mode="nearest")  # Every mode copies; this one any bits.
    still = Field(np.empty((*grid.shape, 0)), np.empty((3, 0)), moved.affine, grid)
    return _sample(volume, still, still.basis, rows, tolerance, sampling)


def displace(volume: Volume, field: Field, sampling: Sampling) -> Volume:
    """Return what the volume shows where each vector of the field leads."""
    # Rounded, so that an infinite vector along one axis has no share in the others.
    per_component = np.linalg.solve(volume.grid.affine[:3, :3], field.basis).round(14)
    rows = volume.grid.indices_of(field.origins)[:3]
    tolerance = _tolerance(volume.grid, field.grid)
    return _sample(volume, field, per_component, rows, tolerance, sampling)
