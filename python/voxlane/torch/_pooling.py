"""Max-pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Protocol, overload

import torch
from torch import Tensor

from voxlane.torch._operator import Operator, Options, Tensors, as_list, autocast_to_float
from voxlane.torch._tensors import empty, host, suggests_channels_last
from voxlane.torch._torchscript import unscriptable
from voxlane.torch._validation import validate

_OPTIONS = (
    "int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode, int rank"
)
_Sizes = int | Sequence[int]


def _dense_like(
    like: Tensor, shape: Sequence[int], rank: int, follows_1d: bool, dtype: torch.dtype
) -> Tensor:
    if like.dim() == rank + 2:
        return empty(like, shape, (rank > 1 or follows_1d) and suggests_channels_last(like), dtype)
    last = rank == 3 and not like.is_contiguous() and like.movedim(0, -1).is_contiguous()
    return empty(like, (1, *shape), last, dtype)[0]


def _output_shape(input: Tensor, options: Options) -> list[int]:
    kernels, rank = options["kernel_size"], options["rank"]
    lists = (
        kernels,
        options["stride"] or kernels,
        options["padding"] or [0],
        options["dilation"] or [1],
    )
    shape = list(input.shape[:-rank])
    for axis, size in enumerate(input.shape[-rank:]):
        kernel, stride, padding, dilation = (values[axis % len(values)] for values in lists)
        room = size + 2 * padding - (kernel - 1) * dilation - 1
        steps = room // stride
        if options["ceil_mode"]:
            steps = torch.sym_min((room + stride - 1) // stride, (size + padding - 1) // stride)
        shape.append(steps + 1)
    return shape


def _gather(tensor: Tensor, indices: Tensor, rank: int) -> Tensor:
    # Unlike flatten, reshape works on the batches of torch.autograd.functional.
    planes = tensor.reshape(*tensor.shape[:-rank], math.prod(tensor.shape[-rank:]))
    return planes.gather(-1, indices.flatten(-rank)).view(indices.shape)


class _MaxPool(Operator):
    schema = f"max_pool(Tensor input, {_OPTIONS}) -> Tensor"
    per_item = True
    kernel = host.max_pool

    @staticmethod
    def fake(input: Tensor, **options: Any) -> Tensor:
        validate("max_pool", input, **options)
        return _dense_like(
            input, _output_shape(input, options), options["rank"], False, input.dtype
        )

    @classmethod
    def save(cls, ctx: Any, inputs: Tensors, _output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        indices = _MaxPoolWithIndices.call(ctx.saved_tensors[0].detach(), **ctx.options)[1]
        return (_MaxPoolBackward.call(grad, indices, input_shape=ctx.input_shape, **ctx.options),)

    @classmethod
    def tangents(
        cls, inputs: Tensors, options: Options, _results: Tensors, tangents: Any, /
    ) -> Any:
        indices = _MaxPoolWithIndices.call(inputs[0].detach(), **options)[1]
        return _gather(tangents[0], indices, options["rank"])


class _MaxPoolWithIndices(Operator):
    schema = f"max_pool_with_indices(Tensor input, {_OPTIONS}) -> (Tensor, Tensor)"
    per_item = True
    kernel = host.max_pool_with_indices

    @staticmethod
    def fake(input: Tensor, **options: Any) -> tuple[Tensor, ...]:
        validate("max_pool_with_indices", input, **options)
        shape = _output_shape(input, options)
        return tuple(
            _dense_like(input, shape, options["rank"], True, dtype)
            for dtype in (input.dtype, torch.int64)
        )

    @classmethod
    def save(cls, ctx: Any, _inputs: Tensors, output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)  # Or autograd would fill a gradient for the indices.
        ctx.save_for_backward(output[1])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None]:
        if grad is None:
            return (None,)
        (indices,) = ctx.saved_tensors
        return (_MaxPoolBackward.call(grad, indices, input_shape=ctx.input_shape, **ctx.options),)

    @classmethod
    def tangents(
        cls, _inputs: Tensors, options: Options, results: Tensors, tangents: Any, /
    ) -> Any:
        return _gather(tangents[0], results[1], options["rank"]), None


class _MaxPoolBackward(Operator):
    schema = (
        "max_pool_backward(Tensor grad, Tensor indices, SymInt[] input_shape,"
        f" {_OPTIONS}) -> Tensor"
    )
    kernel = host.max_pool_backward

    @staticmethod
    def fake(
        grad: Tensor, indices: Tensor, input_shape: Sequence[int], rank: int, **_: Any
    ) -> Tensor:
        return _dense_like(indices, input_shape, rank, False, grad.dtype)

    @classmethod
    def save(cls, ctx: Any, inputs: Tensors, _output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _gather(grad, ctx.saved_tensors[0], ctx.options["rank"]), None

    @classmethod
    def tangents(
        cls, inputs: Tensors, options: Options, _results: Tensors, tangents: Any, /
    ) -> Any:
        return cls.call(tangents[0], inputs[1], **options)


class _MaxPoolFunction(Protocol):
    @overload
    def __call__(
        self,
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = ...,
        padding: _Sizes = ...,
        dilation: _Sizes = ...,
        ceil_mode: bool = ...,
        return_indices: Literal[False] = ...,
    ) -> Tensor: ...
    @overload
    def __call__(
        self,
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = ...,
        padding: _Sizes = ...,
        dilation: _Sizes = ...,
        ceil_mode: bool = ...,
        return_indices: Literal[True] = ...,
    ) -> tuple[Tensor, Tensor]: ...


def _of_rank(rank: int) -> _MaxPoolFunction:
    def max_pool(
        input: Tensor,
        kernel_size: _Sizes,
        stride: _Sizes | None = None,
        padding: _Sizes = 0,
        dilation: _Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        if rank == 3 and not return_indices:
            input = autocast_to_float(input, "cpu")
        with_indices = return_indices or (
            getattr(input, "requires_grad", False) and torch.is_grad_enabled()
        )
        result = (_MaxPoolWithIndices.call if with_indices else _MaxPool.call)(
            input,
            kernel_size=as_list(kernel_size),
            stride=as_list(stride),
            padding=as_list(padding),
            dilation=as_list(dilation),
            ceil_mode=ceil_mode,
            rank=rank,
        )
        return result[0] if with_indices and not return_indices else result

    max_pool.__name__ = max_pool.__qualname__ = f"max_pool{rank}d"
    max_pool.__doc__ = f"""Take window maxima, as `torch.nn.functional.max_pool{rank}d` does.

    Parameters
    ----------
    input : Tensor
        The data, of shape (N, C, *spatial) or (C, *spatial), where `spatial` is {rank}D.
    kernel_size, stride, padding, dilation, ceil_mode, return_indices
        As in `voxlane.max_pool`, except that both ends of an axis have the same padding.

    Returns
    -------
    values : Tensor
        The maxima, differentiable with respect to `input`.
    indices : Tensor
        Only with `return_indices`. The int64 index of each maximum in the flattened spatial axes.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.max_pool{rank}d(torch.rand{(1, 3) + (8,) * rank}, 2).shape
    torch.Size({[1, 3] + [4] * rank})
    """
    return unscriptable(max_pool)


max_pool1d = _of_rank(1)
max_pool2d = _of_rank(2)
max_pool3d = _of_rank(3)
