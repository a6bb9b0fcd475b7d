"""The task graph of an operator that computes each chunk from a window of its input."""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from voxlane import _windows
from voxlane._arrays import Array
from voxlane._core import WindowPlan

#: A slice of every axis, batch and channels included.
Box = tuple[slice, ...]
#: Plans a box of the output. It is a dataclass, whose fields name the result.
Planner = Callable[[Box], WindowPlan]
Index = tuple[int, ...]

#: A default chunk is not divided for memory's sake while a task holds less than this.
_AMPLE_BYTES = 32 << 20


def shape_of(box: Box) -> tuple[int, ...]:
    """Return a box's size on each axis."""
    return tuple(part.stop - part.start for part in box)


def items_of(batch: int, box: Box) -> slice:
    """Return the items of a batch that a box of the output reads. A batch of 1 serves all."""
    return slice(0, 1) if batch == 1 else box[0]


def _source_of(planner: Planner, array: da.Array, box: Box) -> Box:
    return (items_of(array.shape[0], box), box[1], *planner(box).source)


def _default_chunk(planner: Planner, array: da.Array, shape: Sequence[int]) -> tuple[int, ...]:
    """Divide the output as the input is divided, and further while a task would hold too much."""

    def bytes_held(chunk: Sequence[int]) -> int:
        middle = tuple(slice((n - c) // 2, (n + c) // 2) for n, c in zip(shape, chunk, strict=True))
        source = shape_of(_source_of(planner, array, middle))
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


def _choose_chunks(
    planner: Planner, array: da.Array, shape: Index, chunks: Any
) -> tuple[Index, ...]:
    if chunks is None or isinstance(chunks, dict):
        given = {axis % len(shape): size for axis, size in (chunks or {}).items()}
        chunks = dict(enumerate(_default_chunk(planner, array, shape))) | given
    chunks = normalize_chunks(chunks, shape, dtype=array.dtype)
    return tuple(tuple(size for size in sizes if size) for sizes in chunks)


@dataclass
class _Piece:
    """What a chunk of the input gives to a window."""

    chunk: Index
    #: Where it lies in the chunk, or its position in the list of the chunk's margins.
    origin: Box | int
    place: Box

    @property
    def size(self) -> int:
        return math.prod(shape_of(self.place))


def _overlaps(edges: Sequence[int], window: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each chunk that meets the window on one axis, and where they meet in each."""
    for index in range(bisect_right(edges, window.start) - 1, bisect_left(edges, window.stop)):
        first, end = edges[index : index + 2]
        start, stop = max(first, window.start), min(end, window.stop)
        if start < stop:
            in_window = slice(start - window.start, stop - window.start)
            yield index, slice(start - first, stop - first), in_window


def _pieces(edges: Sequence[Sequence[int]], window: Box) -> list[_Piece]:
    meetings = product(*map(_overlaps, edges, window))
    return [_Piece(*zip(*meeting, strict=True)) for meeting in meetings]


def _split_off_margins(array: da.Array, pieces: Iterator[_Piece]) -> dict[Index, list[Box]]:
    """Return each chunk's smallest pieces, up to half its size, and point those at the list.

    Cut where the chunk lies, they spare it from travelling to its neighbours' workers and from
    waiting in memory for them. A task for each margin would make the graph 27 times as large.
    """
    margins: dict[Index, list[Any]] = defaultdict(list)
    taken: dict[Index, int] = defaultdict(int)
    for piece in sorted(pieces, key=lambda piece: piece.size):
        taken[piece.chunk] += piece.size
        if 2 * taken[piece.chunk] < math.prod(map(getitem, array.chunks, piece.chunk)):
            margins[piece.chunk].append(piece.origin)
            piece.origin = len(margins[piece.chunk]) - 1
    return margins


def _cut(boxes: Sequence[Box], chunk: Array) -> list[Array]:
    return [chunk[box].copy() for box in boxes]  # A view would keep the chunk alive.


def _compute(planner: Planner, box: Box, pieces: Sequence[_Piece], *holders: Any) -> Array:
    parts = [holder[piece.origin] for holder, piece in zip(holders, pieces, strict=True)]
    source = parts[0]
    if len(parts) > 1:
        source = np.empty([part.stop for part in pieces[-1].place], source.dtype)
        for piece, part in zip(pieces, parts, strict=True):
            source[piece.place] = part
    return _windows.run(planner(box), source)


def map_windows(
    subject: str, planner: Planner, array: da.Array, shape: Index, chunks: Any
) -> da.Array:
    """Return the array of `shape` that `planner` computes from windows of `array`."""
    meta = np.empty((0,) * len(shape), array.dtype.newbyteorder("="))
    if 0 in shape:
        empty: da.Array = da.empty(shape, dtype=meta.dtype, chunks=-1)
        return empty
    chunks = _choose_chunks(planner, array, shape, chunks)
    spans = [[slice(*ends) for ends in pairwise([0, *accumulate(sizes)])] for sizes in chunks]
    boxes = list(product(*spans))
    edges = [[0, *accumulate(sizes)] for sizes in array.chunks]
    windows = [_pieces(edges, _source_of(planner, array, box)) for box in boxes]
    margins = _split_off_margins(array, (piece for pieces in windows for piece in pieces))

    token = tokenize(array, vars(planner), chunks)
    name, margins_name = f"{subject}-{token}", f"margins-{token}"
    tasks: dict[Any, Any] = {
        (margins_name, *chunk): (partial(_cut, cuts), (array.name, *chunk))
        for chunk, cuts in margins.items()
    }
    for index, box, pieces in zip(np.ndindex(*map(len, chunks)), boxes, windows, strict=True):
        keys = [
            (margins_name if isinstance(p.origin, int) else array.name, *p.chunk) for p in pieces
        ]
        tasks[(name, *index)] = (partial(_compute, planner, box, pieces), *keys)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[array])  # type: ignore[list-item]
    return da.Array(graph, name, chunks, meta=meta)
