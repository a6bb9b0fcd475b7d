"""Reads SciPy's arguments. A bad one raises the type of exception that SciPy raises for it."""

from __future__ import annotations

import operator
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from numpy.typing import DTypeLike

    from voxlane._arrays import Array

    Output = Array | DTypeLike | None

_Value = TypeVar("_Value")

#: NumPy's characters for the real types that SciPy takes: all but float16 and longdouble.
REAL_TYPES = "?bBhHiIlLqQfd"
_COMPLEX_TYPES = "FD"
_PACKAGE = f"{Path(__file__).parents[1]}/"


def warn(message: str) -> None:
    """Warn at the line that called voxlane, directly or through a route."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def per_axis(name: str, value: Any, count: int) -> list[Any]:
    """Return a value for each of `count` axes, given that or one for all."""
    if isinstance(value, (int, float, str)) or not np.iterable(value):
        return [value] * count
    values = list(value)
    if len(values) != count:
        raise RuntimeError(
            f"{name} has {len(values)} values, expected one for each of {count} axes"
        )
    return values


def axis_of(axis: int, rank: int) -> int:
    """Return an axis as counted from the first."""
    axis = operator.index(axis)
    if not -rank <= axis < rank:
        raise getattr(np, "exceptions", np).AxisError(axis, rank)  # NumPy 1.25 moved it.
    return axis % rank


def axes_of(axes: Any, rank: int) -> Sequence[int]:
    """Return the axes that a filter is asked for, in the order given."""
    if axes is None:
        return range(rank)
    if np.isscalar(axes):
        axes = [axes]
    if not np.iterable(axes):
        raise ValueError(f"axes is {axes!r}, expected an integer, a sequence of them or None")
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ValueError(f"axes are {found}, expected them to be unique")
    return found


def order_of(order: int, lowest: int = 0) -> int:
    """Return a spline's order."""
    if not lowest <= order <= 5:
        raise RuntimeError(f"order is {order}, expected {lowest} to 5")
    return operator.index(order)


def boundary_of(mode: str, boundaries: Mapping[str, _Value]) -> _Value:
    """Return what one of SciPy's modes stands for."""
    if isinstance(mode, str) and mode in boundaries:
        return boundaries[mode]
    raise RuntimeError(f"mode is {mode!r}, expected one of {', '.join(boundaries)}")


def output_for(output: Output, input: Array, shape: tuple[int, ...]) -> Array:
    """Return the caller's array, or a new one of the type asked for."""
    if output is None:
        return np.empty(shape, input.dtype.char)
    if isinstance(output, (type, np.dtype, str)):
        dtype = np.dtype(output)
        if input.dtype.kind == "c" and dtype.kind != "c" and not isinstance(output, str):
            warn(f"promoting specified output dtype to complex, since the input is {input.dtype}")
            dtype = np.promote_types(dtype, np.complex64)
        return np.empty(shape, dtype)
    array = np.asarray(output)
    if array.shape != shape:
        raise RuntimeError(f"output has the shape {array.shape}, expected {shape}")
    if not array.flags.writeable:
        raise ValueError("output is read-only, expected an array to write into")
    return array


def check_types(input: Array, output: Array) -> None:
    """Raise unless both arrays are real, or both complex, in types that SciPy takes."""
    given, wanted = input.dtype.char, output.dtype.char
    if given in REAL_TYPES and wanted in REAL_TYPES:
        return
    if given not in _COMPLEX_TYPES or wanted not in _COMPLEX_TYPES:
        raise RuntimeError(
            f"input is {input.dtype} and output is {output.dtype}, expected both to be complex64 or"
            " complex128, or both to be bool, integers, float32 or float64"
        )
