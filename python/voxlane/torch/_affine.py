"""Affine sampling. Its grid is linear in theta, so further derivatives go by way of the grid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxlane._theta import expect_affine, form_of
from voxlane.torch._operator import Operator, Optionals, Options, Tensors, as_list, without
from voxlane.torch._sampling import (
    BACKWARD,
    FORWARD,
    SHARED,
    Sample,
    SampleBackward,
    batch_of,
    derivative_along,
    operands_for,
    second_derivatives,
    total,
    without_fill,
)
from voxlane.torch._tensors import host
from voxlane.torch._torchscript import unscriptable
from voxlane.torch._validation import validate

#: What grid sampling's options add, to take the points of an `_AffineMap`.
_IN_PIXELS = {"coords": "pixel", "derivative": [0, 0, 0]}
_UNITS = 'str coords="normalized", str indexing="xy"'


class _AffineMap:
    """The grid that theta stands for, in pixels and rounded as the kernel rounds it.

    An identity must put each point exactly on its element, where the slope jumps.
    """

    def __init__(self, input: Tensor, result: Tensor, options: Options) -> None:
        in_pixels = options["coords"] == "pixel"
        order = slice(None, None, 1 if options["indexing"] == "ij" else -1)

        def units(sizes: Sequence[int]) -> Tensor:
            spans = [n - (1 if options["align_corners"] else 0) for n in sizes[order]]
            return input.new_tensor([1 if in_pixels else n / 2 for n in spans], dtype=torch.float64)

        def origin(size: int) -> float:
            return 0 if in_pixels else (size - 1) / 2

        size = result.shape[2:]
        wide = any(x.itemsize >= (8 if x.is_floating_point() else 4) for x in (input, result))
        self._dtype = torch.float64 if wide else torch.float32
        steps = torch.nn.functional.pad(units(size).clamp(min=0.5), (0, 1), value=1)
        self._scales = units(input.shape[2:])[:, None] / steps
        axes = [torch.arange(n, dtype=self._dtype, device=input.device) - origin(n) for n in size]
        points = torch.meshgrid(*axes, indexing="ij")
        self._positions = torch.stack([*points[order], torch.ones_like(points[0])], -1)
        self._origin = self._positions.new_tensor([origin(n) for n in input.shape[2:][order]])

    def offsets(self, theta: Tensor) -> Tensor:
        """Return each point's place, counted from where theta's coordinates are 0."""
        # Neither einsum nor flatten works on the batches of torch.autograd.functional.
        points = self._positions.flatten(0, -2)
        offsets = points @ (theta * self._scales).to(self._dtype).transpose(1, 2)
        return offsets.reshape(theta.shape[0], *self._positions.shape[:-1], theta.shape[1])

    def grid(self, theta: Tensor) -> Tensor:
        """Return each point's place."""
        return self.offsets(theta) + self._origin

    def adjoint(self, of_grid: Tensor) -> Tensor:
        """Return theta's gradient, given the grid's."""
        points = self._positions.flatten(0, -2)
        by_point = of_grid.reshape(of_grid.shape[0], points.shape[0], of_grid.shape[-1])
        return by_point.transpose(1, 2) @ points * self._scales


class _AffineSample(Sample, Operator):
    schema = (
        "affine_sample(Tensor input, Tensor theta, SymInt[] size,"
        f" {SHARED}, {FORWARD}, {_UNITS}) -> Tensor"
    )
    kernel = host.affine_sample

    @staticmethod
    def fake(input: Tensor, theta: Tensor, **options: Any) -> Tensor:
        validate("affine_sample", input, theta, **options)
        size = options["size"][2 - input.dim() :]
        return input.new_empty(
            (batch_of(input, theta), input.shape[1], *size), dtype=options["dtype"]
        )

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Optionals:
        tensors, options = (grad, *ctx.saved_tensors), without(ctx.options, "size", "dtype")
        return _AffineSampleBackward.wanted(tensors, options, ctx.needs_input_grad[:2])

    @classmethod
    def tangents(cls, inputs: Tensors, options: Options, results: Tensors, tangents: Any, /) -> Any:
        (input, theta), (of_input, of_theta) = inputs, tangents
        terms = []
        if of_input is not None:
            terms.append(cls.call(of_input, theta, **without_fill(options)))
        if of_theta is not None:
            with torch.autocast(input.device.type, enabled=False):
                mapping = _AffineMap(input, results[0], options)
                direction, grid = (None, mapping.offsets(of_theta)), mapping.grid(theta)
                in_pixels = without(options, "size") | _IN_PIXELS
                terms.append(derivative_along(direction, input, grid, in_pixels, results[0]))
        return total(terms, results[0])


class _AffineSampleBackward(SampleBackward, Operator):
    schema = (
        "affine_sample_backward(Tensor grad, Tensor input, Tensor theta,"
        f" {SHARED}, {BACKWARD}, {_UNITS}) -> (Tensor, Tensor)"
    )

    @staticmethod
    def kernel(grad: Tensor, input: Tensor, theta: Tensor, grid_grad: bool, **options: Any) -> Any:
        return host.affine_sample_backward(grad, input, theta, theta_grad=grid_grad, **options)

    @staticmethod
    def second_derivatives(
        tensors: Tensors, options: Options, direction: Optionals, wanted: Sequence[bool]
    ) -> tuple[Tensor | None, ...]:
        (grad, input, theta), (of_input, of_theta) = tensors, direction
        with torch.autocast(input.device.type, enabled=False):
            mapping = _AffineMap(input, grad, options)
            *others, of_grid = second_derivatives(
                (grad, input, mapping.grid(theta)),
                options | _IN_PIXELS,
                (of_input, None if of_theta is None else mapping.offsets(of_theta)),
                wanted,
            )
            return *others, None if of_grid is None else mapping.adjoint(of_grid).to(theta.dtype)


class _AffineRows(Operator):
    """Checks and drops the last row of homogeneous matrices, in compiled code too."""

    schema = "affine_rows(Tensor theta) -> Tensor"
    per_item = True

    @staticmethod
    def kernel(theta: Tensor) -> Tensor:
        if theta.is_cpu:  # Reading from another device would wait for it.
            expect_affine("affine_sample", theta[:, -1].tolist())
        return _AffineRows.fake(theta)

    @staticmethod
    def fake(theta: Tensor) -> Tensor:
        return theta[:, :-1].clone(memory_format=torch.contiguous_format)

    @staticmethod
    def gradients(_ctx: Any, grad: Tensor) -> Optionals:
        return (torch.nn.functional.pad(grad, (0, 0, 0, 1)),)

    @classmethod
    def tangents(
        cls, _inputs: Tensors, _options: Options, _results: Tensors, tangents: Any, /
    ) -> Any:
        return cls.fake(tangents[0])


def _has_shape(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_nested


@unscriptable
def affine_sample(
    input: Tensor,
    theta: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    indexing: str = "xy",
    fill: float = 0.0,
    prefilter: bool = True,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Compute `grid_sample(input, affine_grid(theta, size))` without building the grid.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    theta : Tensor
        Matrices of shape (N, rank, rank + 1), as `torch.nn.functional.affine_grid` takes them.
        They may also be homogeneous, and one matrix needs no batch axis.
    size : sequence of int
        The output's spatial shape, or its whole shape.
    mode, padding_mode, align_corners, coords, indexing, fill, prefilter, dtype
        As in `voxlane.affine_sample`.

    Returns
    -------
    Tensor
        The transformed data, differentiable with respect to `input` and `theta`.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> image = torch.tensor([[[[1.0, 2.0], [3.0, 4.0]]]])
    >>> flip_x = torch.tensor([[[-1.0, 0, 0], [0, 1, 0]]])
    >>> vt.affine_sample(image, flip_x, image.shape)[0, 0]
    tensor([[2., 1.],
            [4., 3.]])
    """
    input, theta = operands_for(mode, input, theta)
    if _has_shape(input) and _has_shape(theta):  # The kernel refuses the rest.
        unbatched, square = form_of("affine_sample", theta.shape, input.shape)
        theta = theta[None] if unbatched else theta
        theta = _AffineRows.call(theta) if square else theta
    output: Tensor = _AffineSample.call(
        input,
        theta,
        size=as_list(size),
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        fill=fill,
        prefilter=prefilter,
        dtype=dtype,
        coords=coords,
        indexing=indexing,
    )
    return output
