"""Max-pooling."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Protocol, overload

import torch
from torch import Tensor

from voxlane.torch._operator import Arguments, Operator, Tensors, autocast_to_float, listed
from voxlane.torch._rehearsal import rehearse
from voxlane.torch._tensors import INT64, empty, host, suggests_channels_last
from voxlane.torch._torchscript import unscriptable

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


def _output_shape(input: Tensor, options: tuple[Any, ...]) -> list[int]:
    kernels, strides, paddings, dilations, ceil_mode, rank = options
    shape = list(input.shape[:-rank])
    for axis, size in enumerate(input.shape[-rank:]):
        kernel, stride, padding, dilation = (
            values[axis % len(values)]
            for values in (kernels, strides or kernels, paddings or [0], dilations or [1])
        )
        room = size + 2 * padding - (kernel - 1) * dilation - 1
        steps = room // stride
        if ceil_mode:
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

    @staticmethod
    def kernel(input: Tensor, *options: Any) -> Tensor:
        return host.max_pool(input, options, None, (None, None))[0]

    @staticmethod
    def fake(input: Tensor, *options: Any) -> Tensor:
        rehearse("max_pool", input, options, None, (None, None))
        return _dense_like(input, _output_shape(input, options), options[-1], False, input.dtype)

    @classmethod
    def save(cls, ctx: Any, inputs: tuple[Any, ...], _output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        indices = _MaxPoolWithIndices.call(ctx.saved_tensors[0].detach(), *ctx.options)[1]
        return (_MaxPoolBackward.call(grad, indices, ctx.input_shape, *ctx.options),)

    @classmethod
    def tangents(cls, inputs: Arguments, _results: Tensors, tangents: Arguments, /) -> Any:
        indices = _MaxPoolWithIndices.call(inputs[0].detach(), *inputs[1:])[1]
        return _gather(tangents[0], indices, inputs[-1])


class _MaxPoolWithIndices(Operator):
    schema = f"max_pool_with_indices(Tensor input, {_OPTIONS}) -> (Tensor, Tensor)"
    per_item = True

    @staticmethod
    def kernel(input: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        return host.max_pool(input, options, INT64, (None, None))

    @staticmethod
    def fake(input: Tensor, *options: Any) -> tuple[Tensor, ...]:
        rehearse("max_pool", input, options, INT64, (None, None))
        shape = _output_shape(input, options)
        return tuple(
            _dense_like(input, shape, options[-1], True, dtype)
            for dtype in (input.dtype, torch.int64)
        )

    @classmethod
    def save(cls, ctx: Any, _inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)  # Or autograd would fill a gradient for the indices.
        ctx.save_for_backward(output[1])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None]:
        if grad is None:
            return (None,)
        return (_MaxPoolBackward.call(grad, *ctx.saved_tensors, ctx.input_shape, *ctx.options),)

    @classmethod
    def tangents(cls, inputs: Arguments, results: Tensors, tangents: Arguments, /) -> Any:
        return _gather(tangents[0], results[1], inputs[-1]), None


class _MaxPoolBackward(Operator):
    schema = (
        "max_pool_backward(Tensor grad, Tensor indices, SymInt[] input_shape,"
        f" {_OPTIONS}) -> Tensor"
    )
    tensors = 2

    @staticmethod
    def kernel(grad: Tensor, indices: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
        return host.max_pool_backward(grad, indices, shape, options, None)

    @staticmethod
    def fake(grad: Tensor, indices: Tensor, shape: Sequence[int], *options: Any) -> Tensor:
        return _dense_like(indices, shape, options[-1], False, grad.dtype)

    @classmethod
    def save(cls, ctx: Any, inputs: tuple[Any, ...], _output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _gather(grad, ctx.saved_tensors[0], ctx.options[-1]), None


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
        options = (
            listed(kernel_size),
            listed(stride),
            listed(padding),
            listed(dilation),
            ceil_mode,
            rank,
        )
        if return_indices:
            return _MaxPoolWithIndices.call(input, *options)
        if getattr(input, "requires_grad", False) and torch.is_grad_enabled():
            return _MaxPoolWithIndices.call(input, *options)[0]
        return _MaxPool.call(input, *options)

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
