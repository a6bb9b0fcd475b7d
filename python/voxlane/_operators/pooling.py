"""Max-pooling and its gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from voxlane._arrays import Array, host

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    Sizes = int | Sequence[int]
    Paddings = int | Sequence[int | tuple[int, int]]
    OptionalPair = tuple[Array | None, Array | None]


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
    """Slide a window over the spatial axes, and take the maximum at each position.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial). It may be (C, *spatial) if `kernel_size` has one value
        for each spatial axis.
    kernel_size : int or sequence of int
        The window's size, for all spatial axes or for each.
    stride : int or sequence of int, optional
        The step between windows. The default is `kernel_size`.
    padding : int or sequence
        How far windows may reach beyond each end of an axis. Give a pair (before, after) for an
        axis whose ends differ, as in `[(0, 1), (0, 1)]`.
    dilation : int or sequence of int
        The step between the elements of a window.
    ceil_mode : bool
        Whether to round the output's size up, which keeps a last window that only partly fits.
    return_indices : bool
        Whether to return the position of each maximum too.
    index_dtype : dtype
        The type of the indices: int32 or int64.
    out : ndarray or tuple, optional
        An array to write the result into, or a pair of them with `return_indices`.

    Returns
    -------
    values : ndarray
        The maxima, of the input's type.
    indices : ndarray
        Only with `return_indices`. The index of each maximum in the flattened spatial axes.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.max_pool(np.array([[[1.0, 5.0, 7.0, 2.0]]]), 2, return_indices=True)
    (array([[[5., 7.]]]), array([[[1, 2]]]))
    """
    options = {
        "kernel_size": kernel_size,
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "ceil_mode": ceil_mode,
        "rank": _rank_of(kernel_size),
        "out": out,
    }
    if not return_indices:
        return host.max_pool(input, **options)
    return host.max_pool_with_indices(input, index_dtype=index_dtype, **options)


def _rank_of(kernel_size: object) -> int:
    return len(kernel_size) if isinstance(kernel_size, tuple | list) else 0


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
    """Compute the gradient of `max_pool` with respect to its input.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the maxima.
    indices : array_like
        The indices that the forward call returned.
    input_shape : sequence of int
        The whole shape of the forward call's input.
    kernel_size, stride, padding, dilation, ceil_mode
        The arguments of the forward call.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The gradient, of shape `input_shape`.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> row = np.array([[[1.0, 5.0, 7.0, 2.0]]])
    >>> values, indices = voxlane.max_pool(row, 2, return_indices=True)
    >>> voxlane.max_pool_backward(np.ones_like(values), indices, row.shape, 2)
    array([[[0., 1., 1., 0.]]])
    """
    return host.max_pool_backward(
        grad_output,
        indices,
        input_shape=input_shape,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        rank=_rank_of(kernel_size),
        out=out,
    )
