"""The filters on NumPy arrays. Plans validate; this only names the arguments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from voxlane._arrays import Array, host

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

#: How far a spline's sampler, like SciPy's, extends each axis to prefilter it, by boundary.
SPLINE_MARGINS = {"fill": 12, "clamp": 12}


def spline_filter(
    input: ArrayLike,
    order: int = 3,
    *,
    boundary: str = "mirror_centre",
    axes: Sequence[int] | None = None,
    margin: int = 0,
    crop: int = 0,
    fill: float = 0.0,
    rounding: str = "half_even",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the coefficients of the B-spline that passes through an array's elements.

    The spline modes do this in each call. To sample one array many times, do it once and pass
    `prefilter=False`.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes and of any real type.
    order : int
        The spline's degree, from 0 to 5. Below 2, the coefficients are the data.
    boundary : str
        The boundary under which the spline will be sampled, as in `mapped_sample`. Without a
        `margin`, "fill" is taken as "mirror_centre" and "clamp" as "mirror_edge", as in SciPy.
    axes : sequence of int, optional
        The spatial axes to filter, counted from 0, or from -1 at the last. The default is all.
    margin : int
        How many elements to add at both ends of those axes first, as `boundary` says. The spline
        modes add 12 under "fill" and "clamp".
    crop : int
        How many elements of each margin, from its outer end, to leave out of the result.
    fill : float
        The value in the margin under "fill".
    rounding : str
        For a result of integers: "half_even", "half_away" or "toward_zero". It always saturates.
    dtype : dtype, optional
        The result's type. The default is that of `out`, or else the input's if that is a float
        type, float32 for narrow integers, and float64 for those of 32 bits or more.
    out : ndarray, optional
        An array to write the result into. It may be the input.

    Returns
    -------
    ndarray
        The coefficients. Each filtered axis has grown by 2 * (margin - crop).

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> coefficients = voxlane.spline_filter(np.array([[[0.0, 6.0, 0.0]]]))
    >>> coefficients.round(9)
    array([[[-6., 12., -6.]]])
    >>> voxlane.mapped_sample(
    ...     coefficients, [[[0.5]]], mode="spline3", boundary="mirror_centre", prefilter=False
    ... ).round(9)
    array([[[3.]]])
    """
    return host.spline_filter(
        input,
        order=order,
        boundary=boundary,
        axes=axes,
        margin=margin,
        crop=crop,
        fill=fill,
        rounding=rounding,
        dtype=dtype,
        out=out,
    )


def spline_filter_backward(
    grad_output: ArrayLike,
    order: int = 3,
    *,
    boundary: str = "mirror_centre",
    axes: Sequence[int] | None = None,
    margin: int = 0,
    crop: int = 0,
    fill: float = 0.0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `spline_filter` with respect to its input.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the result.
    order, boundary, axes, margin, crop, fill
        The arguments of the forward call.
    dtype : dtype, optional
        The gradient's type. The default is that of `out`, or else that of `grad_output`.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The gradient, of the input's shape.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.spline_filter_backward(np.array([[[1.0, 0.0]]])).round(9)
    array([[[ 2., -1.]]])
    """
    return host.spline_filter_backward(
        grad_output,
        order=order,
        boundary=boundary,
        axes=axes,
        margin=margin,
        crop=crop,
        fill=fill,
        dtype=dtype,
        out=out,
    )


def gaussian_filter(
    input: ArrayLike,
    sigma: float | Sequence[float],
    *,
    order: int | Sequence[int] = 0,
    radius: int | Sequence[int] | None = None,
    truncate: float = 4.0,
    boundary: str | Sequence[str] = "mirror_edge",
    fill: float = 0.0,
    rounding: str = "half_even",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Smooth or differentiate the spatial axes with a Gaussian, as SciPy's `gaussian_filter` does.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes and of any real type.
    sigma : float or sequence of float
        The standard deviation in elements, for all spatial axes or for each. 0 skips an axis.
    order : int or sequence of int
        Which derivative of the Gaussian to convolve with.
    radius : int or sequence of int, optional
        How many elements the filter reaches to each side. The default is `truncate * sigma`.
    truncate : float
        The radius in standard deviations, if `radius` is not given.
    boundary : str or sequence of str
        What lies outside the input: "fill", "clamp", "mirror_centre", "mirror_edge" or "wrap".
    fill : float
        The value outside the input under "fill".
    rounding : str
        For a result of integers: "half_even", "half_away" or "toward_zero". It always saturates.
    dtype : dtype, optional
        The result's type. The default is that of `out`, or else the input's.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The filtered data, of the input's shape.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.gaussian_filter(np.array([[[0.0, 0.0, 1.0, 0.0, 0.0]]]), 0.5).round(2)
    array([[[0.  , 0.11, 0.79, 0.11, 0.  ]]])
    """
    return host.gaussian_filter(
        input,
        sigma=sigma,
        order=order,
        radius=radius,
        truncate=truncate,
        boundary=boundary,
        fill=fill,
        rounding=rounding,
        dtype=dtype,
        out=out,
    )


def gaussian_filter_backward(
    grad_output: ArrayLike,
    sigma: float | Sequence[float],
    *,
    order: int | Sequence[int] = 0,
    radius: int | Sequence[int] | None = None,
    truncate: float = 4.0,
    boundary: str | Sequence[str] = "mirror_edge",
    fill: float = 0.0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `gaussian_filter` with respect to its input.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the result.
    sigma, order, radius, truncate, boundary, fill
        The arguments of the forward call.
    dtype : dtype, optional
        The gradient's type. The default is that of `out`, or else that of `grad_output`.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The gradient, of the input's shape.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.gaussian_filter_backward(np.ones((1, 1, 3)), 0.5, boundary="fill").round(2)
    array([[[0.89, 1.  , 0.89]]])
    """
    return host.gaussian_filter_backward(
        grad_output,
        sigma=sigma,
        order=order,
        radius=radius,
        truncate=truncate,
        boundary=boundary,
        fill=fill,
        dtype=dtype,
        out=out,
    )


def box_filter(
    input: ArrayLike,
    size: int | Sequence[int],
    *,
    origin: int | Sequence[int] = 0,
    boundary: str | Sequence[str] = "mirror_edge",
    fill: float = 0.0,
    rounding: str = "half_even",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Take the mean over a box around each element, as SciPy's `uniform_filter` does.

    The time does not depend on the size of the box.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes and of any real type.
    size : int or sequence of int
        The width of the box, for all spatial axes or for each. 1 skips an axis.
    origin : int or sequence of int
        Shifts the box, which for element i starts at `i - size // 2 - origin` and must hold i.
    boundary : str or sequence of str
        What lies outside the input: "fill", "clamp", "mirror_centre", "mirror_edge" or "wrap".
    fill : float
        The value outside the input under "fill".
    rounding : str
        For a result of integers: "half_even", "half_away" or "toward_zero". It always saturates.
    dtype : dtype, optional
        The result's type. The default is that of `out`, or else the input's.
    out : ndarray, optional
        An array to write the result into. It may be the input.

    Returns
    -------
    ndarray
        The means, of the input's shape.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.box_filter(np.array([[[0, 0, 6, 0]]], np.int16), 3, dtype=np.float32)
    array([[[0., 2., 2., 2.]]], dtype=float32)
    """
    return host.box_filter(
        input,
        size=size,
        origin=origin,
        boundary=boundary,
        fill=fill,
        rounding=rounding,
        dtype=dtype,
        out=out,
    )


def box_filter_backward(
    grad_output: ArrayLike,
    size: int | Sequence[int],
    *,
    origin: int | Sequence[int] = 0,
    boundary: str | Sequence[str] = "mirror_edge",
    fill: float = 0.0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `box_filter` with respect to its input.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the result.
    size, origin, boundary, fill
        The arguments of the forward call.
    dtype : dtype, optional
        The gradient's type. The default is that of `out`, or else that of `grad_output`.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The gradient, of the input's shape.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.box_filter_backward(np.array([[[3.0, 0.0, 0.0]]]), 3)
    array([[[2., 1., 0.]]])
    """
    return host.box_filter_backward(
        grad_output, size=size, origin=origin, boundary=boundary, fill=fill, dtype=dtype, out=out
    )


def sampler_coefficients(
    input: Array, order: int, boundary: str, fill: Any, crops: bool = True, **result: Any
) -> Array:
    """Return what a spline's sampler would compute first. Unless it `crops`, the margins stay."""
    margin = SPLINE_MARGINS.get(boundary, 0)
    return spline_filter(
        input, order, boundary=boundary, margin=margin, crop=margin * crops, fill=fill, **result
    )
