"""The task graph of an operator that computes each chunk from a window of its input."""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from voxlane import _windows
from voxlane._arrays import Array, as_array
from voxlane.dask._layout import Box, Index, Layout, Planner, bounds_of, chunks_met, shape_of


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


def _overlaps(bounds: Sequence[int], window: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each chunk that meets the window on one axis, and where they meet in each."""
    for index in chunks_met(bounds, window):
        first, end = bounds[index : index + 2]
        start, stop = max(first, window.start), min(end, window.stop)
        if start < stop:
            in_window = slice(start - window.start, stop - window.start)
            yield index, slice(start - first, stop - first), in_window


def _pieces(bounds: Sequence[Sequence[int]], window: Box) -> list[_Piece]:
    meetings = product(*map(_overlaps, bounds, window))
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


def _compute(
    subject: str, planner: Planner, box: Box, pieces: Sequence[_Piece], *holders: Any
) -> Array:
    parts = [
        as_array(holder[piece.origin], subject, "input")
        for holder, piece in zip(holders, pieces, strict=True)
    ]
    source = parts[0]
    if len(parts) > 1:
        source = np.empty([part.stop for part in pieces[-1].place], source.dtype)
        for piece, part in zip(pieces, parts, strict=True):
            source[piece.place] = part
    return _windows.run(planner(box), source)


def map_windows(
    subject: str, planner: Planner, array: da.Array, layout: Layout, dtype: np.dtype[Any]
) -> da.Array:
    """Return the array that `planner` computes from the windows of `array` that `layout` lists."""
    meta = np.empty((0,) * array.ndim, dtype)
    chunks, boxes, bounds = layout.chunks, layout.boxes, bounds_of(array.chunks)
    windows = [_pieces(bounds, source) for source in layout.sources]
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
        tasks[(name, *index)] = (partial(_compute, subject, planner, box, pieces), *keys)
    graph = HighLevelGraph.from_collections(name, tasks, dependencies=[array])  # type: ignore[list-item]
    return da.Array(graph, name, chunks, meta=meta)
