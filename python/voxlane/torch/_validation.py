"""Validates a call on fake or meta tensors by making its real plan, so that no rule is repeated."""

import contextlib
from typing import Any, NoReturn

import torch
from torch import Tensor

from voxlane import _core
from voxlane.torch._internals import tree_map_only


class DataDependentSize(Exception):
    """A size is not known until the program runs."""


class _Planned(Exception):
    """The plan is made, so the call is valid."""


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
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in _core.dtypes:
        raise _core.Error(f"{subject}: {name} has type {tensor.dtype}, expected a standard type")
    return tensor, 0, _core.dtypes.index(dtype), shape, strides


def _allocate(*_: object) -> NoReturn:
    raise _Planned


_host = _core.Host(_describe, _allocate, 0, 0)


def validate(method: str, *tensors: Tensor, **options: Any) -> None:
    """Raise what the host's method would raise before it allocates its result."""
    with contextlib.suppress(DataDependentSize, _Planned):
        getattr(_host, method)(*tensors, **tree_map_only(torch.SymInt, size_hint, options))
