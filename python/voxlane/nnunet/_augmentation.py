"""The labels of batchgeneratorsv2's `SpatialTransform`, with which nnU-Net turns and scales."""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np
import torch

from voxlane._core import Error
from voxlane._routing import Delegation
from voxlane.nnunet._sources import expect_known

MODULE = "batchgeneratorsv2.transforms.spatial.spatial"

#: nnU-Net rounds 1000 times each share to float16, so shares near a half tie within this much.
_TIE = 0.25 / 1000
#: The simple fractions of a voxel are multiples of one over this.
_DENOMINATOR = 120
#: This many points of a grid are looked at, and each may miss a fraction by this many voxels.
_PROBES, _ROUNDING = 32, 1e-3


def sample_labels(
    self: Any, segmentation: torch.Tensor, **params: Any
) -> torch.Tensor | Delegation:
    """Stands in for `SpatialTransform._apply_to_segmentation`."""
    grid = params["grid"]
    if grid is None or self.mode_seg == "nearest":  # A crop, or one pass for all labels.
        return Delegation()
    expect_known(sys.modules[MODULE].SpatialTransform, "_apply_to_segmentation")
    expect_known(sys.modules[MODULE], "grid_sample")
    expect_known(self, "_get_grid_sample_padding_mode", "_may_reach_outside", "_kernel_bound")
    if self.mode_seg != "bilinear":
        raise Error(f"mode_seg is {self.mode_seg!r}")
    if self.seg_tiebreak != "nearest":
        raise Error(f"seg_tiebreak is {self.seg_tiebreak!r}")
    if self.border_mode_seg not in ("zeros", "constant", "border", "reflection"):
        raise Error(f"border_mode_seg is {self.border_mode_seg!r}")
    if grid.dtype != torch.float32 or grid.shape[:-1] != tuple(self.patch_size):
        raise Error("the grid is not a patch of float32")
    fill = self.padding_value_seg if self.border_mode_seg == "constant" else 0
    if torch.tensor(fill).to(segmentation.dtype).item() != fill:
        raise Error(f"the labels' type {segmentation.dtype} cannot hold the padding {fill}")

    # Simple fractions, as in a turn about one axis, put whole borders at near ties. nnU-Net gives
    # those to the nearest element, and so does a vote whose points lean towards it.
    indices = partial(_indices, shape=segmentation.shape[1:], align_corners=self.align_corners)
    points = grid.flatten(end_dim=-2)
    probes = indices(points[np.linspace(0, len(points) - 1, _PROBES, dtype=int)])
    lean = bool(_on_multiples(probes, 1 / _DENOMINATOR).any())
    if lean:
        halves = _on_multiples(probes, 0.5) & ~_on_multiples(probes, 1)
        if halves.sum() == 3:  # No lean settles all ties among eight corners.
            raise Error("points lie halfway between voxels on all three axes")
        if self.border_mode_seg == "reflection":  # PyTorch finds the nearest after it has mirrored.
            raise Error("the points are reflected, and lie on simple fractions of a voxel")
        grid = indices(grid)
        grid.lerp_(grid.round(), _TIE)

    # It runs on PyTorch's threads, which a loader's workers limit. An older PyTorch refuses here.
    import voxlane.torch as vt  # noqa: PLC0415

    labels = vt.grid_sample(
        segmentation.contiguous()[None],
        grid[None],
        mode="label",
        padding_mode=self.border_mode_seg,
        align_corners=self.align_corners,
        coords="pixel" if lean else "normalized",
        fill=fill,
    )
    return labels[0].contiguous()


def _indices(grid: torch.Tensor, shape: torch.Size, align_corners: bool) -> torch.Tensor:
    """Return a grid in voxels, rounded as by PyTorch, so that the nearest element is the same."""
    # With whole rows as the last axis, PyTorch vectorizes this.
    sizes = torch.tensor(shape[::-1], dtype=grid.dtype).repeat(grid.shape[-2], 1)
    if align_corners:
        return (grid + 1).mul_((sizes - 1) / 2)
    return (grid + 1).mul_(sizes / 2).sub_(0.5)


def _on_multiples(points: torch.Tensor, step: float) -> torch.Tensor:
    """Return for each axis whether all points lie on multiples of the step."""
    return ((points + _ROUNDING) % step < 2 * _ROUNDING).all(0)
