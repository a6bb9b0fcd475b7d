"""The chunks of an operator's output, and the window of its input that each one reads."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import ClassVar, Protocol

from voxlane._core import WindowPlan

#: A slice of every axis, batch and channels included.
Box = tuple[slice, ...]
Index = tuple[int, ...]
#: The sizes of the chunks along each axis.
Chunks = tuple[Index, ...]


class Planner(Protocol):
    """Plans a box of the output. It is a dataclass, whose fields name the result."""

    reads_all_channels: ClassVar[bool]

    def __call__(self, box: Box) -> WindowPlan: ...


def shape_of(box: Box) -> tuple[int, ...]:
    """Return a box's size on each axis."""
    return tuple(part.stop - part.start for part in box)


def items_of(batch: int, box: Box) -> slice:
    """Return the items of a batch that a box of the output reads. A batch of 1 serves all."""
    return slice(0, 1) if batch == 1 else box[0]


def source_of(planner: Planner, input_shape: Sequence[int], box: Box) -> Box:
    """Return the window of the input that a box of the output reads."""
    channels = slice(0, input_shape[1]) if planner.reads_all_channels else box[1]
    return (items_of(input_shape[0], box), channels, *planner(box).source)


def bounds_of(chunks: Chunks) -> list[list[int]]:
    """Return where the chunks of each axis start, and where the last ends."""
    return [[0, *accumulate(sizes)] for sizes in chunks]


def chunks_met(bounds: Sequence[int], window: slice) -> range:
    """Return the chunks of one axis that a window spans."""
    return range(bisect_right(bounds, window.start) - 1, bisect_left(bounds, window.stop))


@dataclass(frozen=True)
class Layout:
    """`boxes` are the output's chunks in C order, and `sources` their windows."""

    input_chunks: Chunks
    chunks: Chunks
    boxes: list[Box]
    sources: list[Box]

    @classmethod
    def plan(cls, planner: Planner, input_chunks: Chunks, chunks: Chunks) -> Layout:
        """Find the window of each chunk."""
        spans = [[slice(*ends) for ends in pairwise(bounds)] for bounds in bounds_of(chunks)]
        boxes, input_shape = list(product(*spans)), [sum(sizes) for sizes in input_chunks]
        sources = [source_of(planner, input_shape, box) for box in boxes]
        return cls(input_chunks, chunks, boxes, sources)

    def count_edges(self) -> int:
        """Return how often a window meets a chunk of the input, without listing the meetings."""
        bounds = bounds_of(self.input_chunks)
        return sum(math.prod(map(len, map(chunks_met, bounds, box))) for box in self.sources)
