"""Chooses the chunks of a result, and regroups an input whose chunks do not suit the operator."""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks

from voxlane.dask._graph import map_windows
from voxlane.dask._layout import Chunks, Index, Layout, Planner, shape_of, source_of

#: A default chunk is not divided for memory's sake while a task holds less than this.
_AMPLE_BYTES = 32 << 20
#: For each chunk, and each element, of the input and the output: cubes stay below these under any
#: turn. A tilted slice has a window as thick as its tilt, and exceeds them without bound.
_USUAL_EDGES, _USUAL_READS = 16, 4


def _budget(array: da.Array) -> int:
    """Return the elements that a task may hold."""
    return int(max(_AMPLE_BYTES // array.itemsize, 2 * math.prod(array.chunksize)))


def _cube_budget(array: da.Array) -> int:
    """Return the elements of a regrouped chunk. Layers of them wait in memory, so it is smaller."""
    return _budget(array) // 4


def _middle_window(planner: Planner, array: da.Array, shape: Index, chunk: Sequence[int]) -> Index:
    middle = tuple(slice((n - c) // 2, (n + c) // 2) for n, c in zip(shape, chunk, strict=True))
    return shape_of(source_of(planner, array.shape, middle))


def _halves(chunk: Sequence[int]) -> list[list[int]]:
    return [
        [*chunk[:a], -(-size // 2), *chunk[a + 1 :]] for a, size in enumerate(chunk) if size > 1
    ]


def _chunk_like_input(planner: Planner, array: da.Array, shape: Index) -> Index:
    """Divide the output as the input is divided, and further while a task would hold too much."""

    def held(chunk: Sequence[int]) -> int:
        return max(math.prod(chunk), math.prod(_middle_window(planner, array, shape, chunk)))

    axes = zip(array.chunksize, shape, array.shape, strict=True)
    chunk = [-(-old * new_size // old_size) for old, new_size, old_size in axes]
    if array.shape[0] == 1:
        chunk[0] = 1  # Each theta then has a window of its own.
    while held(chunk) > _budget(array):
        best = min(_halves(chunk), key=lambda half: (held(half), max(half)), default=chunk)
        if held(best) == held(chunk):
            break
        chunk = best
    return tuple(chunk)


def _compact_chunk(planner: Planner, array: da.Array, shape: Index, planes: Index) -> Index:
    """Divide the output's space so that a chunk and its window are as near to cubes as can be."""

    def window(space: Sequence[int]) -> Index:
        return _middle_window(planner, array, shape, (*planes, *space))

    space, budget = list(shape[2:]), _cube_budget(array)
    while max(size := math.prod((*planes, *space)), read := math.prod(window(space))) > budget:
        best = min(_halves(space), key=lambda half: sum(half) + sum(window(half)), default=space)
        if best == space or (size <= budget and math.prod(window(best)) == read):
            break
        space = best
    return (*planes, *space)


def _normalized(
    chunks: Any, shape: Index, dtype: np.dtype[Any], limit: int | None = None
) -> Chunks:
    chunks = normalize_chunks(chunks, shape, limit, dtype)
    return tuple(tuple(size for size in sizes if size) for sizes in chunks)


def _overhead(layout: Layout, array: da.Array) -> float:
    """Return the graph's edges or the elements read, whichever is more, over what is usual."""
    chunks = math.prod(map(len, layout.input_chunks)) + len(layout.boxes)
    elements = int(array.size) + math.prod(map(sum, layout.chunks))
    reads = sum(math.prod(shape_of(source)) for source in layout.sources)
    return max(layout.count_edges() / (_USUAL_EDGES * chunks), reads / (_USUAL_READS * elements))


def _in_cubes(planner: Planner, array: da.Array, shape: Index, planes: Index) -> Layout:
    cubes = (*array.chunksize[:2], *["auto"] * (array.ndim - 2))
    limit = _cube_budget(array) * array.itemsize
    return Layout.plan(
        planner,
        _normalized(cubes, array.shape, array.dtype, limit),
        _normalized(_compact_chunk(planner, array, shape, planes), shape, array.dtype),
    )


def map_chunks(
    subject: str, planner: Planner, array: da.Array, shape: Index, dtype: np.dtype[Any], chunks: Any
) -> da.Array:
    """Return the array of `shape` and `dtype` that `planner` computes from `array`."""
    if 0 in shape:
        empty: da.Array = da.empty(shape, dtype=dtype, chunks=-1)
        return empty
    wanted = chunks
    if chunks is None or isinstance(chunks, dict):
        given = {axis % len(shape): size for axis, size in (chunks or {}).items()}
        wanted = dict(enumerate(_chunk_like_input(planner, array, shape))) | given
    direct = Layout.plan(planner, array.chunks, _normalized(wanted, shape, dtype))
    if (overhead := _overhead(direct, array)) > 1:
        cubes = _in_cubes(planner, array, shape, tuple(map(max, direct.chunks[:2])))
        if _overhead(cubes, array) < overhead / 2:
            result = map_windows(subject, planner, array.rechunk(cubes.input_chunks), cubes, dtype)
            return result if chunks is None else result.rechunk(direct.chunks)
    return map_windows(subject, planner, array, direct, dtype)
