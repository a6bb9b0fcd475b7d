"""The operators on NumPy arrays. Plans validate; this only names the arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from voxlane._arrays import Array, as_array, code_of, host
from voxlane._core import Error

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    Sizes = int | Sequence[int]
    Paddings = int | Sequence[int | tuple[int, int]]
    OptionalPair = tuple[Array | None, Array | None]


def _pair(subject: str, out: object) -> tuple[object, object]:
    if out is None:
        return None, None
    if not isinstance(out, tuple | list) or len(out) != 2:
        raise Error(f"{subject}: out is a {type(out).__name__}, expected a pair of arrays or None")
    return out[0], out[1]


def grid_sample(
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    indexing: str = "xy",
    fill: float = 0.0,
    out: Array | None = None,
) -> Array:
    """Sample `input` (N, C, *spatial) at the points of `grid` (N, *points, rank).

    `mode` is nearest, linear or cubic. `padding_mode` is zeros, border, reflection, wrap or
    constant, which takes `fill`. `coords` is normalized (-1 to 1), pixel (element indices) or
    displacement (elements from each output's own index). `indexing="ij"` orders the grid's last
    axis as the input's axes instead of x first.
    """
    options = (mode, padding_mode, align_corners, fill, coords, indexing, None)
    return host.grid_sample(input, grid, options, out)


def grid_sample_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    grid: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    indexing: str = "xy",
    fill: float = 0.0,
    input_grad: bool = True,
    grid_grad: bool = True,
    out: OptionalPair | None = None,
) -> OptionalPair:
    """Return the gradients of `input` and `grid`. One that is not asked for is None, and free."""
    options = (mode, padding_mode, align_corners, fill, coords, indexing, None)
    outs = _pair("grid_sample_backward", out)
    return host.grid_sample_backward(
        grad_output, input, grid, options, (input_grad, grid_grad), outs
    )


def affine_sample(
    input: ArrayLike,
    theta: ArrayLike,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    fill: float = 0.0,
    out: Array | None = None,
) -> Array:
    """Sample `input` on the grid that PyTorch's `affine_grid(theta, size)` would build.

    `theta` is (N, rank, rank + 1). `size` is the output's spatial shape, or its whole shape.
    """
    return host.affine_sample(input, theta, size, (mode, padding_mode, align_corners, fill), out)


def affine_sample_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    theta: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    fill: float = 0.0,
    input_grad: bool = True,
    theta_grad: bool = True,
    out: OptionalPair | None = None,
) -> OptionalPair:
    """Return the gradients of `input` and `theta`. One that is not asked for is None, and free."""
    options = (mode, padding_mode, align_corners, fill)
    outs = _pair("affine_sample_backward", out)
    return host.affine_sample_backward(
        grad_output, input, theta, options, (input_grad, theta_grad), outs
    )


def interpolate(
    input: ArrayLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """Resize the spatial axes of `input` (N, C, *spatial) to `size`, or by `scale_factor`.

    `mode` is nearest, nearest-exact, linear, cubic, area, inter-area or lanczos.
    """
    options = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    return host.interpolate(input, options, out)


def interpolate_backward(
    grad_output: ArrayLike,
    input_shape: Sequence[int],
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """Return the gradient of an input of `input_shape`.

    With neither `size` nor `scale_factor`, the size is that of `grad_output`.
    """
    if size is None and scale_factor is None:
        grad_output = as_array(grad_output, "interpolate_backward", "grad_output")
        size = grad_output.shape[2:] or 1
    options = (size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    return host.interpolate_backward(grad_output, input_shape, options, out)


@overload
def max_pool(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Paddings = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    return_indices: Literal[False] = ...,
    *,
    out: Array | None = ...,
) -> Array: ...
@overload
def max_pool(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = ...,
    padding: Paddings = ...,
    dilation: Sizes = ...,
    ceil_mode: bool = ...,
    *,
    return_indices: Literal[True],
    index_dtype: DTypeLike = ...,
    out: OptionalPair | None = ...,
) -> tuple[Array, Array]: ...
def max_pool(
    input: ArrayLike,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Paddings = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    index_dtype: DTypeLike = np.int64,
    out: Array | OptionalPair | None = None,
) -> Array | tuple[Array, Array]:
    """Return each window's maximum and, if asked, its flat index in the (n, c) plane.

    `input` is (N, C, *spatial), or (C, *spatial) if `kernel_size` has one value per spatial axis.
    `padding` takes a pair (before, after) for an axis whose ends differ.
    """
    options = (kernel_size, stride, padding, dilation, ceil_mode, _rank_of(kernel_size))
    if not return_indices:
        return host.max_pool(input, options, None, (out, None))[0]
    try:
        code = code_of(np.dtype(index_dtype), "max_pool", "index_dtype")
    except TypeError:
        raise Error(f"max_pool: index_dtype is {index_dtype!r}, expected int32 or int64") from None
    return host.max_pool(input, options, code, _pair("max_pool", out))


def _rank_of(kernel_size: object) -> int | None:
    return len(kernel_size) if isinstance(kernel_size, tuple | list) else None


def max_pool_backward(
    grad_output: ArrayLike,
    indices: ArrayLike,
    input_shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Paddings = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    out: Array | None = None,
) -> Array:
    """Return the gradient of an input of `input_shape`, given the `indices` of its maxima."""
    options = (kernel_size, stride, padding, dilation, ceil_mode, _rank_of(kernel_size))
    return host.max_pool_backward(grad_output, indices, input_shape, options, out)


def as_strided_copy(
    input: ArrayLike,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Copy a strided view of the memory that `input` spans.

    `stride` and `storage_offset` count elements, the offset from the input's first.
    """
    return host.as_strided_copy(input, (size, stride, storage_offset), out)


def as_strided_copy_backward(
    grad_output: ArrayLike,
    input_shape: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Return the gradient of a contiguous input of `input_shape`."""
    return host.as_strided_copy_backward(
        grad_output, input_shape, (size, stride, storage_offset), out
    )
