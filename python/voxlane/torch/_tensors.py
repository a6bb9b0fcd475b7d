"""PyTorch as the extension's host: its tensors, allocator, threads and streams."""

import ctypes
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from voxlane import _core
from voxlane._core import Error
from voxlane.torch import _recycling
from voxlane.torch._internals import empty_strided_on_cpu, suggest_memory_format

_DTYPES = tuple(getattr(torch, name) for name in _core.dtypes)
_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_COMPLEX = {code for dtype, code in _CODES.items() if dtype.is_complex}


def code_of(dtype: Any, subject: str, name: str) -> int:
    """Return the extension's code for a type."""
    if not isinstance(dtype, torch.dtype):
        raise Error(f"{subject}: {name} is {dtype!r}, expected a torch.dtype")
    if dtype not in _CODES:
        expected = ", ".join(_core.dtypes)
        raise Error(f"{subject}: {name} has type {dtype}, expected one of {expected}")
    return _CODES[dtype]


def _describe(tensor: Any, subject: str, name: str, _writable: bool) -> tuple[Any, ...]:
    if not isinstance(tensor, Tensor):
        raise Error(f"{subject}: {name} is a {type(tensor).__name__}, expected a tensor")
    on_cpu = tensor.is_cpu
    if not on_cpu and not tensor.is_cuda:
        raise Error(f"{subject}: {name} is on {tensor.device}, expected the CPU or a CUDA device")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error(f"{subject}: {name} is sparse, nested or blocked, expected a strided tensor")
    code = _CODES.get(tensor.dtype)
    if code is None:
        code = code_of(tensor.dtype, subject, name)  # Which refuses it.
    if tensor.is_neg() or (code in _COMPLEX and tensor.is_conj()):
        tensor = tensor.resolve_neg().resolve_conj()
    address = tensor.data_ptr()
    if address == tensor.storage_offset() * tensor.itemsize:  # Its storage has no memory.
        address = 0
    parts = tensor, address, code, tensor.shape, tensor.stride()
    return parts if on_cpu else (*parts, tensor.get_device())


def _allocate(
    code: int, shape: tuple[int, ...], strides: tuple[int, ...], size: int, index: int | None = None
) -> tuple[Tensor, int]:
    dtype = _DTYPES[code]
    if index is not None:
        tensor = torch.empty_strided(
            shape, strides, dtype=dtype, device=torch.device("cuda", index)
        )
    elif size >= _recycling.LEAST_BYTES:
        return _recycling.allocate(shape, strides, dtype, size)
    else:
        tensor = empty_strided_on_cpu(shape, strides, dtype)
    return tensor, tensor.data_ptr()


@contextmanager
def _enter(index: int, workspace_bytes: int) -> Iterator[tuple[int, int]]:
    """Make a CUDA device current, and give the addresses of its stream and of a workspace.

    The workspace is freed while kernels may still use it. That is safe, as PyTorch hands it on only
    to later work on the same stream.
    """
    with torch.cuda.device(index):
        _workspace, address = _allocate(
            _CODES[torch.uint8], (workspace_bytes,), (1,), workspace_bytes, index
        )
        yield torch.cuda.current_stream(index).cuda_stream, address


def _thread_functions() -> tuple[int, int]:
    """Return the addresses of PyTorch's parallel loop and thread count, each 0 if it is missing."""

    def address(library: ctypes.CDLL, symbol: str) -> int:
        return ctypes.cast(getattr(library, symbol, 0), ctypes.c_void_p).value or 0

    for name in ("libtorch_cpu.so", Path(torch.__file__).parent / "lib" / "libtorch_cpu.dylib"):
        try:
            library = ctypes.CDLL(str(name), mode=os.RTLD_NOLOAD)
        except OSError:
            continue
        loop, count = (address(library, f"torch_{s}") for s in ("parallel_for", "get_num_threads"))
        return (
            (loop, count) if loop and count else (0, address(library, "_ZN2at15get_num_threadsEv"))
        )
    return 0, 0


host: "_core.Host[Tensor]" = _core.Host(
    _describe,
    _allocate,
    *_thread_functions(),
    enter=_enter,
    code_of=code_of,
    tensors=_core.Tensors(Tensor, _DTYPES, empty_strided_on_cpu, _recycling.LEAST_BYTES),
)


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


def allocated(
    like: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """Return `empty` for a kernel to fill, spared page faults as every other result is."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if size < _recycling.LEAST_BYTES or not like.is_cpu:
        return empty(like, shape, channels_last, dtype)
    strides = empty(torch.empty(0, device="meta"), shape, channels_last).stride()
    return _recycling.allocate(tuple(shape), strides, dtype, size)[0]
