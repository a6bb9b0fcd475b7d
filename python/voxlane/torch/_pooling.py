"""Max-pooling."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, overload

import torch
from torch import Tensor

from voxlane.torch._operator import Operator, autocast_to_float, listed
from voxlane.torch._tensors import INT64, empty, host, suggests_channels_last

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


class _MaxPool(Operator):
    """Without `return_indices`, the indices are an empty tensor, and a gradient finds them anew."""

    schema = f"max_pool(Tensor input, {_OPTIONS}, bool return_indices) -> (Tensor, Tensor)"

    @staticmethod
    def kernel(input: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        output, indices = host.max_pool(
            input, options, INT64 if options[-1] else None, (None, None)
        )
        return output, indices if options[-1] else output.new_empty(0, dtype=torch.int64)

    @staticmethod
    def fake(input: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
        shape = _output_shape(input, options[:-1])
        rank, return_indices = options[-2:]
        output = _dense_like(input, shape, rank, return_indices, input.dtype)
        if not return_indices:
            return output, input.new_empty(0, dtype=torch.int64)
        return output, _dense_like(input, shape, rank, True, torch.int64)

    @classmethod
    def save(cls, ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[1] if inputs[-1] else inputs[0])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None]:
        if grad is None:
            return (None,)
        *options, has_indices = ctx.options
        (saved,) = ctx.saved_tensors
        indices = saved if has_indices else _MaxPool.call(saved.detach(), *options, True)[1]
        return (_MaxPoolBackward.call(grad, indices, ctx.input_shape, *options),)

    @classmethod
    def batched(cls, input: Tensor, *options: Any) -> Any:
        output, indices = cls.call(input.flatten(0, 1), *options)
        leading = input.shape[:2]
        indices = indices.unflatten(0, leading) if options[-1] else indices.expand(leading[0], 0)
        return output.unflatten(0, leading), indices


class _MaxPoolBackward(Operator):
    schema = f"max_pool_backward(Tensor grad, Tensor indices, SymInt[] input_shape, {_OPTIONS}) -> Tensor"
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
        (indices,) = ctx.saved_tensors
        first = -ctx.options[-1]
        return grad.flatten(first).gather(-1, indices.flatten(first)).view(indices.shape), None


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
            input = autocast_to_float(input)
        options = (
            listed(kernel_size),
            listed(stride),
            listed(padding),
            listed(dilation),
            ceil_mode,
            rank,
        )
        needs_grad = getattr(input, "requires_grad", False) and torch.is_grad_enabled()
        result = _MaxPool.call(input, *options, bool(return_indices or needs_grad))
        return result if return_indices else result[0]

    max_pool.__name__ = max_pool.__qualname__ = f"max_pool{rank}d"
    max_pool.__doc__ = f"`torch.nn.functional.max_pool{rank}d`."
    return max_pool


max_pool1d = _of_rank(1)
max_pool2d = _of_rank(2)
max_pool3d = _of_rank(3)
