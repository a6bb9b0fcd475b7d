"""Strided copy. It is linear, so forward and backward are each other's gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxlane.torch._internals import jit_tracing, transforming
from voxlane.torch._operator import Operator, as_list, without
from voxlane.torch._tensors import host
from voxlane.torch._torchscript import traceable, unscriptable
from voxlane.torch._validation import validate

_VIEW = "SymInt[] size, SymInt[] stride, SymInt storage_offset"


def _is_strided(value: object) -> bool:
    """Anything else goes on untouched to the extension, which says what is wrong with it."""
    return isinstance(value, Tensor) and value.layout is torch.strided


class StridedCopy(Operator):
    """The storage is the input's own elements, in row-major order."""

    schema = f"as_strided_copy(Tensor input, {_VIEW}) -> Tensor"

    @staticmethod
    def kernel(input: Tensor, **view: Any) -> Tensor:
        return host.as_strided_copy(input.contiguous() if _is_strided(input) else input, **view)

    @staticmethod
    def fake(input: Tensor, **view: Any) -> Tensor:
        validate("as_strided_copy", input.new_empty(input.shape), **view)
        return input.new_empty(view["size"])

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        return (_StridedCopyBackward.call(grad, input_shape=ctx.input_shape, **ctx.options),)


class _StridedCopyBackward(Operator):
    schema = f"as_strided_copy_backward(Tensor grad, SymInt[] input_shape, {_VIEW}) -> Tensor"
    kernel = host.as_strided_copy_backward

    @staticmethod
    def fake(grad: Tensor, input_shape: Sequence[int], **_view: Any) -> Tensor:
        return grad.new_empty(input_shape)

    @staticmethod
    def gradients(ctx: Any, grad: Tensor) -> tuple[Tensor]:
        return (StridedCopy.call(grad, **without(ctx.options, "input_shape")),)


def whole_storage(input: Tensor) -> tuple[Tensor, int]:
    """Return a contiguous alias of the input's storage, and where the input starts in it."""
    elements = input.untyped_storage().nbytes() // input.element_size()
    if input.is_contiguous() and input.numel() == elements:
        return input, 0
    return input.as_strided((elements,), (1,), 0), int(input.storage_offset())


def _unexpanded(input: Tensor) -> Tensor:
    """Return the input without the repeats that `expand` adds, which Inductor would write out."""
    for axis, stride in enumerate(input.stride()):
        if stride == 0:
            input = input[(*[slice(None)] * axis, slice(1))]
    return input


def _span_of(input: Tensor) -> Tensor:
    """Return the storage from the input's first element to its last, in row-major order."""
    strides = input.stride()
    order: list[int] = []
    for axis, stride in enumerate(strides):  # Dynamo cannot sort by symbolic strides.
        order.insert(len([other for other in strides[:axis] if other >= stride]), axis)
    # Unlike `as_strided`, this means the same however a compiler lays the input out.
    ordered = input.permute(order)
    if ordered.is_contiguous():
        return ordered
    span = 1 + sum((n - 1) * stride for n, stride in zip(input.shape, strides, strict=True))
    return input.as_strided((span,), (1,))


def _storage_and_offset(input: Tensor, offset: int | None, compiling: bool) -> tuple[Tensor, int]:
    """Return a tensor whose elements are those of the storage, and where the view starts in it."""
    # Compilers and transforms hide the storage, so a view may show only the input's own span.
    if compiling:
        from voxlane.torch import _traced_layout  # noqa: PLC0415  It is slow to import.

        input = _unexpanded(input)
        _traced_layout.expect_eager_layout(input, offset is not None)
        return _span_of(input), 0 if offset is None else offset
    if transforming():
        return _span_of(input), 0 if offset is None else offset - int(input.storage_offset())
    storage, start = whole_storage(input)
    return storage, start if offset is None else offset


@unscriptable
def as_strided_copy(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """Copy a strided view of a tensor's storage, as `torch.as_strided_copy` does.

    Parameters
    ----------
    input : Tensor
        The tensor whose storage is read.
    size : sequence of int
        The view's shape.
    stride : sequence of int
        The view's step along each axis, in elements. Unlike in PyTorch, it may be negative.
    storage_offset : int, optional
        Where the view starts in the storage. The default is the input's own offset.

    Returns
    -------
    Tensor
        A contiguous tensor of shape `size`, differentiable with respect to `input`.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> vt.as_strided_copy(torch.arange(4), size=(4,), stride=(-1,), storage_offset=3)
    tensor([3, 2, 1, 0])
    """
    size, stride = as_list(size), as_list(stride)
    compiling = torch.compiler.is_compiling()
    if not compiling and jit_tracing():
        output: Tensor = _traced(input, size, stride, storage_offset)
    else:
        if _is_strided(input):
            input, storage_offset = _storage_and_offset(input, storage_offset, compiling)
        output = StridedCopy.call(input, size=size, stride=stride, storage_offset=storage_offset)
    return output


#: The whole function is recorded, so that each run of a trace finds its own input's storage.
_traced: Callable[..., Any] = traceable(
    "copy_of_storage(Tensor input, SymInt[] size, SymInt[] stride, SymInt? offset) -> Tensor",
    as_strided_copy,
)
