"""Copies of strided views, and their gradient."""

from __future__ import annotations

from typing import TYPE_CHECKING

from voxlane._arrays import Array, host

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike


def as_strided_copy(
    input: ArrayLike,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Copy a strided view of an array's memory into a new array.

    Parameters
    ----------
    input : array_like
        The array to read. The view must stay within the memory that it spans.
    size : sequence of int
        The view's shape.
    stride : sequence of int
        The view's step along each axis, in elements, not bytes. It may be zero or negative.
    storage_offset : int, optional
        Where the view starts, in elements from the input's first element. The default is 0.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The copy, of shape `size` and of the input's type.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.as_strided_copy(np.arange(4), size=(2, 3), stride=(1, 1))
    array([[0, 1, 2],
           [1, 2, 3]])
    """
    return host.as_strided_copy(
        input, size=size, stride=stride, storage_offset=storage_offset, out=out
    )


def as_strided_copy_backward(
    grad_output: ArrayLike,
    input_shape: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `as_strided_copy` with respect to a contiguous input.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the copy.
    input_shape : sequence of int
        The shape of the forward call's input.
    size, stride, storage_offset
        The arguments of the forward call.
    out : ndarray, optional
        A contiguous array to write the result into.

    Returns
    -------
    ndarray
        The gradient, of shape `input_shape`. Each element is the sum over the places where the
        view shows it.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.as_strided_copy_backward(np.ones((2, 3)), (4,), size=(2, 3), stride=(1, 1))
    array([1., 2., 2., 1.])
    """
    return host.as_strided_copy_backward(
        grad_output,
        input_shape=input_shape,
        size=size,
        stride=stride,
        storage_offset=storage_offset,
        out=out,
    )
