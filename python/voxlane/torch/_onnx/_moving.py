"""The operators that only move elements."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from voxlane.torch._onnx._common import refuse, widened


def _pooled(input: Tensor, rank: int, **options: Any) -> Any:
    for name, default in ("stride", options["kernel_size"]), ("padding", [0]), ("dilation", [1]):
        options[name] = ((options[name] or default) * rank)[:rank]
    options["kernel_size"] = (options["kernel_size"] * rank)[:rank]
    if any(2 * p > k for p, k in zip(options["padding"], options["kernel_size"], strict=True)):
        refuse("padding", options["padding"], "at most half of kernel_size")
    return getattr(F, f"max_pool{rank}d")(widened(input, None), **options)


def max_pool(input: Tensor, **options: Any) -> Any:
    return _pooled(input, **options).to(input.dtype)


def max_pool_with_indices(input: Tensor, **options: Any) -> tuple[Tensor, Tensor]:
    values, indices = _pooled(input, **options, return_indices=True)
    return values.to(input.dtype), indices


def as_strided_copy(
    input: Tensor, size: list[int], stride: list[int], storage_offset: int
) -> Tensor:
    offsets = input.new_full((), storage_offset, dtype=torch.int64)
    for count, step in zip(size, stride, strict=True):
        offsets = offsets[..., None] + torch.arange(count, device=input.device) * step
    return input.flatten()[offsets]
