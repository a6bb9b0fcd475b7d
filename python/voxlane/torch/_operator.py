"""One definition of an operator, reached by the cheapest way that the caller's context allows."""

import ast
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_compiling

from voxlane._core import Error, Replayer
from voxlane.torch._autograd import autograd_kernel, function_of
from voxlane.torch._internals import (
    autocasting,
    dispatch_mode_count,
    jit_tracing,
    lacks_memory,
    observing,
    tree_map,
)
from voxlane.torch._tensors import host
from voxlane.torch._torchscript import traceable

Options = dict[str, Any]
Tensors = Sequence[Tensor]
Optionals = Sequence[Tensor | None]

_LIBRARY = torch.library.Library("voxlane", "DEF")
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)
_SEQUENCES = (list, tuple, range)
_NARROW = (torch.float16, torch.bfloat16)
_PLAIN = (Tensor, torch.nn.Parameter)


def _is_watched(tensors: Tensors) -> bool:
    """Whether anything but a compiler, a trace or reverse mode would see a call."""
    for tensor in tensors:
        if tensor.is_meta if type(tensor) in _PLAIN else isinstance(tensor, Tensor):
            return True
    return observing()


def _in_onnx_export() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _exporting_to_onnx() -> bool:
    """Whether this very thread is tracing for ONNX."""
    return dispatch_mode_count() > 0 and _in_onnx_export()


def _lowered(name: str, *tensors: Tensor, **options: Any) -> Any:
    from voxlane.torch._onnx import lowered  # noqa: PLC0415  It imports the operators.

    return lowered(name, *tensors, **options)


class Operator:
    """A registered operator: subclass it with a schema and the rules below.

    `call`, `kernel` and `fake` take the schema's tensors by position, and its options by name.
    Going through PyTorch's dispatcher costs more than a small kernel, so `call` does that only when
    something is watching: a compiler, a tracer, a transform, forward mode or a tensor subclass.
    A call that is like a recent one skips `kernel` too, and runs the plan that it ran then.
    """

    schema: ClassVar[str]
    #: Whether `vmap` can make its axis part of the batch of the one tensor, rather than loop.
    per_item: ClassVar[bool] = False
    #: Computes the result. A part that it leaves None is an empty tensor to the dispatcher.
    kernel: ClassVar[Callable[..., Any]]
    #: Returns an empty result.
    fake: ClassVar[Callable[..., Any]]
    #: Takes the context and the result's gradients; returns those of the tensors.
    gradients: ClassVar[Callable[..., Optionals]]

    call: ClassVar[Callable[..., Any]]
    tensor_count: ClassVar[int]
    #: Each option of the schema, with its default if it has one.
    _defaults: ClassVar[Options]

    @classmethod
    def save(cls, ctx: Any, inputs: Tensors, output: Any, /) -> None:
        """Keep what `gradients` needs, beside `ctx.options` and `ctx.input_shape`."""

    @classmethod
    def tangents(
        cls, _inputs: Tensors, options: Options, _results: Tensors, tangents: Any, /
    ) -> Any:
        """Return the results' tangents, given that of each input tensor, or None where it has none.

        This rule is for an operator that is linear in its one tensor.
        """
        return cls.call(tangents[0], **options)

    @classmethod
    def call_into(cls, out: Tensor | None, *tensors: Tensor, **options: Any) -> Any:
        """`call` for a result without a gradient. Where something is watching, it is a copy."""
        if out is None:
            return cls.call(*tensors, **options)
        if not (is_compiling() or jit_tracing() or _is_watched((*tensors, out))):
            cls.kernel(*tensors, **options, out=out)
            torch.autograd.graph.increment_version(out)
            return out
        result = cls.call(*tensors, **options)
        if (out.shape, out.dtype) != (result.shape, result.dtype):
            raise Error(
                f"{cls.schema.partition('(')[0]}: out is {out.dtype} {tuple(out.shape)},"
                f" expected {result.dtype} {tuple(result.shape)}"
            )
        return out.copy_(result)

    @classmethod
    def options_in(cls, arguments: Sequence[Any]) -> Options:
        """Name the options among the dispatcher's arguments, which omit defaults at the end."""
        return cls._defaults | dict(zip(cls._defaults, arguments[cls.tensor_count :], strict=False))

    def __init_subclass__(cls) -> None:
        name, _, signature = cls.schema.partition(") ->")[0].partition("(")
        parameters = re.findall(r"(\S+) (\w+)(?:=(\S+))?", signature.replace(",", " "))
        cls._defaults = {
            option: ast.literal_eval(default or "None")
            for kind, option, default in parameters
            if kind != "Tensor"
        }
        cls.tensor_count = count = len(parameters) - len(cls._defaults)
        kernel = Replayer(host, cls.kernel)

        def by_position(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *arguments: or_empty(
                function(*arguments[:count], **cls.options_in(arguments)), arguments[0]
            )

        def forward(ctx: Any, *arguments: Any) -> Any:
            tensors, ctx.options, ctx.input_shape = (
                arguments[:-1],
                arguments[-1],
                arguments[0].shape,
            )
            output = kernel(*tensors, **arguments[-1])
            cls.save(ctx, tensors, output)
            return output

        def backward(ctx: Any, *grads: Tensor) -> Optionals:
            return (*cls.gradients(ctx, *grads), None)

        _LIBRARY.define(cls.schema, tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, by_position(kernel), "CompositeExplicitAutograd")
        registered = getattr(torch.ops.voxlane, name).default
        torch.library.register_fake(registered, by_position(cls.fake), lib=_LIBRARY)
        differentiated = autograd_kernel(name, registered, cls)

        def above_autograd(keys: torch.DispatchKeySet, *arguments: Any) -> Any:
            if _exporting_to_onnx():  # A graph that was captured earlier.
                return _lowered(name, *arguments[:count], **cls.options_in(arguments))
            return differentiated(keys, *arguments)

        _LIBRARY.impl(name, above_autograd, "Autograd", with_keyset=True)
        torch.library.register_vmap(registered, cls._vmap, lib=_LIBRARY)
        eager = function_of(name, forward=forward, backward=backward)

        def call(*tensors: Any, **options: Any) -> Any:
            if is_compiling():
                if not torch.compiler.is_dynamo_compiling() and _exporting_to_onnx():
                    return _lowered(name, *tensors, **cls._defaults | options)
                return registered(*tensors, **options)
            if jit_tracing():
                if _in_onnx_export():
                    raise Error(f"{name}: torch.onnx.export has dynamo=False, expected True")
                return traced(*tensors, *(cls._defaults | options).values())
            needs_grad = False
            for tensor in tensors:
                if type(tensor) not in _PLAIN:  # The kernel says what is wrong with other objects.
                    all_tensors = all(isinstance(each, Tensor) for each in tensors)
                    return (registered if all_tensors else kernel)(*tensors, **options)
                needs_grad = needs_grad or (is_grad_enabled() and tensor.requires_grad)
            if observing():
                return registered(*tensors, **options)
            try:
                return eager(*tensors, options) if needs_grad else kernel(*tensors, **options)
            except RuntimeError:
                # These are rare, so no call pays to look for them first.
                if not any(map(lacks_memory, tensors)):
                    raise
            return registered(*tensors, **options)

        traced = traceable(cls.schema, by_position(call))
        cls.call = staticmethod(call)

    @classmethod
    def _vmap(cls, info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        options = cls.options_in(arguments)
        tensors = [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(arguments[: cls.tensor_count], in_dims, strict=False)
        ]
        if cls.per_item:
            folded = cls.call(tensors[0].flatten(0, 1), **options)
            return tree_map(lambda part: part.unflatten(0, tensors[0].shape[:2]), folded), 0

        def call(*items: Tensor) -> Any:
            return or_empty(cls.call(*items, **options), items[0])

        if info.batch_size == 0:  # One item of zeros shows the results' shapes.
            item = call(*[tensor.sum(0, dtype=tensor.dtype) for tensor in tensors])
            return tree_map(lambda part: part[None][:0], item), 0
        results = [call(*slices) for slices in zip(*tensors, strict=True)]
        return tree_map(lambda *parts: torch.stack(parts), *results), 0


def or_empty(result: Any, like: Tensor) -> Any:
    """Return a result as a schema must have it: with an empty tensor for each part that is None."""
    if not isinstance(result, tuple):
        return result
    return tuple(like.new_empty(0) if part is None else part for part in result)


def without(options: Options, *names: str) -> Options:
    """Return the other options."""
    others = options.copy()
    for name in names:
        others.pop(name, None)
    return others


def as_list(value: Any) -> list[Any]:
    """Return an option as the list that a schema takes: a new one, since autograd keeps it."""
    if value is None:
        return []
    if type(value) is int:
        return [value]
    if type(value) is tuple:
        return list(value)
    if isinstance(value, Tensor) and not is_compiling() and jit_tracing():
        return list(value.flatten().unbind())  # As numbers, they would be constants of the trace.
    if not isinstance(value, _NUMBERS) and hasattr(value, "tolist"):
        value = value.tolist()
    return list(value) if isinstance(value, _SEQUENCES) else [value]


def detached(tensor: Tensor) -> Tensor:
    """Return an operand of a result that has no gradient. The kernel refuses what is no tensor."""
    return tensor.detach() if isinstance(tensor, Tensor) else tensor


def autocast_to_float(tensor: Tensor, *devices: str) -> Tensor:
    """Return the tensor as autocast hands it to an operator that `devices` keep in float32."""
    if not (autocasting() and isinstance(tensor, Tensor) and tensor.dtype in _NARROW):
        return tensor
    device = tensor.device.type
    return tensor.float() if device in devices and torch.is_autocast_enabled(device) else tensor
