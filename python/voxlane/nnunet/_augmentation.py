"""The labels of batchgeneratorsv2's `SpatialTransform`, with which nnU-Net turns and scales."""

from __future__ import annotations

import sys
from typing import Any

import torch

from voxlane._core import Error
from voxlane._routing import Delegation
from voxlane.nnunet._sources import expect_known

MODULE = "batchgeneratorsv2.transforms.spatial.spatial"


def sample_labels(
    self: Any, segmentation: torch.Tensor, **params: Any
) -> torch.Tensor | Delegation:
    """Stands in for `SpatialTransform._apply_to_segmentation`."""
    grid = params["grid"]
    if grid is None or self.mode_seg == "nearest":  # A crop, or one pass for all labels.
        return Delegation()
    expect_known(sys.modules[MODULE].SpatialTransform, "_apply_to_segmentation")
    expect_known(self, "_get_grid_sample_padding_mode", "_may_reach_outside")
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

    # It runs on PyTorch's threads, which a loader's workers limit. An older PyTorch refuses here.
    import voxlane.torch as vt  # noqa: PLC0415

    labels = vt.grid_sample(
        segmentation.contiguous()[None],
        grid[None],
        mode="label",
        padding_mode=self.border_mode_seg,
        align_corners=self.align_corners,
        fill=fill,
    )
    return labels[0].contiguous()
