"""Reading an input at the points of a grid, a matrix or a point map."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from voxlane._arrays import Array, as_array, host
from voxlane._core import Error
from voxlane._theta import as_planned

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    OptionalPair = tuple[Array | None, Array | None]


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
    prefilter: bool = True,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Read an array at arbitrary points, interpolating between its elements.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    grid : array_like
        The points, of shape (N, *points, rank). `rank` is the number of spatial axes. `points` has
        1 to 3 axes, so (N, P, 3) is a list of points in a volume; displacements need `rank` axes.
        It may have any float type. The batch size of either array may be 1.
    mode : str
        "nearest", "linear" (also spelt "bilinear" or "trilinear"), "cubic" (also "bicubic"),
        "spline2" to "spline5", or "label", which is for label maps. "cubic" is Keys' kernel, as in
        PyTorch. SciPy's `order=3` is "spline3".
    padding_mode : str
        What lies outside the input: "zeros", "border", "reflection", "wrap" or "constant".
    align_corners : bool, optional
        If true, the input ends at the centres of its outer elements. By default it ends at their
        outer edges. The ends are -1 and 1 in normalized coordinates, and "reflection" mirrors
        there.
    coords : str
        The grid's units. "normalized" runs from -1 to 1, "pixel" is element indices, and
        "displacement" is an offset in elements from each output's own index.
    indexing : str
        The order of a point's coordinates. With "xy", the first belongs to the input's last axis,
        as in PyTorch. With "ij", they are in the order of the input's axes.
    fill : float
        The value outside the input under "constant" padding, and at a NaN coordinate.
    prefilter : bool
        For a spline. False says that the input holds the spline's coefficients already, as
        `spline_filter` computes them.
    dtype : dtype, optional
        The result's type. The default is that of `out`, or else the input's.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The samples, of shape (N, C, *points).

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> row = np.array([[[10.0, 20.0, 30.0]]])
    >>> points = np.array([[[0.5], [2.0], [7.0]]])
    >>> voxlane.grid_sample(row, points, coords="pixel")
    array([[[15., 30.,  0.]]])
    """
    return host.grid_sample(
        input,
        grid,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        coords=coords,
        indexing=indexing,
        fill=fill,
        prefilter=prefilter,
        dtype=dtype,
        out=out,
    )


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
    prefilter: bool = True,
    input_grad: bool = True,
    grid_grad: bool = True,
    out: OptionalPair | None = None,
) -> OptionalPair:
    """Compute the gradients of `grid_sample` with respect to its input and its grid.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the result, of shape (N, C, *points).
    input, grid, mode, padding_mode, align_corners, coords, indexing, fill, prefilter
        The arguments of the forward call.
    input_grad, grid_grad : bool
        Whether to compute each gradient. One that is turned off costs nothing.
    out : tuple, optional
        A pair of arrays to write the gradients into. Either may be None.

    Returns
    -------
    grad_input : ndarray or None
        Of the input's shape, or None if `input_grad` is false.
    grad_grid : ndarray or None
        Of the grid's shape, or None if `grid_grad` is false.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> row, point = np.array([[[10.0, 20.0, 30.0]]]), np.array([[[0.25]]])
    >>> voxlane.grid_sample_backward(np.ones((1, 1, 1)), row, point, coords="pixel")
    (array([[[0.75, 0.25, 0.  ]]]), array([[[10.]]]))
    """
    return host.grid_sample_backward(
        grad_output,
        input,
        grid,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        coords=coords,
        indexing=indexing,
        fill=fill,
        prefilter=prefilter,
        input_grad=input_grad,
        grid_grad=grid_grad,
        out=out,
    )


def affine_sample(
    input: ArrayLike,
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
    out: Array | None = None,
) -> Array:
    """Apply an affine transform to an array.

    This samples on the grid that PyTorch's `affine_grid(theta, size)` describes, without building
    that grid.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    theta : array_like
        Matrices of shape (N, rank, rank + 1), which map a point of the output to the point of the
        input that it shows. They may be homogeneous, with a last row of 0, ..., 0, 1. One matrix
        needs no batch axis. Any float type will do, or in pixel coordinates an integer type.
    size : sequence of int
        The output's spatial shape, or its whole shape.
    coords, indexing : str
        The units and the order of both points' coordinates, as in `grid_sample`. The defaults are
        PyTorch's. With "pixel" and "ij", theta maps array indices to array indices, as SciPy's
        `affine_transform` does.
    mode, padding_mode, align_corners, fill, prefilter, dtype
        As in `grid_sample`.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The transformed data, of shape (N, C, *size).

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> image = np.array([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> flip_x = np.array([[[-1.0, 0, 0], [0, 1, 0]]])
    >>> voxlane.affine_sample(image, flip_x, (2, 2))[0, 0]
    array([[2., 1.],
           [4., 3.]])
    >>> one_row_down = np.array([[1.0, 0, -1], [0, 1, 0], [0, 0, 1]])
    >>> voxlane.affine_sample(image, one_row_down, (2, 2), coords="pixel", indexing="ij")[0, 0]
    array([[0., 0.],
           [1., 2.]])
    """
    subject = "affine_sample"
    input = as_array(input, subject, "input")
    return host.affine_sample(
        input,
        as_planned(subject, as_array(theta, subject, "theta"), input.shape),
        size=size,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        coords=coords,
        indexing=indexing,
        fill=fill,
        prefilter=prefilter,
        dtype=dtype,
        out=out,
    )


def affine_sample_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    theta: ArrayLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    indexing: str = "xy",
    fill: float = 0.0,
    prefilter: bool = True,
    input_grad: bool = True,
    theta_grad: bool = True,
    out: OptionalPair | None = None,
) -> OptionalPair:
    """Compute the gradients of `affine_sample` with respect to its input and its matrices.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the result. Its shape gives the forward call's `size`.
    input, theta, mode, padding_mode, align_corners, coords, indexing, fill, prefilter
        The arguments of the forward call.
    input_grad, theta_grad : bool
        Whether to compute each gradient. One that is turned off costs nothing.
    out : tuple, optional
        A pair of arrays to write the gradients into. Either may be None.

    Returns
    -------
    grad_input : ndarray or None
        Of the input's shape, or None if `input_grad` is false.
    grad_theta : ndarray or None
        Of theta's shape, or None if `theta_grad` is false. A homogeneous matrix's last row gets 0.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> row, zoom = np.array([[[0.0, 1.0, 2.0, 3.0]]]), np.array([[[0.5, 0.0]]])
    >>> voxlane.affine_sample_backward(np.ones((1, 1, 2)), row, zoom, input_grad=False)
    (None, array([[[0., 4.]]]))
    """
    subject = "affine_sample_backward"
    input, theta = as_array(input, subject, "input"), as_array(theta, subject, "theta")
    planned, whole = as_planned(subject, theta, input.shape), None
    out = (None, None) if out is None else out
    if planned is not theta and theta_grad and isinstance(out, tuple | list) and len(out) == 2:
        whole = np.empty(theta.shape, theta.dtype) if out[1] is None else out[1]
        if not isinstance(whole, np.ndarray) or whole.shape != theta.shape:
            raise Error(f"{subject}: out[1] is not an array of theta's shape {theta.shape}")
        rank = planned.shape[1]
        out = out[0], (whole[None] if whole.ndim == 2 else whole)[:, :rank]
    gradients = host.affine_sample_backward(
        grad_output,
        input,
        planned,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        coords=coords,
        indexing=indexing,
        fill=fill,
        prefilter=prefilter,
        input_grad=input_grad,
        theta_grad=theta_grad,
        out=out,
    )
    if whole is None:
        return gradients
    whole[..., rank:, :] = 0
    return gradients[0], whole


def mapped_sample(
    input: ArrayLike,
    field: ArrayLike | None = None,
    *,
    per_component: ArrayLike | None = None,
    per_index: ArrayLike | None = None,
    start: ArrayLike = 0.0,
    size: Sequence[int] | None = None,
    tolerance: ArrayLike = 0.0,
    mode: str = "linear",
    boundary: str = "fill",
    fill: float = 0.0,
    prefilter: bool = True,
    skip_zero_weights: bool = True,
    rounding: str = "half_even",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Sample an array at points that a matrix, a field or both give, found in float64.

    The output's element `index` shows the input at
    `per_component @ field[index] + per_index @ index + start`. All of it counts elements, and lists
    the axes in the arrays' own order.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes and of any real type.
    field : array_like, optional
        A vector for each output, in the shape (N, *points, components), with up to 3 components.
    per_component : array_like, optional
        A matrix with a row for each spatial axis and a column for each component. The default is
        the identity, so that the field holds positions.
    per_index : array_like, optional
        A matrix with a row for each spatial axis and a column for each axis of the points. The
        default is zero with a field, and the identity without. With both identities, the field
        holds displacements.
    start : float or sequence of float
        What is added to each position.
    size : sequence of int, optional
        The output's spatial shape, if there is no field. The default is the input's.
    tolerance : float or sequence of float
        A point that is this near to an element, or to the middle between two, counts as on it.
        Use it for a map that was itself rounded.
    mode : str
        As in `grid_sample`, except that "nearest" sends a tie to the higher index.
    boundary : str
        What lies outside the input: "fill", "clamp", "mirror_centre", "mirror_edge", "wrap",
        "fill_past_edge" (as in ITK), "fill_past_centre" (SciPy's "constant") or "wrap_centre"
        (SciPy's "wrap").
    fill : float
        The value outside the input where the boundary has one, and at a point that is not finite,
        except that "clamp" clamps an infinity.
    prefilter : bool
        For a spline. False says that the input holds the spline's coefficients already, as
        `spline_filter` computes them.
    skip_zero_weights : bool
        Whether a point on an element reads it alone. If false, a NaN or an infinity beside it makes
        the result NaN, as in SciPy.
    rounding : str
        For a result of integers: "half_even", "half_away" or "toward_zero". It always saturates.
    dtype : dtype, optional
        The result's type. The default is that of `out`, or else the input's.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The samples, of shape (N, C, *points).

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> row = np.array([[[10.0, 20.0, 30.0]]])
    >>> voxlane.mapped_sample(row, per_index=[[-0.5]], start=2, size=(4,))
    array([[[30., 25., 20., 15.]]])
    >>> millimetres = np.array([[[1.0], [1.0], [-4.0]]])  # Displacements, for a spacing of 2.
    >>> voxlane.mapped_sample(row, millimetres, per_component=[[0.5]], per_index=[[1]])
    array([[[15., 25., 10.]]])
    """
    if field is None:
        input = as_array(input, "mapped_sample", "input")
        try:
            field = np.empty((1, *(input.shape[2:] if size is None else size), 0))
        except (TypeError, ValueError):
            raise Error(f"mapped_sample: size is {size!r}, expected a sequence of sizes") from None
    elif size is not None:
        raise Error(f"mapped_sample: size is {size!r}, expected None since there is a field")
    return host.mapped_sample(
        input,
        field,
        per_component=per_component,
        per_index=per_index,
        start=start,
        tolerance=tolerance,
        mode=mode,
        boundary=boundary,
        fill=fill,
        prefilter=prefilter,
        skip_zero_weights=skip_zero_weights,
        rounding=rounding,
        dtype=dtype,
        out=out,
    )
