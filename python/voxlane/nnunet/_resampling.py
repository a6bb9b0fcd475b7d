"""nnU-Net's resampling of images, labels and probabilities. Arrays are (C, *spatial)."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import voxlane
from voxlane._arrays import Array
from voxlane._core import Error
from voxlane._routing import Delegation
from voxlane.nnunet._sources import expect_known

MODULE = "nnunetv2.preprocessing.resampling.default_resampling"
Shape = tuple[int, ...]
Resizer = Callable[[Array, Shape], Array]

_MODES = dict(enumerate(("nearest", "linear", "spline2", "spline3", "spline4", "spline5")))
#: A blend's errors grow with the values. Further out, float32 could miss 1e-5 of the range.
_MOST_RANGES_FROM_ZERO = 2


def resample(
    data: Array,
    new_shape: Iterable[int],
    is_seg: bool = False,
    axis: int | None = None,
    order: int = 3,
    do_separate_z: bool = False,
    order_z: int = 0,
    dtype_out: Any = None,
) -> Array | Delegation:
    """Stands in for `resample_data_or_seg`, which the functions that plans name all call."""
    shape = checked_shape(data, new_shape)
    if shape == data.shape[1:]:
        return Delegation()
    expect_known(sys.modules[MODULE], "resample_data_or_seg", "map_coordinates")
    if dtype_out is not None and dtype_out != data.dtype:
        raise Error("the result has another type than the data")
    if do_separate_z and axis not in range(len(shape)):
        raise Error(f"the thick axis is {axis}")
    thick = axis if do_separate_z else None
    resize = _label_resizer(order) if is_seg else _image_resizer(data, order, thick)
    if thick is not None and shape[thick] != data.shape[1 + thick]:
        if order_z != 0:
            raise Error(f"the order across slices is {order_z}")
        if shape[thick] < data.shape[1 + thick]:  # Slices that are dropped need no resizing.
            data = nearest(data, _with_slices_of(shape, data.shape[1:], thick))
    return resize_by_slices(resize, data, shape, thick)


def resize_by_slices(resize: Resizer, data: Array, shape: Shape, thick: int | None) -> Array:
    """Resize within the slices of the thick axis, if there is one, and then pick the nearest."""
    if thick is None or shape[thick] == data.shape[1 + thick]:
        return resize(data, shape)
    return nearest(resize(data, _with_slices_of(data.shape[1:], shape, thick)), shape)


def checked_shape(data: Array, new_shape: Iterable[int]) -> Shape:
    """Return the spatial shape to resample to, or raise if it or the data is not a volume."""
    shape = tuple(map(operator.index, new_shape))
    if type(data) not in (np.ndarray, np.memmap):
        raise Error(f"the data is a {type(data).__name__}")
    if data.ndim != 4 or len(shape) != 3 or min(data.size, *shape) < 1:
        raise Error("the data or the result is empty, or has not three spatial axes")
    return shape


def _with_slices_of(stack: Shape, planes: Shape, thick: int) -> Shape:
    """Return the shape that has as many slices as `stack`, each as large as those of `planes`."""
    return (*planes[:thick], stack[thick], *planes[thick + 1 :])


def zoom(data: Array, shape: Shape, mode: str, out: Array, first: int = 0) -> Array:
    """Fill `out` with the data at this shape, from index `first` of the first spatial axis on.

    The points are SciPy's, to the last bit, which decides the ties of the nearest element.
    """
    steps = [old / new for old, new in zip(data.shape[1:], shape, strict=True)]
    voxlane.axis_sample(
        data[None],
        out.shape[1:],
        steps,
        -0.5,
        before=(first + 0.5, 0.5, 0.5),
        mode=mode,
        boundary="clamp",
        out=out[None],
    )
    return out


def nearest(data: Array, shape: Shape) -> Array:
    """Resize with order 0."""
    return zoom(data, shape, "nearest", np.empty((len(data), *shape), data.dtype))


def _label_resizer(order: int) -> Resizer:
    if order not in (0, 1):
        raise Error(f"the order for labels is {order}")
    module, helpers = sys.modules[MODULE], sys.modules["batchgenerators.augmentations.utils"]
    expect_known(module, "resize_segmentation")
    expect_known(helpers, "resize", "unique_labels", "_resample_seg_by_argmax")
    expect_known(helpers, "_nearest_label_index", "_label_index_dtype")
    ties = inspect.signature(module.resize_segmentation).parameters["seg_tiebreak"].default
    if ties != "nearest":
        raise Error(f"seg_tiebreak is {ties!r}")
    return _resize_labels if order else nearest


def _resize_labels(labels: Array, shape: Shape) -> Array:
    result = np.empty((len(labels), *shape), labels.dtype)
    voxlane.interpolate(labels[None], shape, mode="label", out=result[None])
    return result


def _image_resizer(image: Array, order: int, thick: int | None) -> Resizer:
    expect_known(sys.modules[MODULE], "resize")
    if order not in _MODES:
        raise Error(f"the order is {order}")
    if image.dtype.kind != "f":  # nnU-Net truncates, so the last bit of its sums would decide.
        raise Error(f"the image's type is {image.dtype}")
    return partial(_resize_image, order=order, thick=thick)


def _resize_image(image: Array, shape: Shape, order: int, thick: int | None) -> Array:
    """Resize each channel, or each of its thick slices, and clip it to the range that it had."""
    result = np.empty((len(image), *shape), image.dtype)
    if order < 2 and image.dtype == np.float16:  # Rounded, a mean cannot leave the range.
        # The bits of +inf and -inf, which NaNs exceed. `np.isfinite` takes ten times as long.
        if image.view(np.int16).max() >= 0x7C00 or image.view(np.uint16).max() >= 0xFC00:
            raise Error("the image is not finite")
        return zoom(image, shape, _MODES[order], result)
    axes = tuple(1 + axis for axis in range(len(shape)) if axis != thick)
    for channel, target in zip(image[:, None], result[:, None], strict=True):
        lows, highs = channel.min(axes, keepdims=True), channel.max(axes, keepdims=True)
        low, high = float(lows.min()), float(highs.max())
        if not math.isfinite(high - low):
            raise Error("the image is not finite")
        far = max(-low, high) > _MOST_RANGES_FROM_ZERO * (high - low)
        wide = np.empty(target.shape) if order > 3 or (far and order > 0) else target
        np.clip(zoom(channel, shape, _MODES[order], wide), lows, highs, out=target)
    return result
