"""PyTorch's `grid_sample` on an affine grid that is never built."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxlane._arrays import Array
from voxlane._core import Error
from voxlane.torch._tensors import allocated, host

FLOATS = (torch.float32, torch.float64)
#: How far, in voxels, the rounding of a grid of each type may move a point.
_ROUNDING = {torch.float32: 1e-4, torch.float64: 1e-11}
#: A matrix whose other entries move no point by more voxels than this is taken as diagonal.
_MOST_DRIFT = 1e-9
TIES = "points lie halfway between voxels, where MONAI's rounding decides"


@dataclass(frozen=True)
class Grid:
    """Points in normalized coordinates. All axes are in the order of the tensors' own."""

    size: tuple[int, ...]
    #: The type in which MONAI would have made and sampled it.
    dtype: torch.dtype
    #: The point of the output's centre, and in each column, the step along an axis of the output.
    centre: Array
    steps: Array
    #: What PyTorch's `affine_grid` makes it from, if it does.
    theta: Tensor | None = None

    @classmethod
    def of_theta(cls, theta: Tensor, size: tuple[int, ...], align_corners: bool) -> Grid:
        if theta.dtype not in FLOATS:
            raise Error(f"dtype is {theta.dtype}")
        rows = theta.double().numpy()[::-1]
        steps = rows[:, -2::-1] / np.maximum(_half_spans(size, align_corners), 0.5)
        return cls(size, theta.dtype, rows[:, -1], steps, theta)

    @classmethod
    def of_steps(cls, points: Tensor, size: tuple[int, ...], dtype: torch.dtype) -> Grid:
        """`points` are as PyTorch takes them: one step along each axis, and then the centre."""
        columns = points.reshape(-1, len(size)).numpy().T[::-1]
        return cls(size, dtype, columns[:, -1], columns[:, :-1] - columns[:, -1:])


def _half_spans(size: tuple[int, ...], align_corners: bool) -> Array:
    return np.array([(n - bool(align_corners)) / 2 for n in size])


def expect_mode(mode: str, padding: str, rank: int) -> None:
    """Raise unless every PyTorch has these options."""
    if mode not in ("nearest", "bilinear") and (mode, rank) != ("bicubic", 2):
        raise Error(f"mode is {mode} in {rank}D")
    if padding not in ("zeros", "border", "reflection"):
        raise Error(f"padding_mode is {padding}")


def near_ties(positions: Tensor, dtype: torch.dtype) -> Tensor:
    """Return which positions a grid of this type might round to either of two voxels."""
    return (positions % 1 - 0.5).abs() < _ROUNDING[dtype]


def sample(input: Tensor, grid: Grid, mode: str, padding: str, align_corners: bool) -> Tensor:
    """Return a contiguous result, in a type that holds it."""
    shape, rank = input.shape[2:], len(grid.size)
    if rank not in (2, 3) or rank != len(shape) or min(grid.size) < 1:
        raise Error(f"the output's size is {grid.size}")
    expect_mode(mode, padding, rank)
    halves = _half_spans(shape, align_corners)
    matrix = halves[:, None] * grid.steps
    start = halves * grid.centre + _half_spans(shape, True) - matrix @ _half_spans(grid.size, True)
    if not (np.isfinite(matrix).all() and np.isfinite(start).all()):
        raise Error("the matrix is not finite")

    if mode == "nearest":
        if grid.theta is not None and np.array_equal(matrix, np.diag(matrix.diagonal())):
            return _pick_by_axis(input, grid.theta, grid.size, padding, align_corners)
        _expect_no_ties(matrix, start, grid)
    mirror = "mirror_centre" if align_corners else "mirror_edge"
    dtype = input.dtype if mode == "nearest" else grid.dtype
    options = {
        "mode": mode,
        "boundary": {"zeros": "fill", "border": "clamp", "reflection": mirror}[padding],
        "start": start,
        "out": allocated(input, (*input.shape[:2], *grid.size), False, dtype),
    }
    drift = np.abs(matrix - np.diag(matrix.diagonal())) @ grid.size
    if mode != "nearest" and drift.max() < _MOST_DRIFT:
        return host.axis_sample(input, size=grid.size, step=matrix.diagonal(), **options)
    no_field = torch.empty(1, *grid.size, 0)
    return host.mapped_sample(input, no_field, per_index=matrix, **options)


def _count_ties(steps: Array, start: float, size: tuple[int, ...], reach: float) -> int:
    """Count the points where one coordinate is within `reach` of a tie, without listing them."""
    *others, last = (step * np.arange(n) for step, n in zip(steps, size, strict=True))
    of_rows = sum(np.ix_(*others), np.array(start)).ravel()
    fractions = np.sort(of_rows - np.floor(of_rows))
    ties = (0.5 - last) % 1 + [[-1], [0], [1]]  # The fractions that each column makes a tie of.
    return int((fractions.searchsorted(ties + reach) - fractions.searchsorted(ties - reach)).sum())


def _expect_no_ties(matrix: Array, start: Array, grid: Grid) -> None:
    """Allow only as many as any matrix has by chance, which in float64 is none."""
    reach = _ROUNDING[grid.dtype]
    by_chance = 2 * reach * math.prod(grid.size)
    for steps, first in zip(matrix, start, strict=True):
        if _count_ties(steps, first, grid.size, reach) > 2 * by_chance + 8 * math.sqrt(by_chance):
            raise Error(TIES)


def _pick_by_axis(
    input: Tensor, theta: Tensor, size: tuple[int, ...], padding: str, align_corners: bool
) -> Tensor:
    """Ask PyTorch which voxels it would pick along each axis, so that ties fall its way."""
    rank, dtype = len(size), torch.int16 if max(input.shape[2:]) < 2**15 else torch.int32
    picks = allocated(input, (1, rank, *size), False, dtype)
    for axis, count in enumerate(input.shape[2:]):
        line = [-1 if other == axis else 1 for other in range(rank)]
        numbers = torch.arange(1, count + 1, dtype=theta.dtype).view(1, 1, *line)
        bar = [1, 1, *(size[axis] if other == axis else 2 for other in range(rank))]
        along = theta * torch.eye(rank, dtype=theta.dtype)[rank - 1 - axis, :, None]
        points = F.affine_grid(along[None], bar, align_corners)
        picked = F.grid_sample(numbers, points, "nearest", padding, align_corners)
        indices = picked.movedim(2 + axis, 0).flatten(1)[:, 0] - 1  # Or -1, outside.
        picks[0, axis] = indices.to(picks.dtype).view(line)
    return host.grid_sample(
        input, picks.movedim(1, -1), mode="nearest", coords="pixel", indexing="ij"
    )
