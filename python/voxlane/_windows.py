"""A window of an operator's output, from only the window of the input that it needs.

The bits are those of the NumPy function on the whole input in C order. A window is a slice of each
spatial axis. Plans cannot be pickled, but are cheap to make again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxlane._arrays import Array, code_of, host
from voxlane._core import WindowPlan


def _start_and_size(window: Sequence[slice]) -> tuple[list[int], list[int]]:
    return [part.start for part in window], [part.stop - part.start for part in window]


def plan_interpolate(
    dtype: np.dtype[Any],
    input_shape: Sequence[int],
    options: tuple[object, ...],
    window: Sequence[slice],
) -> WindowPlan:
    """`options` are those of `interpolate`, from `size` to `antialias`."""
    code = code_of(dtype.newbyteorder("="), "interpolate", "input")
    return host.resize_window(code, input_shape, options, _start_and_size(window))


def plan_affine_sample(
    dtype: np.dtype[Any],
    input_shape: Sequence[int],
    theta: ArrayLike,
    size: Sequence[int],
    options: tuple[object, ...],
    window: Sequence[slice],
) -> WindowPlan:
    """`options` are `mode`, `padding_mode`, `align_corners` and `fill`."""
    code = code_of(dtype.newbyteorder("="), "affine_sample", "input")
    entries = np.ascontiguousarray(theta, np.float64)
    return host.affine_window(code, input_shape, entries, size, options, _start_and_size(window))


def run(plan: WindowPlan, source: ArrayLike) -> Array:
    """Return the planned window, given `input[:, :, *plan.source]`."""
    return host.run_window(plan, np.ascontiguousarray(source))
