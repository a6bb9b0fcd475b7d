"""One definition of an operator, reached by the cheapest way that the caller's context allows."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map

from voxlane.torch._autograd import autograd_kernel, function_of
from voxlane.torch._torchscript import traceable

Arguments = tuple[Any, ...]
Tensors = Sequence[Tensor]

_LIBRARY = torch.library.Library("voxlane", "DEF")
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_SEQUENCES = (list, tuple, range)
_NARROW = (torch.float16, torch.bfloat16)
_PLAIN = (Tensor, torch.nn.Parameter)
autocasting = torch._C._is_any_autocast_enabled
jit_tracing = torch._C._is_tracing


class Operator:
    """A registered operator: subclass it with a schema and the rules below.

    Going through PyTorch's dispatcher costs more than a small kernel, so `call` does that only when
    something is watching: a compiler, a tracer, a transform, forward mode or a tensor subclass.
    """

    schema: ClassVar[str]
    #: The leading arguments that are tensors.
    tensors: ClassVar[int] = 1
    #: Whether `vmap` can make its axis part of the batch of the one tensor, rather than loop.
    per_item: ClassVar[bool] = False
    #: Computes the result.
    kernel: ClassVar[Callable[..., Any]]
    #: Returns an empty result.
    fake: ClassVar[Callable[..., Any]]
    #: Takes the context and the result's gradients; returns those of the tensors.
    gradients: ClassVar[Callable[..., tuple[Tensor | None, ...]]]
    call: ClassVar[Callable[..., Any]]

    @classmethod
    def save(cls, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Keep what `gradients` needs, beside `ctx.options` and `ctx.input_shape`."""

    @classmethod
    def tangents(cls, inputs: Arguments, _results: Tensors, tangents: Arguments, /) -> Any:
        """Return the results' tangents, given that of each input tensor, or None where it has none.

        This rule is for an operator that is linear in its first tensor.
        """
        return cls.call(tangents[0], *inputs[1:])

    def __init_subclass__(cls) -> None:
        name = cls.schema.partition("(")[0]
        count, kernel = cls.tensors, cls.kernel

        def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.options = inputs[count:]
            ctx.input_shape = inputs[0].shape
            cls.save(ctx, inputs, output)

        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
            return (*cls.gradients(ctx, *grads), *[None] * len(ctx.options))

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = kernel(*inputs)
            setup_context(ctx, inputs, output)
            return output

        _LIBRARY.define(cls.schema, tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        registered = getattr(torch.ops.voxlane, name).default
        torch.library.register_fake(registered, cls.fake, lib=_LIBRARY)
        differentiated = autograd_kernel(
            name, registered, count, setup_context, cls.gradients, cls.tangents
        )
        _LIBRARY.impl(name, differentiated, "Autograd", with_keyset=True)
        torch.library.register_vmap(registered, cls._vmap, lib=_LIBRARY)
        eager = function_of(name, forward=forward, backward=backward)

        def call(*inputs: Any) -> Any:
            if torch.compiler.is_compiling():
                return registered(*inputs)
            if jit_tracing():
                return traced(*inputs)
            watched = (
                torch._C._len_torch_dispatch_stack()
                or torch._C._are_functorch_transforms_active()
                or forward_ad._current_level >= 0
            )
            needs_grad = False
            for tensor in inputs[:count]:
                if not isinstance(tensor, Tensor):
                    return kernel(*inputs)  # Which says what is wrong.
                watched = watched or type(tensor) not in _PLAIN or tensor.is_meta
                needs_grad = needs_grad or tensor.requires_grad
            if watched:
                return registered(*inputs)
            try:
                if needs_grad and torch.is_grad_enabled():
                    return eager(*inputs)
                return kernel(*inputs)
            except RuntimeError:
                # These are rare, so no call pays to look for them first.
                if not any(map(_lacks_memory, inputs[:count])):
                    raise
            return registered(*inputs)

        traced = traceable(cls.schema, call)
        cls.call = staticmethod(call)

    @classmethod
    def _vmap(cls, info: Any, in_dims: tuple[Any, ...], *inputs: Any) -> tuple[Any, Any]:
        options = inputs[cls.tensors :]
        tensors = [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(inputs[: cls.tensors], in_dims, strict=False)
        ]
        if cls.per_item:
            folded = cls.call(tensors[0].flatten(0, 1), *options)
            return tree_map(lambda part: part.unflatten(0, tensors[0].shape[:2]), folded), 0
        if info.batch_size == 0:  # One item of zeros shows the results' shapes.
            item = cls.call(*[tensor.sum(0, dtype=tensor.dtype) for tensor in tensors], *options)
            return tree_map(lambda part: part[None][:0], item), 0
        results = [cls.call(*slices, *options) for slices in zip(*tensors, strict=True)]
        return tree_map(lambda *parts: torch.stack(parts), *results), 0


def _lacks_memory(tensor: Tensor) -> bool:
    """Whether it is a symbol: of zeros, of a batch of gradients, or from a finished transform."""
    functorch = torch._C._functorch
    return (
        tensor._is_zerotensor()
        or functorch.is_legacy_batchedtensor(tensor)
        or functorch.is_functorch_wrapped_tensor(tensor)
    )


def listed(value: Any) -> list[Any]:
    """Return an option as the list that a schema takes: a new one, since autograd keeps it."""
    if value is None:
        return []
    if type(value) is int:
        return [value]
    if type(value) is tuple:
        return list(value)
    if isinstance(value, Tensor) and not torch.compiler.is_compiling() and jit_tracing():
        return list(value.flatten().unbind())  # As numbers, they would be constants of the trace.
    if not isinstance(value, _NUMBERS) and hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, _SEQUENCES) else [value]


def autocast_to_float(tensor: Tensor, *devices: str) -> Tensor:
    """Return the tensor as autocast hands it to an operator that `devices` keep in float32."""
    if not (autocasting() and isinstance(tensor, Tensor) and tensor.dtype in _NARROW):
        return tensor
    device = tensor.device.type
    return tensor.float() if device in devices and torch.is_autocast_enabled(device) else tensor
