"""SciPy's five ways to say where to sample."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from voxlane.ndimage._arguments import REAL_TYPES, output_for, per_axis, warn
from voxlane.ndimage._layout import MAX_RANK
from voxlane.ndimage._sampler import Sampler

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from voxlane._arrays import Array
    from voxlane.ndimage._arguments import Output


def _with_axes(input: ArrayLike) -> Array:
    array = np.asarray(input)
    if not array.ndim:
        raise RuntimeError("input has no axes, expected at least one")
    return array


def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Read an array at arbitrary points, as `scipy.ndimage.map_coordinates` does.

    Parameters
    ----------
    input : array_like
        The data, real or complex, with 1, 2 or 3 axes.
    coordinates : array_like
        The points, as indices of the input. `coordinates[k]` holds their positions on axis k.
    output : ndarray or dtype, optional
        An array to write into, which may be the input, or the result's type. The default is the
        input's type. Integers are rounded half away from zero, and saturate.
    order : int
        The degree of the B-spline, from 0 to 5. 0 takes the nearest element, and 1 is linear.
    mode : str
        What lies outside: "constant", "grid-constant", "nearest", "mirror", "reflect" (also spelt
        "grid-mirror"), "wrap" or "grid-wrap".
    cval : scalar
        The value outside under "constant" and "grid-constant".
    prefilter : bool
        False says that the input holds the spline's coefficients, as `spline_filter` gives them.

    Returns
    -------
    ndarray
        The samples, of the shape of `coordinates[0]`.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.map_coordinates([[0.0, 1.0], [2.0, 3.0]], [[0.5, 1.0], [0.5, 0.25]], order=1)
    array([1.5 , 2.25])
    """
    sampler = Sampler(order, mode, cval, prefilter)
    input, points = _with_axes(input), np.asarray(coordinates)
    if points.dtype.char not in REAL_TYPES:
        error = TypeError if points.dtype.kind == "c" else RuntimeError
        raise error(f"coordinates are {points.dtype}, expected integers, float32 or float64")
    if points.ndim < 2 or len(points) != input.ndim:
        raise RuntimeError(
            f"coordinates have the shape {points.shape}, expected {input.ndim} and further axes"
        )
    result = output_for(output, input, points.shape[1:])
    if np.may_share_memory(points, result):
        points = points.copy()
    if result.ndim <= MAX_RANK:
        return sampler.at(input, result, points)
    flat = result.reshape(-1)
    sampler.at(input, flat, points.reshape(input.ndim, flat.size))
    if not np.may_share_memory(flat, result):
        result[...] = flat.reshape(result.shape)
    return result


def affine_transform(
    input: ArrayLike,
    matrix: ArrayLike,
    offset: float | ArrayLike = 0.0,
    output_shape: Sequence[int] | None = None,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Apply an affine transform, as `scipy.ndimage.affine_transform` does.

    The output's element `index` shows the input at `matrix @ index + offset`.

    Parameters
    ----------
    input : array_like
        The data. The transform may move up to three of its axes, and must leave the others alone.
    matrix : array_like
        A row for each axis of the input and a column for each of the output, or only the diagonal.
        A further column takes the place of `offset`, and may come with the row (0, ..., 0, 1).
    offset : float or sequence of float
        Where the output's first element lies in the input.
    output_shape : tuple of int, optional
        The default is the shape of `output` if that is an array, and else the input's.
    output, order, mode, cval, prefilter
        As in `map_coordinates`.

    Returns
    -------
    ndarray
        The transformed data.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.affine_transform([[1, 2], [3, 4]], [[0, 1], [1, 0]])
    array([[1, 3],
           [2, 4]])
    """
    sampler = Sampler(order, mode, cval, prefilter)
    input, matrix = _with_axes(input), np.asarray(matrix, float)
    if output_shape is None:
        output_shape = output.shape if isinstance(output, np.ndarray) else input.shape
    if not len(output_shape):
        raise RuntimeError("output_shape has no axes, expected at least one")
    result = output_for(output, input, tuple(output_shape))

    rank, rows = input.ndim, matrix.tolist()
    if matrix.shape in ((rank, rank + 1), (rank + 1, rank + 1)):
        if rows[rank:] not in ([], [[0] * rank + [1]]):
            raise ValueError(f"matrix has the last row {rows[-1]}, expected zeros and then a one")
        matrix, offset = matrix[:rank, :rank], matrix[:rank, rank]
        rows = matrix.tolist()
    starts = per_axis("offset", offset, rank)
    try:
        starts = [float(start) for start in starts]
    except TypeError:
        raise RuntimeError(f"offset is {offset!r}, expected a number for each axis") from None

    if matrix.shape == (rank, result.ndim):
        return sampler.affine(input, result, rows, starts)
    if matrix.shape != (rank,) or result.ndim != rank:
        raise RuntimeError(
            f"matrix has the shape {matrix.shape}, expected one that takes {result.ndim} axes of"
            f" the output to {rank} of the input"
        )
    # SciPy divides the offset by the step, which decides ties and makes a step of 0 give NaN.
    before = [starts[i] / rows[i] if rows[i] else math.nan for i in range(rank)]
    return sampler.along_axes(input, result, rows, [0.0] * rank, before)


def shift(
    input: ArrayLike,
    shift: float | ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Move an array's contents, as `scipy.ndimage.shift` does.

    Parameters
    ----------
    input : array_like
        The data, with any number of axes.
    shift : float or sequence of float
        How many elements to move towards higher indices, on all axes or on each. Up to three may be
        other than 0.
    output, order, mode, cval, prefilter
        As in `map_coordinates`.

    Returns
    -------
    ndarray
        The moved data, of the input's shape.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.shift([2.0, 4.0, 6.0], 0.5, order=1)
    array([0., 3., 5.])
    """
    sampler = Sampler(order, mode, cval, prefilter)
    input = _with_axes(input)
    rank, result = input.ndim, output_for(output, input, input.shape)
    starts = [-float(distance) for distance in per_axis("shift", shift, rank)]
    return sampler.along_axes(input, result, [1.0] * rank, starts, [0.0] * rank)


def zoom(
    input: ArrayLike,
    zoom: float | ArrayLike,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
    *,
    grid_mode: bool = False,
) -> Array:
    """Resize an array, as `scipy.ndimage.zoom` does.

    Parameters
    ----------
    input : array_like
        The data, with any number of axes.
    zoom : float or sequence of float
        The factor for all axes or for each. The products are rounded to the nearest size. Up to
        three sizes may change.
    output, order, mode, cval, prefilter
        As in `map_coordinates`.
    grid_mode : bool
        If true, the outer edges of input and output coincide. By default the centres of their outer
        elements do.

    Returns
    -------
    ndarray
        The resized data.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.zoom([0.0, 4.0], 2.5, order=1)
    array([0., 1., 2., 3., 4.])
    """
    sampler = Sampler(order, mode, cval, prefilter)
    input = _with_axes(input)
    factors = per_axis("zoom", zoom, input.ndim)
    shape = tuple([round(n * factor) for n, factor in zip(input.shape, factors, strict=True)])
    result = output_for(output, input, shape)
    if prefilter and factors.count(1) == input.ndim:
        result[...] = input
        return result

    rank, sizes = input.ndim, zip(input.shape, shape, strict=True)
    if not grid_mode:
        steps = [(n - 1) / (m - 1) if m > 1 else 1.0 for n, m in sizes]
        return sampler.along_axes(input, result, steps, [0.0] * rank, [0.0] * rank)
    steps = [n / max(m, 1) for n, m in sizes]
    sampler.along_axes(input, result, steps, [-0.5] * rank, [0.5] * rank)
    # It comes last, or a call that falls back would warn twice. Programs filter it by its start.
    if mode in ("constant", "wrap"):
        warn(f"It is recommended to use mode 'grid-{mode}' with grid_mode, and not '{mode}'")
    return result


def rotate(
    input: ArrayLike,
    angle: float,
    axes: Sequence[int] = (1, 0),
    reshape: bool = True,
    output: Output = None,
    order: int = 3,
    mode: str = "constant",
    cval: complex = 0.0,
    prefilter: bool = True,
) -> Array:
    """Turn an array about its centre, as `scipy.ndimage.rotate` does.

    Parameters
    ----------
    input : array_like
        The data, with two axes or more.
    angle : float
        In degrees. It turns an image counter-clockwise, if its first row is shown on top.
    axes : pair of int
        The plane to turn in. Their order does not matter.
    reshape : bool
        Whether the output grows to hold the whole input.
    output, order, mode, cval, prefilter
        As in `map_coordinates`.

    Returns
    -------
    ndarray
        The turned data.

    Examples
    --------
    >>> import voxlane.ndimage as vn
    >>> vn.rotate([[1, 2, 3], [4, 5, 6]], 90)
    array([[3, 6],
           [2, 5],
           [1, 4]])
    """
    sampler = Sampler(order, mode, cval, prefilter)
    input, given = np.asarray(input), list(axes)
    rank = input.ndim
    plane = sorted({axis % rank for axis in given if axis in range(-rank, rank)})
    if len(given) != 2 or len(plane) != 2:
        raise ValueError(f"axes are {given}, expected two of the input's {rank}")

    cos, sin = _cos_and_sin(angle)
    shape = list(input.shape)
    rows, columns = shape[plane[0]], shape[plane[1]]
    if reshape:
        shape[plane[0]] = int(abs(cos) * rows + abs(sin) * columns + 0.5)
        shape[plane[1]] = int(abs(sin) * rows + abs(cos) * columns + 0.5)
    matrix = [[cos, sin], [-sin, cos]]
    # NumPy's product may fuse its operations. SciPy's ties depend on that, so ours must too.
    y, x = np.matmul(matrix, [(shape[axis] - 1) / 2 for axis in plane]).tolist()
    offset = [(rows - 1) / 2 - y, (columns - 1) / 2 - x]
    return sampler.mixing(input, output_for(output, input, tuple(shape)), plane, matrix, offset)


def _cos_and_sin(degrees: float) -> tuple[float, float]:
    """Both are exact at right angles, where the least error would drop a row over the edge."""
    quarters = math.floor(abs(degrees) / 90 + 0.5)
    rest = math.radians(abs(float(degrees)) - 90 * quarters)
    cos, sin = math.cos(rest), math.sin(rest)
    cos, sin = [(cos, sin), (-sin, cos), (-cos, -sin), (sin, -cos)][quarters % 4]
    return cos, -sin if degrees < 0 else sin
