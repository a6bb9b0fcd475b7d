"""Turns SciPy's `order`, `mode` and `prefilter`, and a set of points, into calls of a sampler."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

import voxlane
from voxlane._core import Error
from voxlane.ndimage._arguments import REAL_TYPES, boundary_of, order_of
from voxlane.ndimage._layout import MAX_RANK, batches, compute

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from voxlane._arrays import Array

    #: The arguments of `voxlane.axis_sample` or `voxlane.mapped_sample` that place the points.
    Points = dict[str, Any]
    #: One of those two functions, its points, and the axes that it samples.
    Job = tuple[Callable[..., Array], Points, Sequence[int]]

_MODES = ("nearest", "linear", "spline2", "spline3", "spline4", "spline5")
_BOUNDARIES = {
    "constant": "fill_past_centre",
    "grid-constant": "fill",
    "nearest": "clamp",
    "mirror": "mirror_centre",
    "reflect": "mirror_edge",
    "grid-mirror": "mirror_edge",
    "wrap": "wrap_centre",
    "grid-wrap": "wrap",
}
#: How far SciPy extends each axis by `cval` before it prefilters under "grid-constant".
_MARGIN = 12
#: An input smaller than a core's L2 cache is quick to read in any order.
_CACHED_BYTES = 1 << 20
#: The types that are computed in float64.
_WIDE_TYPES = "iIlLqQd"
#: Half of the 4e-6 that float32 may differ by.
_ULPS_OF_ERROR = 16


class Sampler:
    """One call's way to interpolate. Each method fills `output` from `input`, and returns it."""

    __slots__ = ("boundary", "cval", "interpolates", "order", "prefilter")

    def __init__(self, order: int, mode: str, cval: complex, prefilter: bool) -> None:
        self.order = order_of(order)
        self.boundary = boundary_of(mode, _BOUNDARIES)
        self.cval = cval
        self.prefilter = bool(prefilter)
        #: Whether a point on an element gives that element, so that an axis can be carried along.
        self.interpolates = self.prefilter or order < 2

    def along_axes(
        self,
        input: Array,
        output: Array,
        step: list[float],
        start: list[float],
        before: list[float],
    ) -> Array:
        """Sample each axis at (index + before) * step + start."""
        if not math.isfinite(sum(step + start + before)):
            return self._outside(input, output)
        axes: Sequence[int] = range(input.ndim)
        size: Sequence[int] = output.shape
        if input.ndim > MAX_RANK and self.interpolates:  # Else the operator skips idle axes.
            axes = [
                i
                for i in axes
                if step[i] != 1 or before[i] + start[i] != 0 or input.shape[i] != size[i]
            ] or axes[-1:]
            size = [size[i] for i in axes]
            step, start, before = ([values[i] for i in axes] for values in (step, start, before))
        points = {"size": size, "step": step, "start": start, "before": before}
        return self._sample(voxlane.axis_sample, points, input, output, axes)

    def affine(
        self, input: Array, output: Array, matrix: list[list[float]], offset: list[float]
    ) -> Array:
        """Sample at matrix @ index + offset."""
        axes = range(input.ndim)
        if input.ndim != output.ndim:
            return self.mixing(input, output, axes, matrix, offset)
        mixed = {k for i in axes for j in axes if i != j and matrix[i][j] != 0 for k in (i, j)}
        if not mixed:
            steps = [matrix[i][i] for i in axes]
            return self.along_axes(input, output, steps, offset, [0.0] * input.ndim)
        if len(mixed) == input.ndim or not self.interpolates:
            return self.mixing(input, output, axes, matrix, offset)
        moved = [
            i
            for i in axes
            if i in mixed or (matrix[i][i], offset[i], input.shape[i]) != (1, 0, output.shape[i])
        ]
        block = [[matrix[i][j] for j in moved] for i in moved]
        return self.mixing(input, output, moved, block, [offset[i] for i in moved])

    def mixing(
        self,
        input: Array,
        output: Array,
        axes: Sequence[int],
        matrix: list[list[float]],
        offset: list[float],
    ) -> Array:
        """Sample `axes` at matrix @ index + offset, and carry the other axes along."""
        size = output.shape if len(axes) == input.ndim else [output.shape[axis] for axis in axes]
        if len(size) > MAX_RANK:
            raise _too_many(len(size))
        if len(axes) == input.ndim:
            input = self._near_in_memory(input, output)
        points = {"size": size, "per_index": matrix, "start": offset, "skip_zero_weights": False}
        return self._sample(voxlane.mapped_sample, points, input, output, axes)

    def at(self, input: Array, output: Array, coordinates: Array) -> Array:
        """Sample at `coordinates[:, index]`, where the index has up to three axes."""
        points = {
            "field": coordinates.transpose(*range(1, coordinates.ndim), 0)[None],
            "start": [0] * input.ndim,
            "skip_zero_weights": False,
        }
        input = self._near_in_memory(input, output)
        return self._sample(voxlane.mapped_sample, points, input, output, range(input.ndim))

    def _near_in_memory(self, input: Array, output: Array) -> Array:
        """Return a Fortran input in C order, if that pays. A prefilter reorders it anyway.

        A row of the output would touch a new cache line at each point, which takes twice as long.
        """
        if input.nbytes < _CACHED_BYTES or output.size < input.size // 2 or not input.flags.fnc:
            return input
        if (self.prefilter and self.order > 1) or input.dtype.char not in REAL_TYPES:
            return input
        strides = [stride // input.itemsize for stride in input.strides]
        return voxlane.as_strided_copy(input, input.shape, strides)

    def _sample(
        self,
        sample: Callable[..., Array],
        points: Points,
        input: Array,
        output: Array,
        axes: Sequence[int],
    ) -> Array:
        if len(axes) > MAX_RANK:
            raise _too_many(len(axes))
        if not input.size and output.size:
            if not self.boundary.startswith("fill"):
                raise ValueError(
                    f"input has the shape {input.shape}, expected an element to extend"
                )
            return self._outside(input, output)
        if self.order > 1 and self.prefilter and self._would_copy_twice(input, output, axes):
            input, self.prefilter = self._coefficients(input, output), False
        return compute(self._run, input, output, self.cval, (sample, points, axes))

    def _would_copy_twice(self, input: Array, output: Array, axes: Sequence[int]) -> bool:
        """Return whether a copy of the input could serve as the coefficients too."""
        return (
            (not input.dtype.isnative or np.may_share_memory(input, output))
            and input.dtype.char in REAL_TYPES
            and len(axes) == input.ndim
            and self.boundary not in ("fill", "clamp")  # Their coefficients have margins.
        )

    def _coefficients(self, input: Array, output: Array) -> Array:
        copy = input.astype(self._working_type(input, output), "C")
        batch = copy[None, None]
        voxlane.spline_filter(batch, self.order, boundary=self.boundary, out=batch)
        return copy

    def _working_type(self, input: Array, output: Array) -> type[np.floating[Any]]:
        """The coefficients of orders 4 and 5 can be too large for float32 to keep the promise."""
        wide = self.order > 3 or input.dtype.char in _WIDE_TYPES or output.dtype.char in _WIDE_TYPES
        return np.float64 if wide else np.float32

    def _run(self, source: Array, target: Array, fill: float, job: Job) -> None:
        if target.dtype.kind == "b" and self.order > 0:
            # SciPy makes a bool by truncating, so the inside of a mask lies on a tie. It must not
            # fall short of 1 by rounding errors.
            values = np.empty(target.shape, self._working_type(source, target))
            self._run(source, values, fill, job)
            least = 1 - _ULPS_OF_ERROR * np.finfo(values.dtype).eps
            np.greater_equal(np.abs(values, out=values), least, out=target)
            return
        sample, points, axes = job
        for data, out in batches(source, target, axes):
            where, prefilter = points, self.prefilter
            if prefilter and self.boundary == "fill" and self.order > 1:
                data, where, prefilter = self._with_margin(data, out, points, fill)
            sample(
                data,
                mode=_MODES[self.order],
                boundary=self.boundary,
                fill=fill,
                prefilter=prefilter,
                rounding="toward_zero" if out.dtype.kind == "b" else "half_away",
                out=out,
                **where,
            )

    def _with_margin(
        self, data: Array, out: Array, points: Points, fill: float
    ) -> tuple[Array, Points, bool]:
        """SciPy's margin has the input's type, so it may hold 7 where 7.6 lies beyond it.

        Return the data, the points and whether to prefilter, such that a sampler gives the same.
        """
        stored = float(np.array(fill).astype(data.dtype))
        if stored == fill or data.dtype.char == out.dtype.char == "f":
            return data, points, True
        coefficients = voxlane.spline_filter(
            data,
            self.order,
            boundary="fill",
            margin=_MARGIN,
            fill=stored,
            dtype=self._working_type(data, out),
        )
        return coefficients, points | {"start": [x + _MARGIN for x in points["start"]]}, False

    def _outside(self, input: Array, output: Array) -> Array:
        """Fill the output with `cval`, converted as a sample would be."""
        outside = Sampler(0, "constant", self.cval, False)
        element, value = np.zeros(1, input.dtype), np.empty(1, output.dtype)
        output[...] = outside.along_axes(element, value, [1.0], [-1.0], [0.0])
        return output


def _too_many(count: int) -> Error:
    return Error(
        f"the interpolation moves {count} axes, expected at most {MAX_RANK};"
        " any number of others may stay as they are"
    )
