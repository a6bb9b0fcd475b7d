"""Grid sampling, and the rules that affine sampling shares with it.

A derivative of sampling by the grid is sampling with differentiated weights, so the forward and
backward operators take the order of that derivative, and each is differentiated in terms of both.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from voxlane.torch._internals import autocasting
from voxlane.torch._operator import (
    Operator,
    Optionals,
    Options,
    Tensors,
    autocast_to_float,
    detached,
    or_empty,
    without,
)
from voxlane.torch._tensors import host
from voxlane.torch._torchscript import unscriptable
from voxlane.torch._validation import validate

SHARED = "str mode, str padding_mode, bool? align_corners, float fill"
#: The ends of the schemas. What came after the first release has a default, for saved programs.
FORWARD = "bool prefilter=True, ScalarType? dtype=None"
BACKWARD = "bool input_grad, bool grid_grad, bool prefilter=True"
_GRID = f"{SHARED}, str coords, str indexing, int[] derivative"


def batch_of(input: Tensor, grid: Tensor) -> int:
    """Return the result's batch. Either tensor's may be 1."""
    return grid.shape[0] if input.shape[0] == 1 else input.shape[0]


def wanted_only(gradients: Optionals, wanted: Sequence[bool]) -> tuple[Tensor | None, ...]:
    """Return the two gradients, with None for one that is not wanted."""
    return gradients[0] if wanted[0] else None, gradients[1] if wanted[1] else None


def total(terms: Optionals, like: Tensor) -> Tensor | None:
    """Return the sum of the terms that are not None, in the type of `like`."""
    parts = [term for term in terms if term is not None]
    return sum(parts[1:], parts[0]).to(like.dtype) if parts else None


def without_fill(options: Options) -> Options:
    """Return the options of the part of sampling that is linear in the input."""
    return {**options, "fill": 0.0}


def _no_wider_than(data: Tensor, grid: Tensor) -> Tensor:
    """Return a float64 grid in float32, unless the data is float64 too."""
    return grid.float() if grid.dtype == torch.float64 != data.dtype else grid


def _terms(
    input: Tensor, options: Options, direction: Optionals, result: Tensor
) -> Iterator[tuple[Tensor, Options, Tensor | None]]:
    """Yield each data, options and scale: the derivative sums scale * sample(data, grid)."""
    of_input, of_grid = direction
    if of_input is not None:
        yield of_input, without_fill(options), None
    if of_grid is not None:
        of_grid = _no_wider_than(result, of_grid)
        for component, scale in enumerate(of_grid.unsqueeze(1).unbind(-1)):
            raised = [order + (i == component) for i, order in enumerate(options["derivative"])]
            yield input, {**options, "derivative": raised}, scale


def derivative_along(
    direction: Optionals, input: Tensor, grid: Tensor, options: Options, like: Tensor
) -> Tensor | None:
    """Return how the result, which is `like`, changes with a change of the input and the grid."""
    terms = []
    for data, its_options, scale in _terms(input, options, direction, like):
        sampled = _GridSample.call(data, grid, **{**its_options, "dtype": like.dtype})
        terms.append(sampled if scale is None else sampled * scale)
    return total(terms, like)


def second_derivatives(
    tensors: Tensors, options: Options, direction: Optionals, wanted: Sequence[bool]
) -> tuple[Tensor | None, ...]:
    """Differentiate sum(grad_output * derivative_along(direction)) by the three tensors."""
    grad_output, input, grid = tensors
    gradients = []
    for data, its_options, scale in _terms(input, options, direction, grad_output):
        mask = (wanted[1] and scale is not None, wanted[2])
        if any(mask):
            weighted = grad_output if scale is None else (grad_output * scale).to(grad_output.dtype)
            gradients.append(_GridSampleBackward.wanted((weighted, data, grid), its_options, mask))
    return (
        derivative_along(direction, input, grid, options, grad_output) if wanted[0] else None,
        total([pair[0] for pair in gradients], input),
        total([pair[1] for pair in gradients], grid),
    )


class Sample:
    """What the two forward operators share."""

    @classmethod
    def save(cls, ctx: Any, inputs: Tensors, _output: Any, /) -> None:
        ctx.save_for_backward(*inputs)


class SampleBackward(Sample):
    """What the two backward operators share."""

    call: ClassVar[Callable[..., Any]]
    #: As the function of that name, with the operator's own tensors and options.
    second_derivatives: ClassVar[Callable[..., tuple[Tensor | None, ...]]]

    @classmethod
    def wanted(cls, tensors: Tensors, options: Options, mask: Sequence[bool]) -> Optionals:
        """Return the gradients that the mask asks for, and None for the others."""
        return wanted_only(
            cls.call(*tensors, **options, input_grad=mask[0], grid_grad=mask[1]), mask
        )

    @staticmethod
    def fake(_grad: Tensor, input: Tensor, grid: Tensor, **options: Any) -> Optionals:
        gradients = (input.new_empty(input.shape), grid.new_empty(grid.shape))
        return wanted_only(gradients, _split(options)[1])

    @classmethod
    def gradients(cls, ctx: Any, *grads: Tensor | None) -> Optionals:
        options, wanted = _split(ctx.options)
        direction = wanted_only(grads, wanted)
        return cls.second_derivatives(
            ctx.saved_tensors, options, direction, ctx.needs_input_grad[:3]
        )

    @classmethod
    def tangents(
        cls, inputs: Tensors, options: Options, _results: Tensors, tangents: Any, /
    ) -> Any:
        # The gradients are linear in grad_output. For the rest, second derivatives are symmetric.
        (_, input, grid), (of_grad, *direction), (shared, wanted) = (
            inputs,
            tangents,
            _split(options),
        )
        linear = (None, None) if of_grad is None else cls.call(of_grad, input, grid, **options)
        second = cls.second_derivatives(inputs, shared, direction, (False, *wanted))[1:]
        # PyTorch takes no None for the tangent of a result that could have one.
        sums = [
            total([torch.zeros_like(like), *terms], like) if want else None
            for like, want, *terms in zip((input, grid), wanted, linear, second, strict=True)
        ]
        return or_empty(tuple(sums), inputs[0])


def _split(options: Options) -> tuple[Options, tuple[bool, bool]]:
    """Return a backward operator's options as the forward ones, and which gradients are wanted."""
    wanted = options["input_grad"], options["grid_grad"]
    return without(options, "input_grad", "grid_grad"), wanted


class _GridSample(Sample, Operator):
    schema = f"grid_sample(Tensor input, Tensor grid, {_GRID}, {FORWARD}) -> Tensor"
    kernel = host.grid_sample

    @staticmethod
    def fake(input: Tensor, grid: Tensor, **options: Any) -> Tensor:
        validate("grid_sample", input, grid, **options)
        return input.new_empty(
            (batch_of(input, grid), input.shape[1], *grid.shape[1:-1]), dtype=options["dtype"]
        )

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> Optionals:
        tensors, options = (grad, *ctx.saved_tensors), without(ctx.options, "dtype")
        return _GridSampleBackward.wanted(tensors, options, ctx.needs_input_grad[:2])

    @classmethod
    def tangents(cls, inputs: Tensors, options: Options, results: Tensors, tangents: Any, /) -> Any:
        input, grid = inputs
        return derivative_along(tangents, input, grid, options, results[0])


class _GridSampleBackward(SampleBackward, Operator):
    schema = (
        "grid_sample_backward(Tensor grad, Tensor input, Tensor grid,"
        f" {_GRID}, {BACKWARD}) -> (Tensor, Tensor)"
    )
    second_derivatives = staticmethod(second_derivatives)
    kernel = host.grid_sample_backward


def operands_for(mode: str, input: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return the two as autocast would. On CUDA, it widens them only if their types differ.

    Labels keep their type, and have no gradient.
    """
    if mode == "label":
        return detached(input), detached(grid)
    if not autocasting():
        return input, grid
    same = getattr(input, "dtype", None) is getattr(grid, "dtype", None)
    devices = ("cpu",) if same else ("cpu", "cuda")
    return autocast_to_float(input, *devices), autocast_to_float(grid, *devices)


@unscriptable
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
    prefilter: bool = True,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Read a tensor at arbitrary points, as `torch.nn.functional.grid_sample` does.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial), with 1, 2 or 3 spatial axes.
    grid : Tensor
        The points, of shape (N, *points, rank), where `rank` is the number of spatial axes.
        `points` has 1 to 3 axes, so (N, P, 3) is a list of points in a volume.
    mode, padding_mode, align_corners, coords, indexing, fill, prefilter, dtype
        As in `voxlane.grid_sample`. From `coords` on, they are additions to PyTorch's arguments.

    Returns
    -------
    Tensor
        The samples, of shape (N, C, *points), differentiable with respect to `input` and `grid`.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> row = torch.tensor([[[10.0, 20.0, 40.0]]])
    >>> shift = torch.full((1, 3, 1), 0.5)
    >>> vt.grid_sample(row, shift, padding_mode="border", coords="displacement")
    tensor([[[15., 30., 40.]]])
    """
    input, grid = operands_for(mode, input, grid)
    output: Tensor = _GridSample.call(
        input,
        grid,
        mode=mode,
        padding_mode=padding_mode,
        align_corners=align_corners,
        fill=fill,
        coords=coords,
        indexing=indexing,
        derivative=[0, 0, 0],
        prefilter=prefilter,
        dtype=dtype,
    )
    return output
