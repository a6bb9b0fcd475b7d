"""Types, sizes and refusals, as all lowerings need them."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from voxlane._core import Error

#: The modes that ONNX interpolates with, by each of their names.
BLENDS = {prefix + mode: mode for prefix in ("", "bi", "tri") for mode in ("linear", "cubic")}


def refuse(option: str, value: object, expected: str) -> NoReturn:
    raise Error(f"{option} is {value!r}, which ONNX cannot express; expected {expected}")


def node(name: str, inputs: list[Any], attributes: dict[str, Any], shape: list[int]) -> Tensor:
    """Return the result of an ONNX operator, in its first input's type."""
    like = inputs[0]
    result = torch.onnx.ops.symbolic(name, inputs, attributes, dtype=like.dtype, shape=shape)
    return result.to(like.device)


def as_tensor(numbers: Sequence[Any], dtype: torch.dtype, like: Tensor) -> Tensor:
    """Return sizes as a tensor that follows them where they are dynamic."""
    return torch.stack([torch.scalar_tensor(n, dtype=dtype, device=like.device) for n in numbers])


def widened(input: Tensor, result: torch.dtype | None) -> Tensor:
    """Return the input in the type that voxlane would compute in."""
    types = input.dtype, result or input.dtype
    wide = any(dtype.itemsize >= (8 if dtype.is_floating_point else 4) for dtype in types)
    return input.to(torch.float64 if wide else torch.float32)


def narrowed(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Return computed values in the result's type. Integers are rounded, and saturate."""
    if dtype == torch.bool:
        return values.round() > 0
    if not dtype.is_floating_point:
        values = values.round().clamp(float(torch.iinfo(dtype).min), float(torch.iinfo(dtype).max))
    return values.to(dtype)
