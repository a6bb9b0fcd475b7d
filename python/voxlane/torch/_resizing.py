"""Resizing. It is linear, so forward and backward are each other's gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxlane.torch._internals import autocasting
from voxlane.torch._operator import (
    Operator,
    Options,
    Tensors,
    as_list,
    autocast_to_float,
    detached,
    without,
)
from voxlane.torch._tensors import empty, host, suggests_channels_last
from voxlane.torch._torchscript import unscriptable
from voxlane.torch._validation import validate

_OPTIONS = (
    "SymInt[] size, float[] scale_factor, str mode, bool? align_corners,"
    " bool? recompute_scale_factor, bool antialias, bool prefilter=True"
)


def _keeps_channels_last(tensor: Tensor, mode: str) -> bool:
    pools = all(name == "area" for name in mode.split(","))
    return tensor.dim() != (5 if pools else 3) and suggests_channels_last(tensor)


def is_channels_last(tensor: Tensor) -> bool:
    """Which elements PyTorch's nearest picks depends on this, so derivatives must share it."""
    return tensor.dim() > 3 and tensor.movedim(1, -1).is_contiguous()


def _laid_out(tensor: Tensor, channels_last: bool) -> Tensor:
    return (
        tensor.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else tensor.contiguous()
    )


def _joined(mode: str | Sequence[str]) -> str:
    """Return a mode for each axis as the one string that a schema has room for."""
    return mode if isinstance(mode, str) else ",".join(map(str, as_list(mode) or [mode]))


def _autocast(input: Tensor, modes: set[str]) -> Tensor:
    """Return the input as autocast hands it to PyTorch's operator for these modes."""
    if not modes <= {"area", "inter-area", "lanczos"}:
        return autocast_to_float(input, "cuda")
    pools_a_volume = modes == {"area"} and getattr(input, "ndim", None) == 5
    return autocast_to_float(input, "cpu") if pools_a_volume else input


def spatial_shape(input: Tensor, size: Sequence[int], scale: Sequence[float]) -> list[int]:
    """Return the result's, for sizes that may be symbolic."""
    return [
        size[axis % len(size)] if size else torch.sym_int(n * scale[axis % len(scale)])
        for axis, n in enumerate(input.shape[2:])
    ]


class _Interpolate(Operator):
    schema = f"interpolate(Tensor input, {_OPTIONS}, ScalarType? dtype=None) -> Tensor"
    per_item = True
    kernel = host.interpolate

    @staticmethod
    def fake(input: Tensor, **options: Any) -> Tensor:
        validate("interpolate", input, **options)
        spatial = spatial_shape(input, options["size"], options["scale_factor"])
        channels_last = _keeps_channels_last(input, options["mode"])
        return empty(input, (*input.shape[:2], *spatial), channels_last, options["dtype"])

    @classmethod
    def save(cls, ctx: Any, inputs: Tensors, _output: Any, /) -> None:
        ctx.channels_last, ctx.input_dtype = is_channels_last(inputs[0]), inputs[0].dtype

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        options = {**ctx.options, "input_shape": ctx.input_shape, "dtype": ctx.input_dtype}
        return (_InterpolateBackward.call(grad, channels_last=ctx.channels_last, **options),)

    @classmethod
    def tangents(
        cls, inputs: Tensors, options: Options, _results: Tensors, tangents: Any, /
    ) -> Any:
        return cls.call(_laid_out(tangents[0], is_channels_last(inputs[0])), **options)


class _InterpolateBackward(Operator):
    schema = (
        "interpolate_backward(Tensor grad, SymInt[] input_shape, bool channels_last,"
        f" {_OPTIONS}, ScalarType? dtype=None) -> Tensor"
    )
    kernel = host.interpolate_backward

    @staticmethod
    def fake(
        grad: Tensor, input_shape: Sequence[int], channels_last: bool, **options: Any
    ) -> Tensor:
        return empty(grad, input_shape, channels_last, options["dtype"])

    @classmethod
    def save(cls, ctx: Any, inputs: Tensors, _output: Any, /) -> None:
        ctx.grad_dtype = inputs[0].dtype

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        options = without(ctx.options, "input_shape", "channels_last") | {"dtype": ctx.grad_dtype}
        return (_Interpolate.call(_laid_out(grad, ctx.options["channels_last"]), **options),)


class _InterpolateArgmax(Operator):
    schema = (
        "interpolate_argmax(Tensor input, SymInt[] size, float[] scale_factor, str mode,"
        " bool? align_corners, bool? recompute_scale_factor, ScalarType dtype) -> Tensor"
    )
    per_item = True
    kernel = host.interpolate_argmax

    @staticmethod
    def fake(input: Tensor, **options: Any) -> Tensor:
        validate("interpolate_argmax", input, **options)
        spatial = spatial_shape(input, options["size"], options["scale_factor"])
        return input.new_empty((input.shape[0], *spatial), dtype=options["dtype"])


@unscriptable
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    *,
    prefilter: bool = True,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Resize the spatial axes of a tensor, as `torch.nn.functional.interpolate` does.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    size, scale_factor, mode, align_corners, recompute_scale_factor, antialias, prefilter, dtype
        As in `voxlane.interpolate`. Every mode, and `antialias`, works in 1D, 2D and 3D.

    Returns
    -------
    Tensor
        The resized data, differentiable with respect to `input` unless a mode is "label".

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.interpolate(torch.tensor([[[0.0, 4.0]]]), size=4, mode="linear")
    tensor([[[0., 1., 3., 4.]]])
    """
    mode = _joined(mode)
    if "label" in mode:
        input = detached(input)
    elif autocasting():
        input = _autocast(input, set(mode.split(",")))
    output: Tensor = _Interpolate.call(
        input,
        size=as_list(size),
        scale_factor=as_list(scale_factor),
        mode=mode,
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        antialias=antialias,
        prefilter=prefilter,
        dtype=dtype,
    )
    return output


@unscriptable
def interpolate_argmax(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str | Sequence[str] = "linear",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    dtype: torch.dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Compute `interpolate(input, size, mode="linear").argmax(1)` without the resized scores.

    Parameters
    ----------
    input : Tensor
        The scores, of shape (N, classes, *spatial), with 1, 2 or 3 spatial axes.
    size, scale_factor, mode, align_corners, recompute_scale_factor, dtype, out
        As in `voxlane.interpolate_argmax`.

    Returns
    -------
    Tensor
        The classes, of shape (N, *size).

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.interpolate_argmax(torch.tensor([[[4.0, 0.0], [2.5, 2.5], [0.0, 4.0]]]), 5)
    tensor([[0, 0, 1, 2, 2]])
    """
    output: Tensor = _InterpolateArgmax.call_into(
        out,
        detached(input),
        size=as_list(size),
        scale_factor=as_list(scale_factor),
        mode=_joined(mode),
        align_corners=align_corners,
        recompute_scale_factor=recompute_scale_factor,
        dtype=dtype or getattr(out, "dtype", torch.int64),
    )
    return output
