"""A window of an operator's output, from only the window of the input that it needs.

The bits are those of the NumPy function on the whole input in C order. A window is a slice of each
spatial axis. Plans cannot be pickled, but are cheap to make again.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from voxlane._arrays import Array, host
from voxlane._core import WindowPlan


def _whole_and_window(
    input_dtype: np.dtype[Any], input_shape: Sequence[int], window: Sequence[slice]
) -> dict[str, object]:
    return {
        "input_dtype": input_dtype.newbyteorder("="),
        "input_shape": input_shape,
        "window_start": [part.start for part in window],
        "window_size": [part.stop - part.start for part in window],
    }


def plan_interpolate(
    input_dtype: np.dtype[Any],
    input_shape: Sequence[int],
    window: Sequence[slice],
    **options: object,
) -> WindowPlan:
    """`options` are those of `interpolate`."""
    return host.resize_window(**_whole_and_window(input_dtype, input_shape, window), **options)


def plan_interpolate_argmax(
    input_dtype: np.dtype[Any],
    input_shape: Sequence[int],
    window: Sequence[slice],
    **options: object,
) -> WindowPlan:
    """`options` are those of `interpolate_argmax`. The result keeps an axis of one channel."""
    return host.argmax_window(**_whole_and_window(input_dtype, input_shape, window), **options)


def plan_affine_sample(
    input_dtype: np.dtype[Any],
    input_shape: Sequence[int],
    window: Sequence[slice],
    theta: ArrayLike,
    **options: object,
) -> WindowPlan:
    """`options` are those of `affine_sample`, from `size` on."""
    place = _whole_and_window(input_dtype, input_shape, window)
    return host.affine_window(np.ascontiguousarray(theta, np.float64), **place, **options)


def run(plan: WindowPlan, source: ArrayLike) -> Array:
    """Return the planned window, given `input[:, :, *plan.source]`."""
    return host.run_window(plan, np.ascontiguousarray(source))
