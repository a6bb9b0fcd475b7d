"""Grid and affine sampling.

A derivative of sampling by the grid is sampling with differentiated weights, so the forward and
backward operators take the order of that derivative, and each is differentiated in terms of both.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxlane.torch._operator import Operator, autocast_to_float, autocasting, listed
from voxlane.torch._rehearsal import rehearse
from voxlane.torch._tensors import host

_SHARED = "str mode, str padding_mode, bool? align_corners, float fill"
_GRID = f"{_SHARED}, str coords, str indexing, int[] derivative"
_WANTED = "bool input_grad, bool grid_grad"
_FILL = 3


def _batch(input: Tensor, grid: Tensor) -> int:
    return grid.shape[0] if input.shape[0] == 1 else input.shape[0]


def _or_empty(gradients: tuple[Tensor | None, Tensor | None], like: Tensor) -> tuple[Tensor, ...]:
    return tuple(like.new_empty(0) if gradient is None else gradient for gradient in gradients)


def _wanted_only(gradients: Sequence[Tensor], wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    return tuple(g if want else None for g, want in zip(gradients, wanted, strict=True))


def _second_derivatives(
    tensors: Sequence[Tensor],
    options: tuple[Any, ...],
    of_gradients: Sequence[Tensor | None],
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """Differentiate the backward pass by its three tensors, given its results' gradients."""
    grad_output, input, grid = tensors
    of_grad_input, of_grad_grid = of_gradients
    terms: tuple[list[Tensor], ...] = ([], [], [])

    def add(data: Tensor, options: tuple[Any, ...], scale: Tensor | None) -> None:
        """Add the derivatives of sum(grad_output * scale * sample(data, grid))."""
        if wanted[0]:
            sampled = _GridSample.call(data, grid, *options)
            terms[0].append(sampled if scale is None else sampled * scale)
        mask = (wanted[1] and scale is not None, wanted[2])
        if any(mask):
            weighted = grad_output if scale is None else (grad_output * scale).to(data.dtype)
            gradients = _GridSampleBackward.call(weighted, data, grid, *options, *mask)
            for parts, gradient in zip(terms[1:], _wanted_only(gradients, mask), strict=True):
                parts.extend([] if gradient is None else [gradient])

    if of_grad_input is not None:
        add(of_grad_input, (*options[:_FILL], 0.0, *options[_FILL + 1 :]), None)
    if of_grad_grid is not None:
        for component, scale in enumerate(of_grad_grid.unsqueeze(1).unbind(-1)):
            raised = [order + (i == component) for i, order in enumerate(options[-1])]
            add(input, (*options[:-1], raised), scale)
    return tuple(
        sum(parts[1:], parts[0]).to(like.dtype) if parts else None
        for parts, like in zip(terms, tensors, strict=True)
    )


class _Sample:
    """What the two forward operators share."""

    tensors = 2

    @classmethod
    def save(cls, ctx: Any, inputs: tuple[Any, ...], _output: Any) -> None:
        ctx.save_for_backward(*inputs[:2])


class _SampleBackward:
    """What the two backward operators share. A gradient that is not wanted is an empty tensor."""

    tensors = 3

    @staticmethod
    def fake(_grad: Tensor, input: Tensor, grid: Tensor, *options: Any) -> tuple[Tensor, ...]:
        input_grad, grid_grad = options[-2:]
        gradients = (input.new_empty(input.shape), grid.new_empty(grid.shape))
        return _or_empty(
            (gradients[0] if input_grad else None, gradients[1] if grid_grad else None), input
        )

    @classmethod
    def save(cls, ctx: Any, inputs: tuple[Any, ...], _output: Any) -> None:
        ctx.save_for_backward(*inputs[:3])


class _GridSample(_Sample, Operator):
    schema = f"grid_sample(Tensor input, Tensor grid, {_GRID}) -> Tensor"

    @staticmethod
    def kernel(input: Tensor, grid: Tensor, *options: Any) -> Tensor:
        return host.grid_sample(input, grid, options, None)

    @staticmethod
    def fake(input: Tensor, grid: Tensor, *options: Any) -> Tensor:
        rehearse("grid_sample", input, grid, options, None)
        return input.new_empty((_batch(input, grid), input.shape[1], *grid.shape[1:-1]))

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[:2]
        gradients = _GridSampleBackward.call(grad, *ctx.saved_tensors, *ctx.options, *wanted)
        return _wanted_only(gradients, wanted)


class _GridSampleBackward(_SampleBackward, Operator):
    schema = (
        "grid_sample_backward(Tensor grad, Tensor input, Tensor grid,"
        f" {_GRID}, {_WANTED}) -> (Tensor, Tensor)"
    )

    @staticmethod
    def kernel(grad: Tensor, input: Tensor, grid: Tensor, *options: Any) -> tuple[Tensor, ...]:
        return _or_empty(
            host.grid_sample_backward(grad, input, grid, options, options[-2:], (None, None)), input
        )

    @staticmethod
    def gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        of_gradients = _wanted_only(grads, ctx.options[-2:])
        return _second_derivatives(
            ctx.saved_tensors, ctx.options[:-2], of_gradients, ctx.needs_input_grad[:3]
        )


class _AffineSample(_Sample, Operator):
    schema = f"affine_sample(Tensor input, Tensor theta, SymInt[] size, {_SHARED}) -> Tensor"

    @staticmethod
    def kernel(input: Tensor, theta: Tensor, size: Sequence[int], *options: Any) -> Tensor:
        return host.affine_sample(input, theta, size, options, None)

    @staticmethod
    def fake(input: Tensor, theta: Tensor, size: Sequence[int], *options: Any) -> Tensor:
        rehearse("affine_sample", input, theta, size, options, None)
        return input.new_empty((_batch(input, theta), input.shape[1], *size[2 - input.dim() :]))

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[:2]
        gradients = _AffineSampleBackward.call(grad, *ctx.saved_tensors, *ctx.options[1:], *wanted)
        return _wanted_only(gradients, wanted)


class _AffineMap:
    """The grid that theta stands for, in pixels and rounded as the kernel rounds it.

    An identity must put each point exactly on its element, where the slope jumps.
    """

    def __init__(self, input: Tensor, size: Sequence[int], align_corners: bool | None) -> None:
        def half_spans(sizes: Sequence[int]) -> Tensor:
            return input.new_tensor(
                [(n - (1 if align_corners else 0)) / 2 for n in reversed(sizes)],
                dtype=torch.float64,
            )

        self._dtype = torch.promote_types(input.dtype, torch.float32)
        steps = torch.nn.functional.pad(half_spans(size).clamp(min=0.5), (0, 1), value=1)
        self._scales = half_spans(input.shape[2:])[:, None] / steps
        axes = [torch.arange(n, dtype=self._dtype, device=input.device) - (n - 1) / 2 for n in size]
        points = torch.meshgrid(*axes, indexing="ij")
        self._positions = torch.stack([*reversed(points), torch.ones_like(points[0])], -1)
        self.centre = self._positions.new_tensor([(n - 1) / 2 for n in reversed(input.shape[2:])])

    def offsets(self, theta: Tensor) -> Tensor:
        """Return each point's place, counted from the input's centre."""
        return torch.einsum(
            "...k,nck->n...c", self._positions, (theta * self._scales).to(self._dtype)
        )

    def adjoint(self, of_grid: Tensor) -> Tensor:
        """Return theta's gradient, given the grid's."""
        return of_grid.flatten(1, -2).mT @ self._positions.flatten(0, -2) * self._scales


class _AffineSampleBackward(_SampleBackward, Operator):
    schema = (
        "affine_sample_backward(Tensor grad, Tensor input, Tensor theta,"
        f" {_SHARED}, {_WANTED}) -> (Tensor, Tensor)"
    )

    @staticmethod
    def kernel(grad: Tensor, input: Tensor, theta: Tensor, *options: Any) -> tuple[Tensor, ...]:
        return _or_empty(
            host.affine_sample_backward(grad, input, theta, options, options[-2:], (None, None)),
            input,
        )

    @staticmethod
    def gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        # The grid is linear in theta, so second derivatives can go by way of it.
        grad, input, theta = ctx.saved_tensors
        of_input, of_theta = _wanted_only(grads, ctx.options[-2:])
        with torch.autocast(input.device.type, enabled=False):
            mapping = _AffineMap(input, grad.shape[2:], ctx.options[2])
            *others, of_grid = _second_derivatives(
                (grad, input, mapping.offsets(theta) + mapping.centre),
                (*ctx.options[:-2], "pixel", "xy", [0, 0, 0]),
                (of_input, None if of_theta is None else mapping.offsets(of_theta)),
                ctx.needs_input_grad[:3],
            )
            return *others, None if of_grid is None else mapping.adjoint(of_grid).to(theta.dtype)


def _autocast(input: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """On CUDA, autocast widens the two only if their types differ."""
    if not autocasting():
        return input, grid
    same = getattr(input, "dtype", None) is getattr(grid, "dtype", None)
    devices = ("cpu",) if same else ("cpu", "cuda")
    return autocast_to_float(input, *devices), autocast_to_float(grid, *devices)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    coords: str = "normalized",
    indexing: str = "xy",
    fill: float = 0.0,
) -> Tensor:
    """`torch.nn.functional.grid_sample`, with the further options of `voxlane.grid_sample`."""
    input, grid = _autocast(input, grid)
    options = (mode, padding_mode, align_corners, fill, coords, indexing, [0, 0, 0])
    output: Tensor = _GridSample.call(input, grid, *options)
    return output


def affine_sample(
    input: Tensor,
    theta: Tensor,
    size: Sequence[int],
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    *,
    fill: float = 0.0,
) -> Tensor:
    """`grid_sample(input, affine_grid(theta, size))` in one pass, with no grid in memory."""
    input, theta = _autocast(input, theta)
    output: Tensor = _AffineSample.call(
        input, theta, listed(size), mode, padding_mode, align_corners, fill
    )
    return output
