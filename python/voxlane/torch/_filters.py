"""The filters. Each is linear but for its fill, and is the gradient of its backward operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxlane._core import Error
from voxlane.torch._operator import Operator, Options, Tensors, as_list
from voxlane.torch._tensors import empty, host, suggests_channels_last
from voxlane.torch._torchscript import unscriptable
from voxlane.torch._validation import validate


def _result_shape(input: Tensor, options: Options, growth: int) -> list[int]:
    """Only a spline's margins change it. `growth` is -1 for the backward operator."""
    added = 2 * growth * (options.get("margin", 0) - options.get("crop", 0))
    rank = input.dim() - 2
    axes = [axis % rank for axis in options.get("axes") or range(rank)]
    return [size + added * (axis - 2 in axes) for axis, size in enumerate(input.shape)]


def _joined(boundary: str | Sequence[str]) -> str:
    """The schemas have one string for all axes' boundaries, as a trace cannot record a list."""
    return ",".join([f"{name}" for name in as_list(boundary)])


def _for_host(options: Options) -> Options:
    """Undo what the schemas make of a list of boundaries, and of None for the axes."""
    options = dict(options)
    if len(names := str(options["boundary"]).split(",")) > 1:
        options["boundary"] = names
    if not options.get("axes"):
        options.pop("axes", None)
    return options


def _register(name: str, parameters: str) -> Callable[..., Tensor]:
    """Register a filter and its backward operator, and return the filter's `call`."""
    operators: dict[int, type[Operator]] = {}

    def register(method: str, tensor: str, growth: int) -> None:
        class Filter(Operator):
            schema = (
                f"{method}(Tensor {tensor}, {parameters}, float fill, ScalarType? dtype) -> Tensor"
            )
            per_item = True

            @staticmethod
            def kernel(input: Tensor, **options: Any) -> Any:
                return getattr(host, method)(input, **_for_host(options))

            @staticmethod
            def fake(input: Tensor, **options: Any) -> Tensor:
                strides = validate(method, input, **_for_host(options))
                shape, dtype = (
                    _result_shape(input, options, growth),
                    options["dtype"] or input.dtype,
                )
                if strides is None:
                    return empty(input, shape, suggests_channels_last(input), dtype)
                order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
                return torch.empty_permuted(shape, order, dtype=dtype, device=input.device)

            @classmethod
            def save(cls, ctx: Any, inputs: Tensors, _output: Any, /) -> None:
                ctx.input_dtype = inputs[0].dtype

            @staticmethod
            def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
                options = {**ctx.options, "fill": 0.0, "dtype": ctx.input_dtype}
                return (operators[-growth].call(grad, **options),)

            @classmethod
            def tangents(
                cls, _inputs: Tensors, options: Options, _results: Tensors, tangents: Any, /
            ) -> Any:
                return cls.call(tangents[0], **{**options, "fill": 0.0})

        operators[growth] = Filter

    register(name, "input", 1)
    register(f"{name}_backward", "grad", -1)
    return operators[1].call


_spline_filter = _register(
    "spline_filter", "int order, str boundary, int[] axes, int margin, int crop"
)
_gaussian_filter = _register(
    "gaussian_filter", "float[] sigma, int[] order, int[] radius, float truncate, str boundary"
)
_box_filter = _register("box_filter", "int[] size, int[] origin, str boundary")


@unscriptable
def spline_filter(
    input: Tensor,
    order: int = 3,
    *,
    boundary: str = "mirror_centre",
    axes: Sequence[int] | None = None,
    margin: int = 0,
    crop: int = 0,
    fill: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Compute the coefficients of a tensor's B-spline, to be sampled with `prefilter=False`.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    order, boundary, axes, margin, crop, fill
        As in `voxlane.spline_filter`.
    dtype : torch.dtype, optional
        The result's type. The default is the input's, or for integers PyTorch's default type.

    Returns
    -------
    Tensor
        The coefficients, differentiable with respect to `input`.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.spline_filter(torch.tensor([[[0.0, 6.0, 0.0]]])).round()
    tensor([[[-6., 12., -6.]]])
    """
    if axes is not None and not as_list(axes):
        raise Error("spline_filter: axes is empty, expected at least one axis, or None for all")
    if dtype is None and isinstance(input, Tensor) and not input.is_floating_point():
        dtype = torch.get_default_dtype()
    return _spline_filter(
        input,
        order=order,
        boundary=boundary,
        axes=as_list(axes),
        margin=margin,
        crop=crop,
        fill=fill,
        dtype=dtype,
    )


@unscriptable
def gaussian_filter(
    input: Tensor,
    sigma: float | Sequence[float],
    *,
    order: int | Sequence[int] = 0,
    radius: int | Sequence[int] | None = None,
    truncate: float = 4.0,
    boundary: str | Sequence[str] = "mirror_edge",
    fill: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Smooth or differentiate the spatial axes of a tensor with a Gaussian.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    sigma, order, radius, truncate, boundary, fill
        As in `voxlane.gaussian_filter`.
    dtype : torch.dtype, optional
        The result's type. The default is the input's.

    Returns
    -------
    Tensor
        The filtered data, differentiable with respect to `input`.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.gaussian_filter(torch.tensor([[[0.0, 0.0, 100.0, 0.0, 0.0]]]), 0.5).round()
    tensor([[[ 0., 11., 79., 11.,  0.]]])
    """
    if getattr(sigma, "requires_grad", False):
        raise Error("gaussian_filter: sigma requires a gradient, expected a constant")
    return _gaussian_filter(
        input,
        sigma=as_list(sigma),
        order=as_list(order),
        radius=as_list(radius),
        truncate=truncate,
        boundary=_joined(boundary),
        fill=fill,
        dtype=dtype,
    )


@unscriptable
def box_filter(
    input: Tensor,
    size: int | Sequence[int],
    *,
    origin: int | Sequence[int] = 0,
    boundary: str | Sequence[str] = "mirror_edge",
    fill: float = 0.0,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Take the mean over a box around each element, in a time that does not depend on its size.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    size, origin, boundary, fill
        As in `voxlane.box_filter`.
    dtype : torch.dtype, optional
        The result's type. The default is the input's.

    Returns
    -------
    Tensor
        The means, differentiable with respect to `input`.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.box_filter(torch.tensor([[[0.0, 0.0, 6.0, 0.0]]]), 3)
    tensor([[[0., 2., 2., 2.]]])
    """
    return _box_filter(
        input,
        size=as_list(size),
        origin=as_list(origin),
        boundary=_joined(boundary),
        fill=fill,
        dtype=dtype,
    )
