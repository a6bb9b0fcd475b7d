"""Resampling along each axis on its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from voxlane._arrays import Array, as_array, host

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    Sizes = int | Sequence[int]


def axis_sample(
    input: ArrayLike,
    size: Sizes,
    step: float | Sequence[float] = 1.0,
    start: float | Sequence[float] = 0.0,
    *,
    before: float | Sequence[float] = 0.0,
    mode: str = "linear",
    boundary: str = "fill",
    fill: float = 0.0,
    prefilter: bool = True,
    rounding: str = "half_even",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Zoom and shift an array: sample each axis at evenly spaced points.

    On each spatial axis, output i shows the input at `(i + before) * step + start`, counted in
    elements. `mapped_sample` can do the same, but this is faster, as it takes one axis at a time.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes and of any real type.
    size : int or sequence of int
        The number of points, for all spatial axes or for each.
    step, start, before : float or sequence of float
        Where the points lie, for all spatial axes or for each.
    mode, boundary, fill, prefilter, rounding, dtype
        As in `mapped_sample`, but for the mode "label".
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The samples, of shape (N, C, *size).

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.axis_sample(np.array([[[10.0, 20.0, 30.0]]]), 4, 0.5, 1, boundary="clamp")
    array([[[20., 25., 30., 30.]]])
    """
    return host.axis_sample(
        input,
        size=size,
        step=step,
        start=start,
        before=before,
        mode=mode,
        boundary=boundary,
        fill=fill,
        prefilter=prefilter,
        rounding=rounding,
        dtype=dtype,
        out=out,
    )


def interpolate(
    input: ArrayLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    prefilter: bool = True,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Resize the spatial axes of an array.

    Parameters
    ----------
    input : array_like
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes. An array with only three
        axes is a batch of 1D signals, so pass a volume as `volume[None, None]`.
    size : int or sequence of int, optional
        The output's size, for all spatial axes or for each. Give this or `scale_factor`.
    scale_factor : float or sequence of float, optional
        The factor to multiply the sizes by. The products are rounded down.
    mode : str or sequence of str
        "nearest", "nearest-exact", "linear", "cubic", "lanczos", "area", "inter-area", "spline2" to
        "spline5", or "label", for all spatial axes or for each. PyTorch's "bilinear", "trilinear"
        and "bicubic" work too. "label" is for label maps, and "nearest" shifts the image. "cubic"
        is Keys' kernel, and SciPy's `order=3` is "spline3".
    align_corners : bool, optional
        For "linear", "cubic", "label" and the splines. If true, the centres of the outer elements
        of input and output coincide. By default their outer edges do.
    recompute_scale_factor : bool, optional
        If true, the step between outputs comes from the two sizes, not from `scale_factor`.
    antialias : bool
        Whether to widen the filter on axes that shrink. For "linear", "cubic" and "lanczos".
    prefilter, dtype
        As in `grid_sample`.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The resized data.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.interpolate(np.array([[[0.0, 4.0]]]), size=4, mode="linear")
    array([[[0., 1., 3., 4.]]])
    """
    return host.interpolate(
        input,
        size=size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
        prefilter=prefilter,
        dtype=dtype,
        out=out,
    )


def interpolate_argmax(
    input: ArrayLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:
    """Resize a network's scores, and find the best class at each place.

    The result is that of `interpolate(input, size, mode="linear").argmax(1)` in every element, but
    the resized scores are never stored.

    Parameters
    ----------
    input : array_like
        The scores, of shape (N, classes, *spatial): floats, or integers of 8 or 16 bits.
    size, scale_factor, align_corners, recompute_scale_factor
        As in `interpolate`.
    mode : str or sequence of str
        "linear", "nearest" or "nearest-exact", for all spatial axes or for each.
    dtype : dtype, optional
        An integer type that holds the classes' numbers. By default int64, or that of `out`.
    out : ndarray, optional
        An array to write the result into, such as a view inside a larger volume.

    Returns
    -------
    ndarray
        The classes, of shape (N, *size). A NaN beats any number, and a tie goes to the lower class.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> scores = np.array([[[4.0, 0.0], [2.5, 2.5], [0.0, 4.0]]])
    >>> voxlane.interpolate_argmax(scores, 5, dtype=np.uint8)
    array([[0, 0, 1, 2, 2]], dtype=uint8)
    """
    return host.interpolate_argmax(
        input,
        size=size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        dtype=dtype,
        out=out,
    )


def interpolate_backward(
    grad_output: ArrayLike,
    input_shape: Sequence[int],
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    prefilter: bool = True,
    out: Array | None = None,
) -> Array:
    """Compute the gradient of `interpolate` with respect to its input.

    Parameters
    ----------
    grad_output : array_like
        The gradient with respect to the result.
    input_shape : sequence of int
        The whole shape of the forward call's input.
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, prefilter
        The arguments of the forward call. With neither `size` nor `scale_factor`, the size is that
        of `grad_output`.
    out : ndarray, optional
        An array to write the result into.

    Returns
    -------
    ndarray
        The gradient, of shape `input_shape`.

    Examples
    --------
    >>> import numpy as np, voxlane
    >>> voxlane.interpolate_backward(np.ones((1, 1, 4)), (1, 1, 2), mode="linear")
    array([[[2., 2.]]])
    """
    if size is None and scale_factor is None:
        grad_output = as_array(grad_output, "interpolate_backward", "grad_output")
        size = grad_output.shape[2:] or 1
    return host.interpolate_backward(
        grad_output,
        input_shape=input_shape,
        size=size,
        scale_factor=scale_factor,
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
        prefilter=prefilter,
        out=out,
    )
