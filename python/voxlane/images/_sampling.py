"""Samples volumes through a chain: turns grids, matrices and fields into a map to indices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

import voxlane
from voxlane._arrays import Array, host
from voxlane._filters import sampler_coefficients
from voxlane.images import _lazy
from voxlane.images._chain import Field, Matrix
from voxlane.images._failure import Failure
from voxlane.images._resampling import DType, memory_order, ready_for, resample
from voxlane.images._volume import AFFINE_ERROR, Grid, Volume, components, integer_limits

#: The relative error of a few steps of arithmetic.
_FLOAT64_ERROR = 2.0**-48
#: In voxels. A header that is less precise than this is taken at its word.
_LARGEST_TOLERANCE = 0.01
#: In voxels for each voxel. Less than this may be a header's rounding.
_LEAST_SLANT = 1e-3
BOUNDARIES = {
    None: "fill_past_edge",
    "zeros": "fill",  # A stored zero is not the value 0 where there is an intercept.
    "constant": "fill",
    "border": "clamp",
    "reflection": "mirror_edge",
    "wrap": "wrap",
}
#: The points of a block, whose vectors take 12 MiB. A quarter of that ran a quarter slower.
_BLOCK_POINTS = 1 << 20


@dataclass(frozen=True)
class Sampling:
    """How to read between and beyond the voxels. `fill` is a value after scaling.

    With no `padding`, a point in the field of view is clamped, and any other gets the fill.
    """

    mode: str = "linear"
    padding: str | None = None
    fill: float | None = None
    dtype: DType = None


@dataclass(frozen=True)
class _Points:
    """Where each voxel of a box leads: `basis` times its vector, plus `rows` times its index."""

    #: In the shape (*box, components).
    vectors: Array
    #: 3 x components.
    basis: Array
    #: 4 x 4.
    rows: Array

    def moved(self, matrix: Array) -> "_Points":
        return _Points(self.vectors, matrix[:3, :3] @ self.basis, matrix @ self.rows)

    def within(self, box: tuple[slice, ...]) -> "_Points":
        corner = from_matvec(np.eye(3), [part.start or 0 for part in box])
        return _Points(self.vectors[box], self.basis, self.rows @ corner)


def _stored_fill(volume: Volume, fill: float | None, dtype: DType) -> float:
    stored = ((fill or 0) - volume.intercept) / volume.slope
    dtype = dtype or components(volume.data)[0].dtype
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
    source: Array, points: _Points, tolerance: Array, order: list[int], **options: Any
) -> None:
    """Sample at points that count the source's indices. Both arrays have their axes in `order`."""
    # Along an axis that runs obliquely through the points, they lie on voxels only by chance.
    moves = np.abs(points.rows[:3, :3]) > _LEAST_SLANT
    tolerance = np.where(moves.sum(axis=1) > 1, 0, tolerance)
    host.mapped_sample(
        source,
        points.vectors.transpose(*order, 3)[None],
        # Rounded, so that an infinite vector along one axis has no share in the others.
        per_component=points.basis[order].round(14),
        per_index=points.rows[np.ix_(order, order)],
        start=points.rows[order, 3],
        tolerance=tolerance[order],
        **options,
    )


def _vectors_at(field: Field, points: _Points, order: list[int]) -> Array:
    """Return the field's vectors at the points, interpolated as ITK does."""
    shape, count = points.vectors.shape[:3], field.vectors.shape[3]
    indices = points.moved(np.linalg.inv(field.affine))
    dtype = np.result_type(field.vectors.dtype, np.float32)
    result = np.empty((1, count, *np.take(shape, order)), dtype)
    source = field.vectors.transpose(3, *order)[None]
    options: dict[str, Any] = {"boundary": "fill_past_edge", "fill": field.outside, "out": result}
    steps = indices.rows.diagonal()[:3]
    if not indices.basis.size and np.allclose(indices.rows[:3, :3], np.diag(steps), 0, 1e-12):
        start = indices.rows[order, 3].tolist()
        voxlane.axis_sample(source, result.shape[2:], steps[order].tolist(), start, **options)
    else:
        _sample(
            source, indices, _tolerance(field.grid, field.grid), order, mode="linear", **options
        )
    return np.transpose(result[0], (*np.argsort(order) + 1, 0))


def _displaced(points: _Points, field: Field, vectors: Array) -> _Points:
    origins = points.moved(field.origins)
    if origins.basis.size:  # A sampler takes one vector for each point, so two are joined.
        joined = np.empty_like(vectors, shape=(*vectors.shape[:3], 3))
        np.einsum("...j,ij->...i", vectors, field.basis.astype(vectors.dtype), out=joined)
        joined += np.einsum("...j,ij->...i", origins.vectors, origins.basis.astype(vectors.dtype))
        return _Points(joined, np.eye(3), origins.rows)
    return _Points(vectors, field.basis, origins.rows)


def _lies_on(field: Field, points: _Points) -> bool:
    """Whether the points are the field's own voxels, but for the rounding of headers."""
    if points.basis.size or points.vectors.shape[:3] != field.grid.shape:
        return False
    apart = np.linalg.solve(field.affine, points.rows)[:3] - np.eye(4)[:3]
    farthest = np.abs(apart) @ [*field.grid.shape, 1]
    return bool((farthest <= _tolerance(field.grid, field.grid)).all())


def _follow(points: _Points, steps: Sequence[Matrix | Field], order: list[int]) -> _Points:
    for step in steps:
        if isinstance(step, Matrix):
            points = points.moved(step.values)
        else:
            points = _displaced(points, step, _vectors_at(step, points, order))
    return points


def _shortened(grid: Grid, steps: Sequence[Matrix | Field]) -> tuple[_Points, list[Matrix | Field]]:
    """Take the first steps, as long as they need no memory. Return the points, and the rest."""
    points = _Points(np.empty((*grid.shape, 0)), np.empty((3, 0)), grid.affine)
    for index, step in enumerate(steps):
        if isinstance(step, Matrix):
            points = points.moved(step.values)
        elif _lies_on(step, points):
            points = _displaced(points, step, step.vectors)
        else:
            return points, [*steps[index:]]
    return points, []


def _blocks(shape: Sequence[int], order: list[int]) -> Iterator[tuple[slice, ...]]:
    """Yield slabs across the slowest axis that has more than one voxel."""
    axis = next((axis for axis in order if shape[axis] > 1), 0)
    thickness = max(1, _BLOCK_POINTS * shape[axis] // math.prod(shape))
    for first in range(0, shape[axis], thickness):
        yield tuple(np.s_[first : first + thickness] if a == axis else np.s_[:] for a in range(3))


def sample(volume: Volume, grid: Grid, steps: Sequence[Matrix | Field], how: Sampling) -> Volume:
    """Return what the volume shows where the steps lead from each point of `grid`."""
    points, rest = _shortened(grid, steps)
    to_indices, tolerance = np.linalg.inv(volume.grid.affine), _tolerance(volume.grid, grid)
    if not rest and not points.basis.size:
        rows, tolerance = _index_map(volume.grid, replace(grid, affine=points.rows))
        points, to_indices = replace(points, rows=np.vstack([rows, [0, 0, 0, 1]])), np.eye(4)
        if np.array_equal(rows, np.rint(rows)):
            how = replace(how, mode="nearest")  # Every mode copies; this one any bits.
    volume = ready_for(volume, how.mode, how.dtype)
    fill = _stored_fill(volume, how.fill, how.dtype)
    if volume.is_lazy:
        if rest or points.basis.size:
            raise Failure("OME-Zarr takes matrices but no field; convert it to NIfTI first")
        return _lazy.transform(volume, grid, points.rows, how.mode, how.padding, fill, how.dtype)
    order = memory_order(volume)
    boxes = list(_blocks(grid.shape, order)) if rest else [(np.s_[:],) * 3]

    def kernel(source: Array, target: Array, fill: float) -> None:
        options = {"mode": how.mode, "boundary": BOUNDARIES[how.padding], "fill": fill}
        if how.mode.startswith("spline") and len(boxes) > 1:
            degree = int(how.mode[-1])
            least = np.float64 if degree > 3 else np.float32  # As the sampler itself would have it.
            out = np.empty(source.shape, np.result_type(source.dtype, target.dtype, least))
            source = sampler_coefficients(source, degree, BOUNDARIES[how.padding], fill, out=out)
            options |= {"prefilter": False, "cropped_margin": True}
        for box in boxes:
            indices = _follow(points.within(box), rest, order).moved(to_indices)
            part = target[(..., *(box[axis] for axis in order))]
            _sample(source, indices, tolerance, order, out=part, **options)

    return resample(kernel, volume, grid, fill, how.dtype)
