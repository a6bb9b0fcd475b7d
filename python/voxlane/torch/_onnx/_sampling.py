"""GridSample and AffineGrid, which know only normalized coordinates in the order x, y, z."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from voxlane._core import Error
from voxlane.torch._internals import onnx_opset
from voxlane.torch._onnx._common import BLENDS, as_tensor, narrowed, node, refuse, widened

_MODES = {"nearest": "nearest"} | {name: f"bi{mode}" for name, mode in BLENDS.items()}


def _expect_opset_20(purpose: str) -> None:
    """The exporter would write the node all the same, into a model that nothing can load."""
    if (opset := onnx_opset()) and opset < 20:
        raise Error(f"opset_version is {opset}, expected at least 20 for {purpose}")


def _frame(sizes: Sequence[int], align_corners: bool, like: Tensor) -> tuple[Tensor, Tensor]:
    """Return each axis's centre, and its elements per normalized unit, from x on."""
    counts = as_tensor(sizes[::-1], like.dtype, like)
    return (counts - 1) / 2, ((counts - 1).clamp(min=1) if align_corners else counts) / 2


def _aligns(options: dict[str, Any]) -> bool:
    """Indices are normalized without it where they can be, since that works on an axis of 1 too."""
    matters = options["coords"] == "normalized" or options["padding_mode"] == "reflection"
    return matters and bool(options["align_corners"])


def _sampled(input: Tensor, grid: Tensor, options: dict[str, Any]) -> Tensor:
    mode, padding, fill = options["mode"], options["padding_mode"], options["fill"]
    if mode not in _MODES:
        refuse("mode", mode, "nearest, linear or cubic")
    if _MODES[mode] == "bicubic" and input.dim() == 5:
        raise Error(f"mode is {mode!r}, which ONNX Runtime lacks in 3D; expected nearest or linear")
    if input.dim() == 5:
        _expect_opset_20("a volume")
    if padding == "wrap":
        refuse("padding_mode", padding, "zeros, constant, border or reflection")
    if padding == "constant" and not math.isfinite(fill):
        refuse("fill", fill, "a finite number")

    data, points = widened(input, options["dtype"]), grid.shape[1:-1]
    grid = grid.to(data.dtype)
    if statically_known_true(data.shape[0] == 1):
        data = data.expand(grid.shape[0], *data.shape[1:])
    elif statically_known_true(grid.shape[0] == 1):
        grid = grid.expand(data.shape[0], *grid.shape[1:])
    if data.dim() == 3:
        data, grid = data[:, :, None], F.pad(grid, (0, 1))
    if grid.dim() != data.dim():
        grid = grid.flatten(1, -2)[(slice(None), *[None] * (data.dim() - 3))]

    def read(values: Tensor) -> Tensor:
        outside = "zeros" if padding == "constant" else padding
        return F.grid_sample(values, grid, _MODES[mode], outside, _aligns(options))

    output = read(data)
    if padding == "constant" and fill:
        output = output + fill * (1 - read(torch.ones_like(data[:, :1])))
    return narrowed(output.reshape(*output.shape[:2], *points), options["dtype"] or input.dtype)


def grid_sample(input: Tensor, grid: Tensor, **options: Any) -> Tensor:
    if any(options["derivative"]):
        refuse("derivative", options["derivative"], "none")
    grid = grid.to(widened(input, options["dtype"]).dtype)
    if options["indexing"] == "ij":
        grid = grid.flip(-1)
    if options["coords"] == "displacement":
        axes = [torch.arange(n, device=grid.device).to(grid.dtype) for n in grid.shape[1:-1]]
        grid = grid + torch.stack(torch.meshgrid(*axes, indexing="ij")[::-1], -1)
    if options["coords"] != "normalized":
        if options["mode"] == "nearest":  # Normalizing would round a tie either way.
            grid = grid.round()
        centre, unit = _frame(input.shape[2:], _aligns(options), grid)
        grid = (grid - centre) / unit
    return _sampled(input, grid, options)


def affine_sample(input: Tensor, theta: Tensor, size: list[int], **options: Any) -> Tensor:
    _expect_opset_20("AffineGrid")
    rank, aligns = input.dim() - 2, _aligns(options)
    size, dtype = size[-rank:], widened(input, options["dtype"]).dtype
    if options["coords"] == "pixel" or options["indexing"] == "ij" or aligns:
        matrix, start = theta.double().split(rank, -1)
        if options["indexing"] == "ij":
            matrix, start = matrix.flip(1, 2), start.flip(1)
        own_centre, own_unit = _frame(size, aligns, matrix)
        if options["coords"] == "pixel":
            centre, unit = (part[:, None] for part in _frame(input.shape[2:], aligns, matrix))
            start = (start + (matrix * own_centre).sum(-1, keepdim=True) - centre) / unit
            matrix = matrix * own_unit / unit
        # AffineGrid puts the lone point of an aligned axis at an end, and voxlane in the middle.
        theta = torch.cat([matrix * own_centre.sign(), start], -1)
    theta = theta.to(dtype)
    if rank == 1:  # As the first row of a plane.
        factor, start = theta.split(1, -1)
        theta, size = F.pad(torch.cat([factor, 0 * start, start], -1), (0, 0, 0, 1)), [1, *size]
    # PyTorch's affine_grid would fix the sizes to those of the example.
    shape = as_tensor([theta.shape[0], 1, *size], torch.int64, theta)
    attributes = {"align_corners": int(aligns)}
    grid = node("AffineGrid", [theta, shape], attributes, [theta.shape[0], *size, len(size)])
    return _sampled(input, grid[:, 0, :, :1] if rank == 1 else grid, options)
