"""Resizing and affine sampling of Dask arrays, for volumes that are larger than memory.

Each chunk of a result is computed from only the part of the input that it needs. The result is
bit for bit what the NumPy function gives on the whole input in C order. A spline's prefilter sees
only that part and a margin, so its result is the same to within rounding.
"""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

from __future__ import annotations

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import dask.array as da
import numpy as np

import voxlane
from voxlane import _windows
from voxlane._arrays import as_array
from voxlane._theta import as_planned
from voxlane.dask._chunks import map_chunks
from voxlane.dask._layout import Box, items_of, shape_of

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from voxlane._arrays import Array
    from voxlane._core import WindowPlan

__all__ = ["affine_sample", "interpolate", "interpolate_argmax"]


def interpolate(
    input: da.Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    prefilter: bool = True,
    dtype: DTypeLike | None = None,
    chunks: Any = None,
) -> da.Array:
    """Resize the spatial axes of a Dask array, lazily.

    Parameters
    ----------
    input : dask.array.Array
        The data, of shape (N, C, *spatial). Its chunk sizes must be known.
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, prefilter, dtype
        As in `voxlane.interpolate`.
    chunks : optional
        The output's chunks, in any form that Dask takes. By default voxlane chooses them from the
        input's.

    Returns
    -------
    dask.array.Array
        The resized data, not yet computed.

    Examples
    --------
    >>> import dask.array as da, voxlane.dask as vd
    >>> row = da.arange(8.0, chunks=4)[None, None]
    >>> vd.interpolate(row, scale_factor=0.5, mode="linear").compute()
    array([[[0.5, 2.5, 4.5, 6.5]]])
    """
    array = _as_dask(input, "interpolate")
    options: dict[str, Any] = {
        "size": size,
        "scale_factor": scale_factor,
        "mode": mode,
        "align_corners": align_corners,
        "recompute_scale_factor": recompute_scale_factor,
        "antialias": antialias,
        "prefilter": prefilter,
        "dtype": dtype,
    }
    empty = _empty_result(lambda x: voxlane.interpolate(x, **options), array, axis=0)
    planner = _Resize(array.dtype, array.shape, deepcopy(options))  # The caller's lists may change.
    shape = (array.shape[0], *empty.shape[1:])
    return map_chunks("interpolate", planner, array, shape, empty.dtype, chunks)


def interpolate_argmax(
    input: da.Array,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    dtype: DTypeLike | None = None,
    chunks: Any = None,
) -> da.Array:
    """Resize a Dask array of scores, and find the best class at each place, lazily.

    Parameters
    ----------
    input : dask.array.Array
        The scores, of shape (N, classes, *spatial). Its chunk sizes must be known.
    size, scale_factor, mode, align_corners, recompute_scale_factor, dtype
        As in `voxlane.interpolate_argmax`.
    chunks : optional
        What the result is rechunked to, in any form that Dask takes.

    Returns
    -------
    dask.array.Array
        The classes, of shape (N, *size), not yet computed.

    Examples
    --------
    >>> import dask.array as da, voxlane.dask as vd
    >>> vd.interpolate_argmax(da.eye(3, chunks=2)[None], 6).compute()
    array([[0, 0, 1, 1, 2, 2]])
    """
    array = _as_dask(input, "interpolate_argmax")
    options: dict[str, Any] = {
        "size": size,
        "scale_factor": scale_factor,
        "mode": mode,
        "align_corners": align_corners,
        "recompute_scale_factor": recompute_scale_factor,
        "dtype": dtype,
    }
    empty = _empty_result(lambda x: voxlane.interpolate_argmax(x, **options), array, axis=0)
    planner = _ResizeArgmax(array.dtype, array.shape, deepcopy(options))
    shape = (array.shape[0], 1, *empty.shape[1:])
    one_channel = map_chunks("interpolate_argmax", planner, array, shape, empty.dtype, None)
    classes: da.Array = one_channel[:, 0]
    return classes if chunks is None else classes.rechunk(chunks)


def affine_sample(
    input: da.Array,
    theta: ArrayLike,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    indexing: str = "xy",
    fill: float = 0.0,
    prefilter: bool = True,
    dtype: DTypeLike | None = None,
    chunks: Any = None,
) -> da.Array:
    """Apply an affine transform to a Dask array, lazily.

    Parameters
    ----------
    input : dask.array.Array
        The data, of shape (N, C, *spatial). Its chunk sizes must be known.
    theta : array_like
        The matrices, as in `voxlane.affine_sample`. They decide which chunks are read, so a lazy
        `theta` is computed at once.
    size, mode, padding_mode, align_corners, coords, indexing, fill, prefilter, dtype
        As in `voxlane.affine_sample`.
    chunks : optional
        The output's chunks, in any form that Dask takes. By default voxlane chooses them from the
        input's.

    Returns
    -------
    dask.array.Array
        The transformed data, not yet computed.

    Examples
    --------
    >>> import dask.array as da, voxlane.dask as vd
    >>> row = da.arange(4.0, chunks=2)[None, None]
    >>> vd.affine_sample(row, [[[-1.0, 0.0]]], (4,)).compute()
    array([[[3., 2., 1., 0.]]])
    """
    array = _as_dask(input, "affine_sample")
    if isinstance(theta, da.Array):
        theta = theta.compute()  # Converting it would drop a mask.
    given = np.array(as_array(theta, "affine_sample", "theta"))
    matrices = as_planned("affine_sample", given, array.shape)
    options: dict[str, Any] = {
        "mode": mode,
        "padding_mode": padding_mode,
        "align_corners": align_corners,
        "coords": coords,
        "indexing": indexing,
        "fill": fill,
        "prefilter": prefilter,
        "dtype": dtype,
    }
    empty = _empty_result(
        lambda x: voxlane.affine_sample(x, matrices, size, **options), array, axis=1
    )
    shape = (len(empty), array.shape[1], *empty.shape[2:])
    planner = _AffineSample(array.dtype, array.shape, matrices, {"size": shape[2:], **options})
    return map_chunks("affine_sample", planner, array, shape, empty.dtype, chunks)


def _as_dask(input: da.Array, subject: str) -> da.Array:
    array: da.Array = da.asanyarray(input)  # Masks are kept, for the tasks to refuse.
    if any(math.isnan(size) for size in array.shape):
        raise voxlane.Error(
            f"{subject}: input has shape {array.shape}, expected known sizes; "
            "call its compute_chunk_sizes()"
        )
    return array


def _empty_result(operator: Callable[[Array], Array], array: da.Array, axis: int) -> Array:
    """Return the result once an axis is emptied, which checks the arguments for free."""
    shape = [0 if index == axis and array.ndim > 2 else n for index, n in enumerate(array.shape)]
    try:
        return operator(np.broadcast_to(np.zeros((), array.dtype), shape))
    except voxlane.Error as error:
        raise voxlane.Error(str(error).replace(str(tuple(shape)), str(array.shape))) from None


def _planes(input_shape: Sequence[int], box: Box) -> tuple[int, ...]:
    return (*shape_of((items_of(input_shape[0], box), box[1])), *input_shape[2:])


@dataclass(frozen=True)
class _Resize:
    dtype: np.dtype[Any]
    input_shape: tuple[int, ...]
    options: dict[str, Any]
    reads_all_channels: ClassVar[bool] = False

    def __call__(self, box: Box) -> WindowPlan:
        planes = _planes(self.input_shape, box)
        return _windows.plan_interpolate(self.dtype, planes, box[2:], **self.options)


@dataclass(frozen=True)
class _ResizeArgmax(_Resize):
    reads_all_channels: ClassVar[bool] = True

    def __call__(self, box: Box) -> WindowPlan:
        planes = (_planes(self.input_shape, box)[0], *self.input_shape[1:])
        return _windows.plan_interpolate_argmax(self.dtype, planes, box[2:], **self.options)


@dataclass(frozen=True)
class _AffineSample:
    dtype: np.dtype[Any]
    input_shape: tuple[int, ...]
    theta: Array
    options: dict[str, Any]
    reads_all_channels: ClassVar[bool] = False

    def __call__(self, box: Box) -> WindowPlan:
        planes, theta = _planes(self.input_shape, box), self.theta[items_of(len(self.theta), box)]
        return _windows.plan_affine_sample(self.dtype, planes, box[2:], theta, **self.options)
