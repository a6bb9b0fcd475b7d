"""`interpolate` and `affine_sample` on Dask arrays, for volumes that are larger than memory.

Each chunk of a result is computed from only the window of the input that it needs, and has the
bits that the NumPy function gives on the whole input in C order.
"""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

import voxlane
from voxlane import _windows

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from numpy.typing import ArrayLike

    from voxlane._arrays import Array
    from voxlane._core import WindowPlan

    Box = tuple[slice, ...]
    #: Plans the part of the output in a box of all its axes.
    Planner = Callable[[Box], WindowPlan]

__all__ = ["affine_sample", "interpolate"]

#: Below this size, a chunk's cost is mostly that of scheduling it.
_AMPLE_BYTES = 32 << 20


def interpolate(
    input: da.Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    chunks: Any = None,
) -> da.Array:
    """Return `voxlane.interpolate` as a lazy array, with `chunks` in any form that Dask takes."""
    array = _as_dask(input, "interpolate")
    options = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    shape = voxlane.interpolate(_hollow(array, axis=0), *options).shape
    planner = _Resize(array.dtype, array.shape, options)
    return _map_windows("interpolate", planner, array, (array.shape[0], *shape[1:]), chunks)


def affine_sample(
    input: da.Array,
    theta: ArrayLike,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    fill: float = 0.0,
    chunks: Any = None,
) -> da.Array:
    """Return `voxlane.affine_sample` as a lazy array, with `chunks` in any form that Dask takes.

    `theta` decides which chunks are read, so it is computed now if it is lazy.
    """
    array = _as_dask(input, "affine_sample")
    matrices = np.array(theta)
    options = (mode, padding_mode, align_corners)
    shape = voxlane.affine_sample(_hollow(array, axis=1), matrices, size, *options, fill=fill).shape
    planner = _AffineSample(array.dtype, array.shape, matrices, shape[2:], (*options, fill))
    shape = (shape[0], array.shape[1], *shape[2:])
    return _map_windows("affine_sample", planner, array, shape, chunks)


def _as_dask(input: da.Array, subject: str) -> da.Array:
    array: da.Array = da.asarray(input)
    if any(math.isnan(size) for size in array.shape):
        raise voxlane.Error(
            f"{subject}: input has shape {array.shape}, expected known sizes; "
            "call its compute_chunk_sizes()"
        )
    return array


def _hollow(array: da.Array, axis: int) -> Array:
    """Return a stand-in with an empty axis, on which an operator checks its arguments for free."""
    shape = [0 if index == axis and array.ndim > 2 else n for index, n in enumerate(array.shape)]
    return np.broadcast_to(np.zeros((), array.dtype), shape)


def _shape_of(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def _items(batch: int, box: Box) -> slice:
    """Return the items of a batch that a box of the output reads. A batch of 1 serves all."""
    return slice(0, 1) if batch == 1 else box[0]


def _planes(input_shape: Sequence[int], box: Box) -> tuple[int, ...]:
    return (*_shape_of((_items(input_shape[0], box), box[1])), *input_shape[2:])


@dataclass(frozen=True)
class _Resize:
    dtype: np.dtype[Any]
    input_shape: tuple[int, ...]
    options: tuple[object, ...]

    def __call__(self, box: Box) -> WindowPlan:
        planes = _planes(self.input_shape, box)
        return _windows.plan_interpolate(self.dtype, planes, self.options, box[2:])


@dataclass(frozen=True)
class _AffineSample:
    dtype: np.dtype[Any]
    input_shape: tuple[int, ...]
    theta: Array
    size: tuple[int, ...]
    options: tuple[object, ...]

    def __call__(self, box: Box) -> WindowPlan:
        planes, theta = _planes(self.input_shape, box), self.theta[_items(len(self.theta), box)]
        return _windows.plan_affine_sample(
            self.dtype, planes, theta, self.size, self.options, box[2:]
        )


def _source_of(planner: Planner, array: da.Array, box: Box) -> Box:
    return (_items(array.shape[0], box), box[1], *planner(box).source)


def _default_chunks(planner: Planner, array: da.Array, shape: Sequence[int]) -> tuple[int, ...]:
    """Divide the output as the input is divided, and further while a task would hold too much."""

    def bytes_held(chunk: Sequence[int]) -> int:
        middle = tuple(slice((n - c) // 2, (n + c) // 2) for n, c in zip(shape, chunk, strict=True))
        source = _shape_of(_source_of(planner, array, middle))
        return int(max(math.prod(chunk), math.prod(source)) * array.itemsize)

    axes = zip(array.chunksize, shape, array.shape, strict=True)
    chunk = [-(-old * new_size // old_size) for old, new_size, old_size in axes]
    if array.shape[0] == 1:
        chunk[0] = 1  # Each theta then has a window of its own.
    budget = max(_AMPLE_BYTES, 2 * math.prod(array.chunksize) * array.itemsize)
    while (held := bytes_held(chunk)) > budget:
        halves = [[*chunk[:axis], -(-c // 2), *chunk[axis + 1 :]] for axis, c in enumerate(chunk)]
        best = min(halves, key=lambda half: (bytes_held(half), max(half)))
        if bytes_held(best) == held:
            break
        chunk = best
    return tuple(chunk)


@dataclass(frozen=True)
class _Overlap:
    """What a chunk and a window share along one axis."""

    index: int
    chunk_size: int
    in_chunk: slice
    in_window: slice


def _overlaps(edges: Sequence[int], window: slice) -> Iterator[_Overlap]:
    for index in range(bisect_right(edges, window.start) - 1, bisect_left(edges, window.stop)):
        first, end = edges[index : index + 2]
        start, stop = max(first, window.start), min(end, window.stop)
        if start < stop:
            in_window = slice(start - window.start, stop - window.start)
            yield _Overlap(index, end - first, slice(start - first, stop - first), in_window)


def _cut(box: Box, chunk: Array) -> Array:
    return chunk[box].copy()  # A view would keep the chunk alive.


def _compute(planner: Planner, box: Box, places: Sequence[tuple[Box, Box]], *parts: Array) -> Array:
    plan = planner(box)
    if len(parts) == 1:
        return _windows.run(plan, parts[0][places[0][0]])
    source = np.empty([part.stop for part in places[-1][1]], parts[0].dtype)
    for part, (in_part, in_window) in zip(parts, places, strict=True):
        source[in_window] = part[in_part]
    return _windows.run(plan, source)


def _map_windows(
    subject: str, planner: Planner, array: da.Array, shape: tuple[int, ...], chunks: Any
) -> da.Array:
    """Return the array that `planner` computes from windows of `array`."""
    dtype = array.dtype.newbyteorder("=")
    if 0 in shape:
        empty: da.Array = da.empty(shape, dtype=dtype, chunks=-1)
        return empty
    usual = _default_chunks(planner, array, shape)
    if isinstance(chunks, dict):
        chunks = dict(enumerate(usual)) | {axis % len(shape): c for axis, c in chunks.items()}
    chunks = normalize_chunks(usual if chunks is None else chunks, shape, dtype=dtype)
    chunks = tuple(tuple(size for size in sizes if size) for sizes in chunks)
    token = tokenize(array, vars(planner), chunks)
    name = f"{subject}-{token}"
    edges = [[0, *accumulate(sizes)] for sizes in array.chunks]
    spans = [[slice(*ends) for ends in pairwise([0, *accumulate(sizes)])] for sizes in chunks]

    tasks: dict[Any, Any] = {}
    for index, box in zip(np.ndindex(*map(len, chunks)), product(*spans), strict=True):
        keys, places = [], []
        for overlaps in product(*map(_overlaps, edges, _source_of(planner, array, box))):
            key = (array.name, *(overlap.index for overlap in overlaps))
            part = tuple(overlap.in_chunk for overlap in overlaps)
            # A margin is cut where its chunk lies, which then need not travel or wait in memory.
            if 2 * math.prod(_shape_of(part)) < math.prod(o.chunk_size for o in overlaps):
                chunk, key = key, (f"margin-{token}", len(tasks))
                tasks[key], part = (partial(_cut, part), chunk), ()
            keys.append(key)
            places.append((part, tuple(overlap.in_window for overlap in overlaps)))
        tasks[(name, *index)] = (partial(_compute, planner, box, places), *keys)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[array])  # type: ignore[list-item]
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(shape), dtype))
