"""What stands in for each operator while `torch.onnx.export` is tracing.

A lowering takes an operator's tensors and options. It calls PyTorch's operators where the exporter
translates them faithfully, and otherwise writes ONNX's nodes itself.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from voxlane._core import Error
from voxlane.torch._onnx import _moving, _resizing, _sampling
from voxlane.torch._validation import validate

_LOWERINGS: dict[str, Callable[..., Any]] = {
    "grid_sample": _sampling.grid_sample,
    "affine_sample": _sampling.affine_sample,
    "interpolate": _resizing.interpolate,
    "interpolate_argmax": _resizing.interpolate_argmax,
    "max_pool": _moving.max_pool,
    "max_pool_with_indices": _moving.max_pool_with_indices,
    "as_strided_copy": _moving.as_strided_copy,
}


def lowered(name: str, *tensors: Tensor, **options: Any) -> Any:
    """Return an operator's result as standard operators make it, or say why they cannot."""
    if name == "affine_rows":  # A graph cannot raise, so the last row goes unchecked.
        return tensors[0][:, :-1]
    if name not in _LOWERINGS:
        raise Error(f"{name}: ONNX has no such operator")
    validate(name, *tensors, **options)
    try:
        return _LOWERINGS[name](*tensors, **options)
    except Error as error:
        raise Error(f"{name}: {error}") from None
