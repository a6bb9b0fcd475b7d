"""Affine sampling. Its grid is linear in theta, so further derivatives go by way of the grid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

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
    or_empty,
    second_derivatives,
    total,
    without_fill,
)
from voxlane.torch._tensors import host
from voxlane.torch._torchscript import unscriptable
from voxlane.torch._validation import validate

#: What grid sampling's options add, to take the points of an `_AffineMap`.
_IN_PIXELS = {"coords": "pixel", "indexing": "xy", "derivative": [0, 0, 0]}


class _AffineMap:
    """The grid that theta stands for, in pixels and rounded as the kernel rounds it.

    An identity must put each point exactly on its element, where the slope jumps.
    """

    def __init__(self, input: Tensor, result: Tensor, align_corners: bool | None) -> None:
        def half_spans(sizes: Sequence[int]) -> Tensor:
            return input.new_tensor(
                [(n - (1 if align_corners else 0)) / 2 for n in reversed(sizes)],
                dtype=torch.float64,
            )

        size = result.shape[2:]
        wide = any(x.itemsize >= (8 if x.is_floating_point() else 4) for x in (input, result))
        self._dtype = torch.float64 if wide else torch.float32
        steps = torch.nn.functional.pad(half_spans(size).clamp(min=0.5), (0, 1), value=1)
        self._scales = half_spans(input.shape[2:])[:, None] / steps
        axes = [torch.arange(n, dtype=self._dtype, device=input.device) - (n - 1) / 2 for n in size]
        points = torch.meshgrid(*axes, indexing="ij")
        self._positions = torch.stack([*reversed(points), torch.ones_like(points[0])], -1)
        self._centre = self._positions.new_tensor([(n - 1) / 2 for n in reversed(input.shape[2:])])

    def offsets(self, theta: Tensor) -> Tensor:
        """Return each point's place, counted from the input's centre."""
        # Neither einsum nor flatten works on the batches of torch.autograd.functional.
        points = self._positions.flatten(0, -2)
        offsets = points @ (theta * self._scales).to(self._dtype).transpose(1, 2)
        return offsets.reshape(theta.shape[0], *self._positions.shape[:-1], theta.shape[1])

    def grid(self, theta: Tensor) -> Tensor:
        """Return each point's place."""
        return self.offsets(theta) + self._centre

    def adjoint(self, of_grid: Tensor) -> Tensor:
        """Return theta's gradient, given the grid's."""
        points = self._positions.flatten(0, -2)
        by_point = of_grid.reshape(of_grid.shape[0], points.shape[0], of_grid.shape[-1])
        return by_point.transpose(1, 2) @ points * self._scales


class _AffineSample(Sample, Operator):
    schema = (
        f"affine_sample(Tensor input, Tensor theta, SymInt[] size, {SHARED}, {FORWARD}) -> Tensor"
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
                mapping = _AffineMap(input, results[0], options["align_corners"])
                direction, grid = (None, mapping.offsets(of_theta)), mapping.grid(theta)
                in_pixels = without(options, "size") | _IN_PIXELS
                terms.append(derivative_along(direction, input, grid, in_pixels, results[0]))
        return total(terms, results[0])


class _AffineSampleBackward(SampleBackward, Operator):
    schema = (
        "affine_sample_backward(Tensor grad, Tensor input, Tensor theta,"
        f" {SHARED}, {BACKWARD}) -> (Tensor, Tensor)"
    )

    @staticmethod
    def kernel(grad: Tensor, input: Tensor, theta: Tensor, grid_grad: bool, **options: Any) -> Any:
        gradients = host.affine_sample_backward(grad, input, theta, theta_grad=grid_grad, **options)
        return or_empty(gradients, input)

    @staticmethod
    def second_derivatives(
        tensors: Tensors, options: Options, direction: Optionals, wanted: Sequence[bool]
    ) -> tuple[Tensor | None, ...]:
        (grad, input, theta), (of_input, of_theta) = tensors, direction
        with torch.autocast(input.device.type, enabled=False):
            mapping = _AffineMap(input, grad, options["align_corners"])
            *others, of_grid = second_derivatives(
                (grad, input, mapping.grid(theta)),
                options | _IN_PIXELS,
                (of_input, None if of_theta is None else mapping.offsets(of_theta)),
                wanted,
            )
            return *others, None if of_grid is None else mapping.adjoint(of_grid).to(theta.dtype)


@unscriptable
def affine_sample(
    input: Tensor,
    theta: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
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
    size : sequence of int
        The output's spatial shape, or its whole shape.
    mode, padding_mode, align_corners, fill, prefilter, dtype
        As in `voxlane.grid_sample`.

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
    )
    return output
