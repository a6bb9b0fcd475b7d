"""MONAI's affine transforms, without their grids and their converted copies of the image.

Each route runs MONAI's own function on an image that has the metadata but no channels, and answers
its call of `grid_sample` from the real image. So MONAI still checks the arguments, chooses the size
and the map, and records what the inverse needs.
"""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from voxlane._core import Error
from voxlane._routing import Delegation
from voxlane.monai._sampling import FLOATS, Grid, sample
from voxlane.torch._internals import jit_tracing, observing


class _Sampler(TorchFunctionMode):
    """On this thread, samples `image` wherever PyTorch is asked to sample its stand-in."""

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self._image = image
        #: Returns the whole grid, given the few points that MONAI passes for it.
        self.grid_of: Callable[[Tensor], Grid] | None = None
        self.has_sampled = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        ours: dict[Any, Any] = {F.affine_grid: self._affine_grid, F.grid_sample: self._grid_sample}
        return ours.get(func, func)(*args, **(kwargs or {}))

    def _affine_grid(self, theta: Tensor, size: list[int], align_corners: bool) -> Tensor:
        grid = Grid.of_theta(_plain(theta)[0], tuple(map(int, size[2:])), align_corners)
        self.grid_of = lambda _: grid
        return torch.empty(0)

    def _grid_sample(
        self, input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool
    ) -> Tensor:
        if self.grid_of is None or input.shape != (1, 0, *self._image.shape[1:]):
            raise Error("the image has other axes than channels and space")
        self.has_sampled = True
        return sample(self._image[None], self.grid_of(grid), mode, padding_mode, align_corners)


def _plain(value: Any) -> Tensor:
    """Return the data of an image or a matrix, without its metadata."""
    if isinstance(value, np.ndarray):
        value = torch.as_tensor(value)
    if type(value) is sys.modules["monai.data"].MetaTensor:
        value = value.as_tensor()
    if type(value) is not Tensor:
        raise Error(f"an argument is a {type(value).__name__}")
    if not value.is_cpu or value.requires_grad:
        raise Error("a tensor is not on the CPU, or needs a gradient")
    return value


def _run(function: Callable[[Any, _Sampler], Any], img: Any) -> Any:
    """Return what the function makes of the image, by way of its stand-in."""
    if torch.compiler.is_compiling() or jit_tracing() or observing():
        return Delegation()
    image = _plain(img)
    if not image.numel():
        raise Error("the image is empty")
    stand_in: Any = (img if isinstance(img, np.ndarray) else image)[:0]
    if hasattr(img, "copy_meta_from"):
        stand_in = stand_in.as_subclass(type(img)).copy_meta_from(img, copy_attr=False)
    with _Sampler(image) as sampler:
        result = function(stand_in, sampler)
    return result if sampler.has_sampled else Delegation()  # It is lazy, or nothing moves.


def _expect_no_spline(mode: object) -> None:
    if not isinstance(mode, str) or mode.isdigit():
        raise Error(f"mode is {mode!r}")


def resample(original: Any, img: Any, *arguments: Any, **options: Any) -> Any:
    """Stands in for the functions that sample on PyTorch's `affine_grid`."""
    own_code = original.__wrapped__
    call = inspect.signature(own_code).bind(img, *arguments, **options).arguments
    if call["lazy"]:
        return Delegation()
    _expect_no_spline(call["mode"])
    return _run(lambda stand_in, _: own_code(stand_in, *arguments, **options), img)


class _AffineOnFewPoints:
    """An `Affine` whose grid is only the output's centre, and one step from it along each axis."""

    def __init__(self, transform: Any, sampler: _Sampler) -> None:
        self._transform, self._sampler = transform, sampler
        self._dtype = transform.affine_grid.dtype
        of_samples = sys.modules["monai.utils"].get_equivalent_dtype(
            transform.resampler.dtype, Tensor
        )
        if self._dtype not in FLOATS or of_samples != self._dtype:
            raise Error(f"dtype is {transform.resampler.dtype}")
        self.resampler = copy.copy(transform.resampler)
        self.resampler.dtype = torch.float64

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transform, name)

    def affine_grid(self, spatial_size: tuple[int, ...], lazy: bool) -> tuple[Tensor, Tensor]:
        size, mapping = tuple(map(int, spatial_size)), copy.copy(self._transform.affine_grid)
        steps = [max(n, 2) / max(n - 1, 1) if mapping.align_corners else 1 for n in size]
        points = torch.diag(
            torch.tensor([*steps, 1], dtype=torch.float32)
        ).double()  # As MONAI rounds.
        points[-1] = 1
        mapping.dtype, mapping.align_corners = torch.float64, False
        few, matrix = mapping(grid=points.view(*points.shape, *[1] * (len(size) - 1)), lazy=lazy)
        self._sampler.grid_of = lambda grid: Grid.of_steps(_plain(grid), size, self._dtype)
        return few, matrix.to(self._dtype)


def affine(
    original: Any,
    self: Any,
    img: Any,
    spatial_size: Any = None,
    mode: Any = None,
    padding_mode: Any = None,
    lazy: bool | None = None,
) -> Any:
    """Stands in for `Affine.__call__`."""
    if self.lazy if lazy is None else lazy:
        return Delegation()
    _expect_no_spline(self.mode if mode is None else mode)
    classes = original.__globals__["AffineGrid"], original.__globals__["Resample"]
    if (type(self.affine_grid), type(self.resampler)) != classes:
        raise Error("the grid or the resampler was replaced")

    def transform(stand_in: Any, sampler: _Sampler) -> Any:
        on_few_points = _AffineOnFewPoints(self, sampler)
        return original.__wrapped__(
            on_few_points, stand_in, spatial_size, mode, padding_mode, False
        )

    return _run(transform, img)
