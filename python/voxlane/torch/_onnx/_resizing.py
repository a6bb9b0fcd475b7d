"""Resize, as ONNX's node. PyTorch's own translation changes the answers of several options."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from voxlane.torch._onnx._common import BLENDS, as_tensor, narrowed, node, refuse, widened
from voxlane.torch._resizing import is_channels_last, spatial_shape

_NEAREST = {
    "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    "nearest-exact": {
        "coordinate_transformation_mode": "half_pixel",
        "nearest_mode": "round_prefer_ceil",
    },
}
#: In float32, dividing by these picks the same elements as multiplying by their inverses.
_SAFE_SCALES = (1 / 8, 1 / 4, 1 / 2, 1, 2, 3, 4, 5, 6, 7, 8)
#: The nearest modes have a second rule for images whose height and width sum to no more than this.
_SMALL_IMAGE = 128


@dataclass(frozen=True)
class _Axis:
    mode: str
    inputs: int
    outputs: int
    #: The same as a tensor. A graph would multiply a dynamic size by a scale in float32.
    count: Tensor
    #: If it, and not the sizes, gives the step between outputs.
    scale: float | None

    def suits_resize(self) -> bool:
        """Whether no output's element hangs on how its position is rounded."""
        if self.mode not in _NEAREST:
            return True
        if self.scale is not None:
            return self.scale in _SAFE_SCALES
        inputs, outputs = self.inputs, self.outputs
        if any(statically_known_true(8 * outputs == int(8 * s) * inputs) for s in _SAFE_SCALES):
            return True
        if not (isinstance(inputs, int) and isinstance(outputs, int)):
            return False
        has_ties = math.gcd(inputs, outputs * (1 if self.mode == "nearest" else 2)) > 1
        return not has_ties and inputs * outputs < 2**21


def _exactly(scale: float, like: Tensor) -> Tensor:
    """The exporter rounds a float to float32, but neither an integer nor a power of two."""
    fraction, exponent = math.frexp(scale)
    return as_tensor([int(fraction * 2**53)], torch.int64, like).double() * 2.0 ** (exponent - 53)


def _axes_of(input: Tensor, options: dict[str, Any]) -> list[_Axis]:
    rank, factors = input.dim() - 2, options["scale_factor"]
    modes, axes = (options["mode"].split(",") * rank)[:rank], []
    for axis, outputs in enumerate(spatial_shape(input, options["size"], factors)):
        mode, inputs = BLENDS.get(modes[axis], modes[axis]), input.shape[2 + axis]
        if mode not in BLENDS and mode not in _NEAREST:
            refuse("mode", mode, "nearest, nearest-exact, linear or cubic")
        scale, count = None, as_tensor([outputs], torch.int64, input)
        if factors:
            scale = factors[axis % len(factors)]
            count = (as_tensor([inputs], torch.float64, input) * _exactly(scale, input)).long()
        if options["recompute_scale_factor"] or (options["align_corners"] and mode in BLENDS):
            scale = None
        axes.append(_Axis(mode, inputs, outputs, count, scale))
    return axes


def _attributes(mode: str, options: dict[str, Any]) -> dict[str, Any]:
    if mode in _NEAREST:
        return {"mode": "nearest", **_NEAREST[mode]}
    antialias, aligns = int(options["antialias"]), options["align_corners"]
    if antialias and aligns:
        refuse("align_corners", aligns, "False with antialias")
    return {
        "mode": mode,
        "coordinate_transformation_mode": "align_corners" if aligns else "half_pixel",
        "antialias": antialias,
        "exclude_outside": antialias,
        "cubic_coeff_a": -0.5 if antialias else -0.75,
    }


def _rounded_up(scale: float) -> float:
    """Return a scale in float32 that never gives too few outputs."""
    rounded = np.float32(scale)
    return float(np.nextafter(rounded, np.float32(np.inf)) if float(rounded) < scale else rounded)


def _scale_of(axis: _Axis, options: dict[str, Any]) -> Tensor:
    assert axis.scale is not None
    scale = torch.full_like(axis.count, _rounded_up(axis.scale), dtype=torch.float32)
    if 1 < axis.scale < 2 and (
        axis.mode == "linear" or (axis.mode == "cubic" and options["antialias"])
    ):
        return torch.where(axis.count == axis.inputs, 1, scale)  # Such an axis is copied.
    return scale


def _lengthened(input: Tensor, axes: dict[int, _Axis]) -> Tensor:
    """ONNX Runtime copies an image that would keep its shape, though a cubic scale moves it."""
    scales = {dim: axis.scale or 1.0 for dim, axis in axes.items() if axis.mode == "cubic"}
    if not scales or min(scales.values()) < 1 or not 1 < max(scales.values()) < 2:
        return input
    dim = max(scales, key=scales.__getitem__)
    enough = math.ceil(1 / (scales[dim] - 1))
    if isinstance(input.shape[dim], int) and input.shape[dim] > enough:
        return input
    return F.pad(input, (0, enough * (dim == 3), 0, enough * (dim == 2)), "replicate")


def _resize(input: Tensor, axes: dict[int, _Axis], options: dict[str, Any]) -> Tensor:
    """Return the input with these axes resized, which must all have one mode."""
    first = next(iter(axes.values()))
    shape = [axes[i].outputs if i in axes else n for i, n in enumerate(input.shape)]
    sizes = torch.cat(
        [
            axes[i].count if i in axes else as_tensor([n], torch.int64, input)
            for i, n in enumerate(shape)
        ]
    )
    attributes = _attributes(first.mode, options)
    if first.scale is None:
        return node("Resize", [input, None, None, sizes], attributes, shape)
    one = input.new_ones(1, dtype=torch.float32)
    scales = torch.cat(
        [_scale_of(axes[i], options) if i in axes else one for i in range(len(shape))]
    )
    lengthened = _lengthened(input, axes) if not options["antialias"] else input
    if lengthened is input and all((8 * (a.scale or 0.0)).is_integer() for a in axes.values()):
        return node("Resize", [input, None, scales], attributes, shape)
    uncut = [
        torch.sym_int(n * _rounded_up(axes[i].scale or 1.0)) if i in axes else n
        for i, n in enumerate(lengthened.shape)
    ]
    output = node("Resize", [lengthened, None, scales], attributes, uncut)
    return node("Slice", [output, torch.zeros_like(sizes), sizes], {}, shape)


def _resize_one(input: Tensor, dim: int, axis: _Axis, options: dict[str, Any]) -> Tensor:
    """Runtimes have every mode for images, and all but cubic for volumes."""
    if input.dim() == 3:
        return _resize(input.unsqueeze(2), {3: axis}, options).squeeze(2)
    if input.dim() == 4 or axis.mode != "cubic":
        return _resize(input, {dim: axis}, options)
    outer, inner = input.shape[:dim], input.shape[dim + 1 :]
    images = input.reshape(math.prod(outer), 1, -1, math.prod(inner))
    return _resize(images, {2: axis}, options).reshape(*outer, -1, *inner)


def _picks(input: Tensor, axis: _Axis, second_rule: Tensor) -> Tensor:
    """Return a nearest mode's elements, with the roundings that PyTorch and voxlane make."""
    zero, one = input.new_zeros((), dtype=torch.int64), input.new_ones((), dtype=torch.int64)
    outputs = node("Range", [zero, axis.count[0], one], {}, [axis.outputs])
    inputs = as_tensor([axis.inputs], torch.float64, input)
    step = inputs / axis.count if axis.scale is None else _exactly(axis.scale, input).reciprocal()
    narrow = step.float().double()
    step = torch.where(second_rule, narrow, step) if input.dtype == torch.float64 else narrow
    if axis.mode == "nearest":
        picks = (outputs * step).float().long()
        for factor in 1, 2:
            picks = torch.where(
                second_rule & (axis.count == factor * axis.inputs), outputs // factor, picks
            )
    else:
        middles = (outputs.double() + 0.5) * step
        centres = (middles - 0.5).to(torch.promote_types(input.dtype, torch.float32)).double()
        picks = torch.where(second_rule, middles, centres + 0.5).float().long()
    return picks.clamp(max=axis.inputs - 1)


def interpolate(input: Tensor, dtype: torch.dtype | None, **options: Any) -> Tensor:
    axes, dtype = dict(enumerate(_axes_of(input, options), 2)), dtype or input.dtype
    modes = {axis.mode for axis in axes.values()}
    only_picks = modes <= _NEAREST.keys() and dtype == input.dtype
    output = input if only_picks else widened(input, dtype)
    # Runtimes resize few types, and volumes in no cubic mode.
    suits = {
        dim: axis.suits_resize() and (not only_picks or dtype in (torch.float32, torch.uint8))
        for dim, axis in axes.items()
    }
    if (
        len(modes) == 1
        and all(suits.values())
        and (len(axes) == 2 or (len(axes) == 3 and modes != {"cubic"}))
    ):
        output = _resize(output, axes, options)
    else:
        is_small = torch.cat([axis.count for axis in axes.values()]).sum() <= (
            _SMALL_IMAGE if len(axes) == 2 else 0
        )
        second_rule = is_small | (is_channels_last(input) and input.shape[1] > 3)
        for dim, axis in axes.items():
            if suits[dim]:
                output = _resize_one(output, dim, axis, options)
            else:
                output = output.index_select(dim, _picks(input, axis, second_rule))
    return output if only_picks else narrowed(output, dtype)


def interpolate_argmax(input: Tensor, dtype: torch.dtype, **options: Any) -> Tensor:
    scores = interpolate(input, None, **options, antialias=False)
    return widened(scores, None).argmax(1).to(dtype)
