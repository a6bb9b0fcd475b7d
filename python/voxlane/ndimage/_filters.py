"""SciPy's Gaussian, box and spline filters."""

from __future__ import annotations

import numbers
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from voxlane._arrays import host
from voxlane.ndimage._arguments import axes_of, axis_of, boundary_of, order_of, output_for, per_axis
from voxlane.ndimage._passes import Filter, run_passes

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from voxlane._arrays import Array
    from voxlane.ndimage._arguments import Output
    from voxlane.ndimage._passes import Pass

#: A window reads whole elements, so a mode and its "grid-" twin are the same here.
_WINDOW_BOUNDARIES = {
    "constant": "fill",
    "grid-constant": "fill",
    "nearest": "clamp",
    "mirror": "mirror_centre",
    "reflect": "mirror_edge",
    "grid-mirror": "mirror_edge",
    "wrap": "wrap",
    "grid-wrap": "wrap",
}
#: The prefilter solves for three boundaries, and the other modes borrow one.
_PREFILTER_BOUNDARIES = _WINDOW_BOUNDARIES | {
    "constant": "mirror_centre",
    "grid-constant": "mirror_centre",
    "nearest": "mirror_edge",
    "wrap": "mirror_centre",
}
#: A Gaussian no wider than this leaves its axis alone.
_NO_SIGMA = 1e-15


def _bind_gaussian(fill: float, sigma: Any, order: Any, radius: Any, boundary: Any) -> Any:
    return lambda data, out: host.gaussian_filter(
        data,
        sigma=sigma,
        order=order,
        radius=radius,
        truncate=0.0,
        boundary=boundary,
        fill=fill,
        rounding="toward_zero",
        out=out,
    )


def _bind_box(fill: float, size: Any, origin: Any, boundary: Any) -> Any:
    return lambda data, out: host.box_filter(
        data,
        size=size,
        origin=origin,
        boundary=boundary,
        fill=fill,
        rounding="toward_zero",
        out=out,
    )


def _bind_prefilter(_: float, orders: Any, boundaries: Any) -> Any:
    axes = tuple(axis for axis, order in enumerate(orders) if order)
    order, boundary = orders[axes[0]], boundaries[axes[0]]
    return lambda data, out: host.spline_filter(
        data,
        order=order,
        boundary=boundary,
        axes=axes,
        margin=0,
        crop=0,
        fill=0.0,
        rounding="toward_zero",
        out=out,
    )


_GAUSSIAN = Filter(_bind_gaussian, idle=(0, 0, 0, "clamp"), averages=True, in_place=False)
_DERIVATIVE = _GAUSSIAN._replace(averages=False)
_BOX = Filter(_bind_box, idle=(1, 0, "clamp"), averages=True, in_place=True)
_PREFILTER = Filter(_bind_prefilter, idle=(0, None), averages=False, in_place=True)


def _gaussian_pass(
    axis: int, sigma: float, order: int, mode: str, radius: int | None, truncate: float
) -> Pass:
    sigma = float(sigma)
    if radius is None:
        radius = int(truncate * sigma + 0.5)
    elif not isinstance(radius, numbers.Integral):
        raise ValueError(f"radius is {radius!r}, expected an integer")
    if radius < 0 or order < 0:
        raise ValueError(f"radius is {radius} and order is {order}, expected neither below 0")
    if sigma == 0:
        raise ZeroDivisionError("sigma is 0, expected a positive number")
    return axis, abs(sigma), operator.index(order), radius, boundary_of(mode, _WINDOW_BOUNDARIES)


def _box_pass(axis: int, size: int, origin: int, mode: str) -> Pass:
    size, origin = operator.index(size), operator.index(origin)
    if size < 1:
        raise RuntimeError(f"size is {size}, expected at least 1")
    if not 0 <= size // 2 + origin < size:
        raise ValueError(f"origin is {origin}, expected {-(size // 2)} to {(size - 1) // 2}")
    return axis, size, origin, boundary_of(mode, _WINDOW_BOUNDARIES)


def gaussian_filter(
    input: ArrayLike,
    sigma: float | ArrayLike,
    order: int | Sequence[int] = 0,
    output: Output = None,
    mode: str | Sequence[str] = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | Sequence[int | None] | None = None,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Smooth or differentiate an array, as `scipy.ndimage.gaussian_filter` does.

    Parameters
    ----------
    input : array_like
        The data, real or complex, with any number of axes.
    sigma : float or sequence of float
        The standard deviation in elements, for all of `axes` or for each. 0 leaves an axis alone.
    order : int or sequence of int
        Which derivative to take.
    output : ndarray or dtype, optional
        An array to write into, which may be the input, or the result's type. The default is the
        input's type. Integers are truncated after each axis.
    mode : str or sequence of str
        What lies outside: "reflect", "mirror", "nearest", "wrap" or "constant". "grid-mirror",
        "grid-wrap" and "grid-constant" are other names for the first and the last two.
    cval : scalar
        The value outside under "constant".
    truncate : float
        How many standard deviations the filter reaches to each side.
    radius : int or sequence of int, optional
        How many elements it reaches to each side, in place of `truncate`.
    axes : int or sequence of int, optional
        The axes to filter. The default is all.

    Returns
    -------
    ndarray
        The filtered data, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.gaussian_filter([0.0, 0.0, 1.0, 0.0, 0.0], 1).round(2)
    array([0.06, 0.24, 0.4 , 0.24, 0.06])
    """
    input = np.asarray(input)
    axes = axes_of(axes, input.ndim)
    count = len(axes)
    settings = zip(
        axes,
        per_axis("sigma", sigma, count),
        per_axis("order", order, count),
        per_axis("mode", mode, count),
        per_axis("radius", radius, count),
        strict=True,
    )
    passes = tuple(
        _gaussian_pass(axis, sigma, order, mode, radius, truncate)
        for axis, sigma, order, mode, radius in settings
        if sigma > _NO_SIGMA
    )
    filter = _DERIVATIVE if any(order for _, _, order, _, _ in passes) else _GAUSSIAN
    return run_passes(filter, passes, input, output_for(output, input, input.shape), cval)


def gaussian_filter1d(
    input: ArrayLike,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """Smooth or differentiate one axis, as `scipy.ndimage.gaussian_filter1d` does.

    Parameters
    ----------
    input, sigma, order, output, mode, cval, truncate, radius
        As in `gaussian_filter`, with one value each.
    axis : int
        The axis to filter.

    Returns
    -------
    ndarray
        The filtered data, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.gaussian_filter1d([0.0, 0.0, 1.0, 1.0], 1, order=1).round(2)
    array([0.11, 0.36, 0.36, 0.11])
    """
    input = np.asarray(input)
    passes = (_gaussian_pass(axis_of(axis, input.ndim), sigma, order, mode, radius, truncate),)
    filter = _DERIVATIVE if order else _GAUSSIAN
    return run_passes(filter, passes, input, output_for(output, input, input.shape), cval)


def uniform_filter(
    input: ArrayLike,
    size: int | Sequence[int] = 3,
    output: Output = None,
    mode: str | Sequence[str] = "reflect",
    cval: complex = 0.0,
    origin: int | Sequence[int] = 0,
    *,
    axes: int | Sequence[int] | None = None,
) -> Array:
    """Average an array over a box around each element, as `scipy.ndimage.uniform_filter` does.

    Parameters
    ----------
    input, output, mode, cval, axes
        As in `gaussian_filter`.
    size : int or sequence of int
        The box's width, for all of `axes` or for each. An even box reaches further back than ahead.
    origin : int or sequence of int
        How many elements the box is moved towards lower indices.

    Returns
    -------
    ndarray
        The averages, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.uniform_filter([0.0, 0.0, 3.0, 0.0, 0.0])
    array([0., 1., 1., 1., 0.])
    """
    input = np.asarray(input)
    axes = axes_of(axes, input.ndim)
    count = len(axes)
    settings = zip(
        axes,
        per_axis("size", size, count),
        per_axis("origin", origin, count),
        per_axis("mode", mode, count),
        strict=True,
    )
    passes = tuple(
        _box_pass(axis, int(size), origin, mode)
        for axis, size, origin, mode in settings
        if size > 1
    )
    return run_passes(_BOX, passes, input, output_for(output, input, input.shape), cval)


def uniform_filter1d(
    input: ArrayLike,
    size: int,
    axis: int = -1,
    output: Output = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """Take a moving average along one axis, as `scipy.ndimage.uniform_filter1d` does.

    Parameters
    ----------
    input, size, output, mode, cval, origin
        As in `uniform_filter`, with one value each.
    axis : int
        The axis to filter.

    Returns
    -------
    ndarray
        The averages, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.uniform_filter1d([2.0, 4.0, 8.0], 2)
    array([2., 3., 6.])
    """
    input = np.asarray(input)
    passes = (_box_pass(axis_of(axis, input.ndim), size, origin, mode),)
    return run_passes(_BOX, passes, input, output_for(output, input, input.shape), cval)


def spline_filter(
    input: ArrayLike, order: int = 3, output: Output = np.float64, mode: str = "mirror"
) -> Array:
    """Find the B-spline that passes through an array, as `scipy.ndimage.spline_filter` does.

    Pass the result with `prefilter=False` to sample one array many times.

    Parameters
    ----------
    input : array_like
        The data, real or complex, with any number of axes.
    order : int
        The spline's degree, from 2 to 5.
    output : ndarray or dtype
        An array to write into, which may be the input, or the result's type.
    mode : str
        The mode that the coefficients will be sampled with.

    Returns
    -------
    ndarray
        The spline's coefficients, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> coefficients = vn.spline_filter([1.0, 4.0, 1.0])
    >>> coefficients.round(6)
    array([-2.,  7., -2.])
    >>> vn.map_coordinates(coefficients, [[1.0]], prefilter=False).round(6)
    array([4.])
    """
    input = np.asarray(input)
    order, boundary = order_of(order, lowest=2), boundary_of(mode, _PREFILTER_BOUNDARIES)
    passes = tuple((axis, order, boundary) for axis in range(input.ndim))
    return run_passes(_PREFILTER, passes, input, output_for(output, input, input.shape), 0)


def spline_filter1d(
    input: ArrayLike,
    order: int = 3,
    axis: int = -1,
    output: Output = np.float64,
    mode: str = "mirror",
) -> Array:
    """Find a B-spline's coefficients along one axis, as `scipy.ndimage.spline_filter1d` does.

    Parameters
    ----------
    input, output, mode
        As in `spline_filter`.
    order : int
        The spline's degree, from 0 to 5. With 0 or 1, the coefficients are the data.
    axis : int
        The axis to filter.

    Returns
    -------
    ndarray
        The coefficients, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.spline_filter1d([[1.0, 4.0, 1.0]]).round(6)
    array([[-2.,  7., -2.]])
    """
    input, order = np.asarray(input), order_of(order)
    passes: tuple[Pass, ...] = ()
    if order > 1:
        passes = ((axis_of(axis, input.ndim), order, boundary_of(mode, _PREFILTER_BOUNDARIES)),)
    return run_passes(_PREFILTER, passes, input, output_for(output, input, input.shape), 0)
