"""Validates a call on fake or meta tensors by making its real plan, so that no rule is repeated."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from voxlane import _core
from voxlane.torch._internals import tree_map_only
from voxlane.torch._tensors import code_of


class DataDependentSize(Exception):
    """A size is not known until the program runs."""


class _Planned(Exception):
    """The plan is made, so the call is valid. The arguments are the result's strides."""


def size_hint(size: int | torch.SymInt) -> int:
    """Return a size's value in the call being traced. `int` would tie the graph to that value."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    if value is None:
        raise DataDependentSize
    return int(value)


def _describe(
    tensor: Tensor, subject: str, name: str, _writable: bool
) -> tuple[Tensor, int, int, object, object]:
    shape, strides = ([*map(size_hint, sizes)] for sizes in (tensor.shape, tensor.stride()))
    return tensor, 0, code_of(tensor.dtype, subject, name), shape, strides


def _allocate(_code: int, _shape: object, strides: tuple[int, ...], _bytes: int) -> NoReturn:
    raise _Planned(*strides)


_host = _core.Host(_describe, _allocate, 0, 0, code_of=code_of)


def validate(method: str, *tensors: Tensor, **options: Any) -> tuple[int, ...] | None:
    """Raise what the host's method would raise before it allocates its result.

    Return the strides that it would choose, or None if they depend on the data.
    """
    try:
        getattr(_host, method)(*tensors, **tree_map_only(torch.SymInt, size_hint, options))
    except _Planned as planned:
        return planned.args
    except DataDependentSize:
        pass
    return None
