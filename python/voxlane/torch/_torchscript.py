"""TorchScript, which can trace the functions but not compile their source."""

import re
from collections.abc import Callable
from numbers import Integral
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from voxlane._core import Error
from voxlane.torch._internals import tree_map_only

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LIBRARY = torch.library.Library("voxlane", "FRAGMENT")
_NUMBER = re.compile(r"\b(SymInt|int|float)\b")


def _as_tensors(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_tensors(item) for item in value]
    if value is None or isinstance(value, Tensor):
        return value
    dtype = torch.int64 if isinstance(value, Integral) else torch.float64
    return torch.scalar_tensor(value, dtype=dtype, device="cpu")


def traceable(schema: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return what to call in the function's place while `torch.jit.trace` is watching.

    A trace follows a size only as a tensor. So it records an operator of its own, whose schema has
    tensors for numbers, and which calls the function with their values in each run.
    """
    signature = schema.partition("->")[0]
    name = f"traced_{signature.partition('(')[0]}"
    numeric = [bool(_NUMBER.search(parameter)) for parameter in signature.split(",")]

    def converted(arguments: tuple[Any, ...], convert: Callable[[Any], Any]) -> list[Any]:
        pairs = zip(arguments, numeric, strict=False)  # The dispatcher omits defaults at the end.
        return [convert(a) if number else a for a, number in pairs]

    def kernel(*arguments: Any) -> Any:
        return function(*converted(arguments, lambda a: tree_map_only(Tensor, Tensor.item, a)))

    _LIBRARY.define(f"traced_{_NUMBER.sub('Tensor', schema)}")
    _LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")
    operator = getattr(torch.ops.voxlane, name).default
    return lambda *arguments: operator(*converted(arguments, _as_tensors))


def unscriptable(function: _Function) -> _Function:
    """Have `torch.jit.script` say what to do, where it would stumble over some line of ours."""

    def refuse() -> NoReturn:
        raise Error(
            f"{function.__name__}: torch.jit.script cannot compile the functions of voxlane.torch;"
            " use torch.jit.trace, torch.export or torch.compile"
        )

    function.__prepare_scriptable__ = refuse  # type: ignore[attr-defined]
    return function
