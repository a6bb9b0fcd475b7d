"""Runs a separable filter over any number of axes, with the rounding of SciPy's passes."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from voxlane.ndimage._layout import MAX_RANK, batches, compute

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from voxlane._arrays import Array

    #: An axis, and then its settings.
    Pass = tuple[Any, ...]
    #: The spatial axes of one call of an operator, and that call.
    Step = tuple[Sequence[int], Callable[..., Array]]


class Filter(NamedTuple):
    #: Takes the fill, and for each setting its values by spatial axis. Returns f(input, output).
    bind: Callable[..., Callable[..., Array]]
    #: The settings that leave an axis alone.
    idle: tuple[Any, ...]
    #: Whether its weights are positive and sum to 1, so that results stay in the data's range.
    averages: bool
    #: Whether the operator can write over its input.
    in_place: bool


def run_passes(
    filter: Filter, passes: tuple[Pass, ...], input: Array, output: Array, cval: complex
) -> Array:
    """Fill `output` with the input, filtered in the order of `passes`, and return it."""
    if passes:
        return compute(_filter, input, output, cval, (filter, passes), filter.in_place)
    output[...] = input
    return output


def _filter(
    source: Array, target: Array, fill: float, job: tuple[Filter, tuple[Pass, ...]]
) -> None:
    steps, overflows = _schedule(job, source.ndim, source.dtype, target.dtype, fill)
    spare = target
    if overflows or len(steps) > 1:
        wide = np.int32 if target.itemsize < 4 else np.int64
        spare = np.empty_like(target, wide if overflows else None)
    # The steps write to two arrays in turn, such that the last writes to the target.
    left = len(steps)
    for axes, call in steps:
        written = target if left % 2 and not overflows else spare
        for data, out in batches(source, written, axes):
            call(data, out)
        if overflows:
            target[...] = written  # This wraps around, as SciPy's filters do.
            written = target
        source, left = written, left - 1


@functools.lru_cache(maxsize=64)  # On a small image, this takes longer than the filter.
def _schedule(
    job: tuple[Filter, tuple[Pass, ...]],
    rank: int,
    source: np.dtype[Any],
    target: np.dtype[Any],
    fill: float,
) -> tuple[list[Step], bool]:
    """Return the steps, and whether a result may not fit the target."""
    filter, passes = job
    # Passes commute, unless each truncates to integers or fills in what it then differentiates.
    together = MAX_RANK if target.kind == "f" and (filter.averages or fill == 0) else 1
    steps: list[Step] = []
    for first in range(0, len(passes), together):
        group = {axis: settings for axis, *settings in passes[first : first + together]}
        axes = range(rank) if rank <= MAX_RANK else sorted(group)
        by_setting = zip(*[group.get(axis, filter.idle) for axis in axes], strict=True)
        steps.append((axes, filter.bind(fill, *by_setting)))
    if target.kind not in "iu":
        return steps, False
    limits = np.iinfo(target)
    fits = filter.averages and np.can_cast(source, target) and limits.min <= fill <= limits.max
    return steps, not fits
