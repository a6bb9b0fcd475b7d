"""Differentiates a registered operator in both modes, as PyTorch does its own.

`torch.library.register_autograd` drops forward-mode tangents, and torch.func refuses it.
"""

import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKeySet, Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import Function, _SingleLevelFunction

from voxlane._core import Error

_Rule = Callable[..., Any]


def function_of(name: str, base: type = Function, **methods: _Rule) -> _Rule:
    """Return the `apply` of a new autograd function."""
    members = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(f"Voxlane{name.title().replace('_', '')}", (base,), members)
    return function.apply  # type: ignore[no-any-return]


def _called_by_inductor() -> bool:
    """Its code would overwrite our result in place, and leave the tangent as it was."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "torch._inductor.output_code" in modules


def _may_have_tangents(keys: DispatchKeySet, tensors: tuple[Tensor, ...]) -> bool:
    """The tensors are asked, since a graph opens a dual level without telling Python."""
    if keys.has(torch.DispatchKey.Python):  # A tracer or a subclass would see the question.
        return True
    return any(
        not tensor.is_inference() and torch._unpack_dual(tensor, 0)[1] is not None
        for tensor in tensors
    )


def autograd_kernel(
    name: str, operator: Any, tensors: int, setup_context: _Rule, gradients: _Rule, tangents: _Rule
) -> _Rule:
    """Return an operator's kernel for the Autograd key, given the rules of `Operator`.

    Under torch.func it runs once for each level. A Function switches differentiation off inside
    itself, which would hide its work from the outer levels, so each part switches it back on.
    """

    def redispatch(keys: DispatchKeySet, inputs: tuple[Any, ...]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return operator.redispatch(keys & torch._C._after_autograd_keyset, *inputs)

    def forward(ctx: Any, *arguments: Any) -> Any:
        inputs, (keys, reverse_mode, forward_mode) = arguments[:-1], arguments[-1]
        with torch.set_grad_enabled(reverse_mode), _set_fwd_grad_enabled(forward_mode):
            output = redispatch(keys, inputs)
        if reverse_mode and any(ctx.needs_input_grad):
            setup_context(ctx, inputs, output)
        ctx.options = inputs[tensors:]
        ctx.save_for_forward(
            *inputs[:tensors], *(output if isinstance(output, tuple) else [output])
        )
        ctx.set_materialize_grads(False)  # A tangent of zeros would turn an infinity into NaN.
        return output

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found = gradients(ctx, *grads) if any(grad is not None for grad in grads) else ()
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))

    def jvp(ctx: Any, *of_arguments: Tensor | None) -> Any:
        inputs, results = ctx.saved_tensors[:tensors], ctx.saved_tensors[tensors:]
        if not (results[0].is_floating_point() or results[0].is_complex()):
            return None
        if _called_by_inductor():
            raise Error(
                f"{name}: compiled code cannot carry a dual tensor's tangent;"
                " call torch.func.jvp inside the compiled function"
            )
        with _set_fwd_grad_enabled(True):
            primals = [torch._unpack_dual(tensor, 0)[0] for tensor in inputs]
            return tangents((*primals, *ctx.options), results, of_arguments[:tensors])

    whole, one_level = (
        function_of(name, base, forward=forward, backward=backward, jvp=jvp)
        for base in (Function, _SingleLevelFunction)
    )

    def kernel(keys: DispatchKeySet, *inputs: Any) -> Any:
        reverse_mode, forward_mode = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
        if torch._C._are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                return one_level(*inputs, (keys, reverse_mode, forward_mode))
        if (reverse_mode and any(tensor.requires_grad for tensor in inputs[:tensors])) or (
            forward_mode and _may_have_tangents(keys, inputs[:tensors])
        ):
            return whole(*inputs, (keys, reverse_mode, forward_mode))
        return redispatch(keys, inputs)

    return kernel
