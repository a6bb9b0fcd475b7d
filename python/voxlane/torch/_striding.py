"""Strided copy. It is linear, so forward and backward are each other's gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxlane.torch._operator import Operator, listed
from voxlane.torch._rehearsal import rehearse
from voxlane.torch._tensors import host

_VIEW = "SymInt[] size, SymInt[] stride, SymInt storage_offset"


def _is_strided(value: object) -> bool:
    """Anything else goes on untouched to the extension, which says what is wrong with it."""
    return isinstance(value, Tensor) and value.layout is torch.strided


class StridedCopy(Operator):
    """The storage is the input's own elements, in row-major order."""

    schema = f"as_strided_copy(Tensor input, {_VIEW}) -> Tensor"

    @staticmethod
    def kernel(input: Tensor, *view: Any) -> Tensor:
        return host.as_strided_copy(input.contiguous() if _is_strided(input) else input, view, None)

    @staticmethod
    def fake(input: Tensor, *view: Any) -> Tensor:
        rehearse("as_strided_copy", input.new_empty(input.shape), view, None)
        return input.new_empty(view[0])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        return (_StridedCopyBackward.call(grad, ctx.input_shape, *ctx.options),)


class _StridedCopyBackward(Operator):
    schema = f"as_strided_copy_backward(Tensor grad, SymInt[] input_shape, {_VIEW}) -> Tensor"

    @staticmethod
    def kernel(grad: Tensor, shape: Sequence[int], *view: Any) -> Tensor:
        return host.as_strided_copy_backward(grad, shape, view, None)

    @staticmethod
    def fake(grad: Tensor, shape: Sequence[int], *_view: Any) -> Tensor:
        return grad.new_empty(shape)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        return (StridedCopy.call(grad, *ctx.options[1:]),)


def whole_storage(input: Tensor) -> tuple[Tensor, int]:
    """Return a contiguous alias of the input's storage, and where the input starts in it."""
    elements = input.untyped_storage().nbytes() // input.element_size()
    if input.is_contiguous() and input.numel() == elements:
        return input, 0
    return input.as_strided((elements,), (1,), 0), int(input.storage_offset())


def _storage_of(input: Tensor) -> tuple[Tensor, int]:
    if not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active()):
        return whole_storage(input)
    # Compilers and transforms hide the storage, so a view may show only the input's own span.
    if input.is_contiguous():
        return input, 0
    span = 1 + sum((n - 1) * stride for n, stride in zip(input.shape, input.stride(), strict=True))
    return input.as_strided((span,), (1,)), 0


def as_strided_copy(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """`torch.as_strided_copy`: a dense copy of a view of the input's storage."""
    storage, start = _storage_of(input) if _is_strided(input) else (input, 0)
    offset = start if storage_offset is None else storage_offset
    output: Tensor = StridedCopy.call(storage, listed(size), listed(stride), offset)
    return output
