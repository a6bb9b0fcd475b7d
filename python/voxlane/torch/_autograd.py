"""Differentiates a registered operator in both modes, as PyTorch does its own.

`torch.library.register_autograd` drops forward-mode tangents, and torch.func refuses it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import DispatchKeySet, Tensor
from torch.autograd import Function

from voxlane._core import Error
from voxlane.torch import _internals
from voxlane.torch._internals import set_forward_grad_enabled, unpack_dual

_Rule = Callable[..., Any]


def function_of(name: str, base: type = Function, **methods: _Rule) -> _Rule:
    """Return the `apply` of a new autograd function."""
    members = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(f"Voxlane{name.title().replace('_', '')}", (base,), members)
    return function.apply  # type: ignore[no-any-return]


def _may_have_tangents(keys: DispatchKeySet, tensors: tuple[Tensor, ...]) -> bool:
    """The tensors are asked, since a graph opens a dual level without telling Python."""
    if keys.has(torch.DispatchKey.Python):  # A tracer or a subclass would see the question.
        return True
    return any(
        not tensor.is_inference() and unpack_dual(tensor, 0)[1] is not None for tensor in tensors
    )


def autograd_kernel(name: str, operator: Any, rules: Any) -> _Rule:
    """Return a registered operator's kernel for the Autograd key. `rules` is its `Operator`.

    Under torch.func it runs once for each level. A Function switches differentiation off inside
    itself, which would hide its work from the outer levels, so each part switches it back on.
    """
    count = rules.tensor_count

    def forward(ctx: Any, *arguments: Any) -> Any:
        inputs, (keys, reverse_mode, forward_mode) = arguments[:-1], arguments[-1]
        with torch.set_grad_enabled(reverse_mode), set_forward_grad_enabled(forward_mode):
            output = _internals.redispatch_below_autograd(operator, keys, *inputs)
        ctx.options, ctx.input_shape = rules.options_in(inputs), inputs[0].shape
        if reverse_mode and any(ctx.needs_input_grad):
            rules.save(ctx, inputs[:count], output)
        ctx.save_for_forward(*inputs[:count], *(output if isinstance(output, tuple) else [output]))
        ctx.set_materialize_grads(False)  # A tangent of zeros would turn an infinity into NaN.
        return output

    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        found = rules.gradients(ctx, *grads) if any(grad is not None for grad in grads) else ()
        return (*found, *[None] * (len(ctx.needs_input_grad) - len(found)))

    def jvp(ctx: Any, *of_arguments: Tensor | None) -> Any:
        inputs, results = ctx.saved_tensors[:count], ctx.saved_tensors[count:]
        if not (results[0].is_floating_point() or results[0].is_complex()):
            return None
        # Its code would overwrite our result in place, and leave the tangent as it was.
        if _internals.called_by_inductor():
            raise Error(
                f"{name}: compiled code cannot carry a dual tensor's tangent;"
                " call torch.func.jvp inside the compiled function"
            )
        with set_forward_grad_enabled(True):
            primals = [unpack_dual(tensor, 0)[0] for tensor in inputs]
            return rules.tangents(primals, ctx.options, results, of_arguments[:count])

    whole, one_level = (
        function_of(name, base, forward=forward, backward=backward, jvp=jvp)
        for base in (Function, _internals.SingleLevelFunction)
    )

    def kernel(keys: DispatchKeySet, *inputs: Any) -> Any:
        reverse_mode, forward_mode = torch.is_grad_enabled(), _internals.forward_grad_enabled()
        if _internals.transforming():
            with _internals.single_level_functions():
                return one_level(*inputs, (keys, reverse_mode, forward_mode))
        if (reverse_mode and any(tensor.requires_grad for tensor in inputs[:count])) or (
            forward_mode and _may_have_tangents(keys, inputs[:count])
        ):
            return whole(*inputs, (keys, reverse_mode, forward_mode))
        return _internals.redispatch_below_autograd(operator, keys, *inputs)

    return kernel
