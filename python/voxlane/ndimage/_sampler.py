"""Turns SciPy's `order`, `mode` and `prefilter`, and a set of points, into calls of a sampler."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import voxlane
from voxlane._arrays import host
from voxlane._core import Error
from voxlane._filters import SPLINE_MARGINS, sampler_coefficients
from voxlane.ndimage._arguments import REAL_TYPES, boundary_of, order_of
from voxlane.ndimage._layout import MAX_RANK, batches, compute

if TYPE_CHECKING:
    from collections.abc import Sequence

    from voxlane._arrays import Array

    #: Of `axis_sample` or `mapped_sample`.
    Options = dict[str, Any]
    #: The field if it is the latter, what places the points, and the axes that are sampled.
    Job = tuple[Array | None, Options, Sequence[int]]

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
#: The tables of an axis take up to 70 bytes a point. A longer axis is sampled in pieces of this
#: size, unless it has so many lines that those outweigh its tables.
_PIECE, _MANY_LINES = 1 << 15, 256
_MAP: Options = {"tolerance": 0.0, "skip_zero_weights": False}
#: An input smaller than a core's L2 cache is quick to read in any order.
_CACHED_BYTES = 1 << 20
#: The types that are computed in float64.
_WIDE_TYPES = "iIlLqQd"
#: Half of the 4e-6 that float32 may differ by.
_ULPS_OF_ERROR = 16


class Sampler:
    """One call's way to interpolate. Each method fills `output` from `input`, and returns it."""

    __slots__ = ("boundary", "cval", "filtered", "interpolates", "order", "prefilter")

    def __init__(self, order: int, mode: str, cval: complex, prefilter: bool) -> None:
        self.order = order_of(order)
        self.boundary = boundary_of(mode, _BOUNDARIES)
        self.cval = cval
        self.prefilter = bool(prefilter)
        #: Whether `sampler_coefficients` has taken the prefilter's place.
        self.filtered = False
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
        return self._sample(input, output, (None, points, axes))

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
        field, points = np.empty((1, *size, 0)), {"per_index": matrix, "start": offset}
        return self._sample(input, output, (field, points | _MAP, axes))

    def at(self, input: Array, output: Array, coordinates: Array) -> Array:
        """Sample at `coordinates[:, index]`, where the index has up to three axes."""
        field = coordinates.transpose(*range(1, coordinates.ndim), 0)[None]
        job = field, {"start": [0] * input.ndim} | _MAP, range(input.ndim)
        return self._sample(self._near_in_memory(input, output), output, job)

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

    def _sample(self, input: Array, output: Array, job: Job) -> Array:
        axes = job[2]
        if len(axes) > MAX_RANK:
            raise _too_many(len(axes))
        if not input.size and output.size:
            if not self.boundary.startswith("fill"):
                raise ValueError(
                    f"input has the shape {input.shape}, expected an element to extend"
                )
            return self._outside(input, output)
        if self.order > 1 and self.prefilter and self._would_copy_twice(input, output, axes):
            copy = input.astype(self._working_type(input, output), "C")
            batch = copy[None, None]
            sampler_coefficients(batch, self.order, self.boundary, self.cval + 0.0, out=batch)
            input, self.prefilter, self.filtered = copy, False, True
        return compute(self._run, input, output, self.cval, job)

    def _would_copy_twice(self, input: Array, output: Array, axes: Sequence[int]) -> bool:
        """Return whether a copy of the input could serve as the coefficients too."""
        return (
            (not input.dtype.isnative or np.may_share_memory(input, output))
            and input.dtype.char in REAL_TYPES
            and output.dtype.char in REAL_TYPES
            and len(axes) == input.ndim
            and self._stored_fill(input, output, float(self.cval + 0.0)) is None  # type: ignore[arg-type]
        )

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
        field, points, axes = job
        options = {
            "mode": _MODES[self.order],
            "boundary": self.boundary,
            "fill": fill,
            "prefilter": self.prefilter,
            "cropped_margin": self.filtered,
            "rounding": "toward_zero" if target.dtype.kind == "b" else "half_away",
            **points,
        }
        for data, out in batches(source, target, axes):
            long = _long_axis(out) if field is None and out.size > _PIECE else None
            read, own = data, options
            if self.prefilter and self.order > 1:
                read, own = self._filter_first(data, out, options, in_pieces=long is not None)
            if field is not None:
                host.mapped_sample(read, field, out=out, **own)
            elif long is None:
                host.axis_sample(read, out=out, **own)
            else:
                _sample_pieces(read, out, own, long)

    def _filter_first(
        self, data: Array, out: Array, options: Options, in_pieces: bool
    ) -> tuple[Array, Options]:
        """Return what to sample and how: the coefficients, if the sampler cannot find them."""
        stored = self._stored_fill(data, out, options["fill"])
        if stored is None and not in_pieces:
            return data, options
        dtype, options = self._working_type(data, out), options | {"prefilter": False}
        filtered = partial(sampler_coefficients, data, self.order, self.boundary, dtype=dtype)
        if stored is None:
            return filtered(options["fill"]), options | {"cropped_margin": True}
        start = [x + SPLINE_MARGINS["fill"] for x in options["start"]]
        return filtered(stored, crops=False), options | {"start": start}

    def _stored_fill(self, input: Array, output: Array, fill: float) -> float | None:
        """Return what SciPy's margin holds, if that is not the fill: as integers, 7 for 7.6."""
        if self.boundary != "fill" or input.dtype.char == output.dtype.char == "f":
            return None
        stored = float(np.array(fill).astype(input.dtype))
        return None if stored == fill else stored

    def _outside(self, input: Array, output: Array) -> Array:
        """Fill the output with `cval`, converted as a sample would be."""
        outside = Sampler(0, "constant", self.cval, False)
        element, value = np.zeros(1, input.dtype), np.empty(1, output.dtype)
        output[...] = outside.along_axes(element, value, [1.0], [-1.0], [0.0])
        return output


def _long_axis(out: Array) -> int | None:
    """Return the spatial axis whose tables would outweigh a few tiles, if there is one."""
    length = max(out.shape[2:])
    is_long = length > _PIECE and out.size < _MANY_LINES * length
    return out.shape.index(length, 2) - 2 if is_long else None


def _sample_pieces(data: Array, out: Array, options: Options, axis: int) -> None:
    for first in range(0, out.shape[2 + axis], _PIECE):
        piece = out[(slice(None),) * (2 + axis) + (slice(first, first + _PIECE),)]
        before = [x + first * (i == axis) for i, x in enumerate(options["before"])]
        host.axis_sample(data, out=piece, **options | {"size": piece.shape[2:], "before": before})


def _too_many(count: int) -> Error:
    return Error(
        f"the interpolation moves {count} axes, expected at most {MAX_RANK};"
        " any number of others may stay as they are"
    )
