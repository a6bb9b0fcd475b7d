"""`Warp`, whose displacements need no grid."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

import voxlane.torch as vt
from voxlane._core import Error
from voxlane._routing import Delegation
from voxlane.monai._sampling import FLOATS, TIES, expect_mode, near_ties
from voxlane.torch._internals import jit_tracing

#: So many displacements are looked at for ties. One may be a tie by chance.
_PROBES = 257


def warp(original: Any, self: Any, image: Tensor, ddf: Tensor) -> Tensor | Delegation:
    """Stands in for `Warp.forward`."""
    if torch.compiler.is_compiling() or jit_tracing():  # A graph shall not come to need voxlane.
        return Delegation()
    rank, own_grid = image.dim() - 2, original.__globals__["Warp"].get_reference_grid
    if self.jitter or getattr(self.get_reference_grid, "__func__", None) is not own_grid:
        raise Error("the reference grid is jittered or replaced")
    if not (image.is_cpu and ddf.is_cpu):
        raise Error("the tensors are not on the CPU")
    if image.dtype not in FLOATS or ddf.dtype != image.dtype:
        raise Error(f"the types are {image.dtype} and {ddf.dtype}")
    if rank not in (2, 3) or ddf.shape != (len(image), rank, *image.shape[2:]):
        raise Error("the shapes do not fit")
    if min(image.shape[2:]) < 2:
        raise Error("an axis has one voxel, along which MONAI displaces nothing")
    mode, padding = self._interp_mode, self._padding_mode
    expect_mode(mode, padding, rank)
    if mode == "nearest":
        probes = torch.linspace(0, ddf.numel() - 1, _PROBES, dtype=torch.float64).long()
        if near_ties(ddf.detach().take(probes), ddf.dtype).sum() > 1:
            raise Error(TIES)

    def sample(image: Tensor, ddf: Tensor) -> Tensor:
        grid = ddf.movedim(1, -1)
        return vt.grid_sample(
            image, grid, mode, padding, True, coords="displacement", indexing="ij"
        )

    if has_torch_function((image, ddf)):  # A MetaTensor then passes its metadata on.
        result: Tensor = handle_torch_function(sample, (image, ddf), image, ddf)
        return result
    return sample(image, ddf)
