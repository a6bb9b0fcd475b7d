"""The table of errors in docs/operators.md. As a script, this measures and prints it."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import voxlane.torch as vt

TYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SHAPES = [(2, 3, 127, 125), (1, 16, 30, 31), (1, 2, 29, 30, 31)]
PAGE = Path(__file__).parents[2] / "docs/operators.md"


def error(actual, exact):
    return float((actual.double() - exact).abs().max() / exact.abs().max())


def errors(ours, theirs, *inputs):
    """Return the error of the result, then that of each input's gradient."""
    narrow = [tensor.clone().requires_grad_() for tensor in inputs]
    wide = [tensor.double().clone().requires_grad_() for tensor in inputs]
    actual, exact = ours(*narrow), theirs(*wide)
    gradient = torch.randn(exact.shape).to(actual.dtype)
    actual.backward(gradient)
    exact.backward(gradient.double())
    gradients = (error(a.grad, b.grad) for a, b in zip(narrow, wide, strict=True))
    return [error(actual.detach(), exact.detach()), *gradients]


def sampling(coords, paddings, x):
    rank = x.dim() - 2
    sizes = torch.tensor(x.shape[:1:-1], dtype=torch.float64)
    # Not at the very edge of a cell, where a rounding would choose between two slopes.
    cells = (torch.rand(len(x), *x.shape[2:], rank) * (sizes + 2)).floor() - 1
    pixels = cells + 0.01 + 0.98 * torch.rand(cells.shape, dtype=torch.float64)

    def normalized(grid):
        return (2 * grid + 1) / sizes - 1

    def theirs(x, grid, **options):
        return F.grid_sample(x, normalized(grid) if coords == "pixel" else grid, **options)

    grid = pixels if coords == "pixel" else normalized(pixels)
    grid = grid.to(torch.promote_types(x.dtype, torch.float32))
    for mode in ["bilinear", "bicubic"] if rank == 2 else ["bilinear"]:
        for padding in paddings:
            options = {"mode": mode, "padding_mode": padding, "align_corners": False}
            ours = partial(vt.grid_sample, coords=coords, **options)
            yield errors(ours, partial(theirs, **options), x, grid)


def affine(x):
    rank = x.dim() - 2
    theta = torch.eye(rank, rank + 1) + 0.2 * torch.randn(len(x), rank, rank + 1)
    theta = theta.to(torch.promote_types(x.dtype, torch.float32))
    grid = F.affine_grid(theta.double(), x.shape, False)
    for mode in ["bilinear", "bicubic"] if rank == 2 else ["bilinear"]:
        options = {"mode": mode, "align_corners": False}
        ours = partial(vt.affine_sample, theta=theta, size=x.shape, **options)
        yield errors(ours, partial(F.grid_sample, grid=grid, **options), x)


def resizing(x):
    modes = [("trilinear", False), ("area", False)]
    if x.dim() == 4:
        modes = [(mode, wide) for mode in ["bilinear", "bicubic"] for wide in [False, True]]
    for mode, antialias in modes:
        for scale in [0.3, 1.7]:
            options = {"scale_factor": scale, "mode": mode, "antialias": antialias}
            yield errors(partial(vt.interpolate, **options), partial(F.interpolate, **options), x)


def routing(x):
    pool = f"max_pool{x.dim() - 2}d"
    yield errors(*(partial(getattr(m, pool), kernel_size=3, stride=1) for m in (vt, F)), x)
    view = {"size": (100, 100), "stride": (2, 1)}
    yield errors(*(partial(m.as_strided_copy, **view) for m in (vt, torch)), x)


ROWS = {
    "Grid sample at `pixel` coordinates": partial(sampling, "pixel", ["zeros", "border"]),
    "The same with `reflection`": partial(sampling, "pixel", ["reflection"]),
    "Grid sample at `normalized` coordinates": partial(
        sampling, "normalized", ["zeros", "border", "reflection"]
    ),
    "Affine sample": affine,
    "Resize": resizing,
    "Max-pool and strided copy": routing,
}


def worst(cases, dtype):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64).to(dtype) for shape in SHAPES]
    inputs[1] = inputs[1].contiguous(memory_format=torch.channels_last)
    return max(max(found) for x in inputs for found in cases(x))


@pytest.mark.parametrize("row", ROWS)
def test_no_error_is_half_as_large_again_as_stated(row):
    stated = re.findall(rf"^\| {row} \| (.*) \|$", PAGE.read_text(), re.M)[0].split(" | ")
    for dtype, figure in zip(TYPES, stated, strict=True):
        assert worst(ROWS[row], dtype) <= 1.5 * float(figure), dtype


if __name__ == "__main__":
    for row, cases in ROWS.items():
        print("", row, *(f"{worst(cases, dtype):.1e}" for dtype in TYPES), "", sep=" | ")
