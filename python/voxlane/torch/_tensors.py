"""PyTorch as the extension's host: its tensors, its allocator and its threads."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from voxlane import _core
from voxlane._core import Error

_DTYPES = [getattr(torch, name) for name in _core.dtypes]
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_CPU = torch.device("cpu")
INT64 = _CODES[torch.int64]


def _describe(
    tensor: Any, subject: str, name: str, _writable: bool
) -> tuple[Tensor, int, int, object, object]:
    if not isinstance(tensor, Tensor):
        raise Error(f"{subject}: {name} is a {type(tensor).__name__}, expected a tensor")
    if not tensor.is_cpu:
        raise Error(f"{subject}: {name} is on {tensor.device}, expected the CPU")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error(f"{subject}: {name} is sparse, nested or blocked, expected a strided tensor")
    code = _CODES.get(tensor.dtype)
    if code is None:
        expected = ", ".join(_core.dtypes)
        raise Error(f"{subject}: {name} has type {tensor.dtype}, expected one of {expected}")
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_neg().resolve_conj()
    return tensor, tensor.data_ptr(), code, tensor.shape, tensor.stride()


def _allocate(code: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[Tensor, int]:
    tensor = torch.empty_strided(shape, strides, dtype=_DTYPES[code], device=_CPU)
    return tensor, tensor.data_ptr()


def _thread_functions() -> tuple[int, int]:
    """Return the addresses of PyTorch's parallel loop and thread count, or zeros without them."""
    for name in ("libtorch_cpu.so", Path(torch.__file__).parent / "lib" / "libtorch_cpu.dylib"):
        try:
            library = ctypes.CDLL(str(name), mode=os.RTLD_NOLOAD)
            loop, count = library.torch_parallel_for, library.torch_get_num_threads
        except (AttributeError, OSError):
            continue
        return ctypes.cast(loop, ctypes.c_void_p).value or 0, ctypes.cast(
            count, ctypes.c_void_p
        ).value or 0
    return 0, 0


host: "_core.Host[Tensor]" = _core.Host(_describe, _allocate, *_thread_functions())


def suggests_channels_last(tensor: Tensor) -> bool:
    """Return whether PyTorch would call (N, C, *spatial) channels-last, taking 1D data as 2D."""
    planar = tensor.unsqueeze(2) if tensor.dim() == 3 else tensor
    return suggest_memory_format(planar) != torch.contiguous_format


def empty(
    like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """Return a dense tensor, for shapes that may be symbolic."""
    order = [0, *range(2, len(shape)), 1] if channels_last else list(range(len(shape)))
    return torch.empty_permuted(shape, order, dtype=dtype or like.dtype, device=like.device)
