"""Puts voxlane in the place of PyTorch's own kernels, in its dispatcher."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor

from voxlane._core import Error
from voxlane._routing import Acceleration, Route, Router
from voxlane.torch import _internals, _reordering, _routes
from voxlane.torch._striding import StridedCopy

#: Whether a route should be tried, given the dispatch keys that are left and the arguments.
_Condition = Callable[..., bool]
#: Stands beside the devices for the two indexing operators, which a handle may leave alone.
_INDEXING = "indexing"
#: The key under which the CPU finds a kernel that was registered for every device.
_SERVED_AS = {"CompositeImplicitAutograd": "CPU", "Autograd": "AutogradCPU"}

_libraries: dict[str, torch.library.Library] = {}
#: The keys of calls on a routed device that no compiler, transform or tensor subclass will see.
_plain_keys: set[int] = set()
#: Removing a kernel frees it, though another thread may be in it, waiting for the GIL. So the last
#: ones registered are kept alive, enough for a hundred handles in a row.
_recent_kernels: deque[object] = deque(maxlen=6000)


def accelerate(*, cuda: bool = False, indexing: bool = True) -> Acceleration:
    """Route PyTorch's grid sampling, upsampling, max-pooling and strided copy to voxlane.

    This holds for the whole process, forward and backward, until the handle is closed or its `with`
    block ends. A call that voxlane cannot take goes to PyTorch's own kernel. Handles may be nested
    and closed in any order. It needs PyTorch 2.10 or newer.

    Parameters
    ----------
    cuda : bool
        Whether to route calls on CUDA tensors too.
    indexing : bool
        Whether to route `grid[..., [2, 1, 0]]`, which registration code uses to reorder a grid's
        coordinates. All other indexing by tensors or lists then takes some microseconds longer.

    Returns
    -------
    Acceleration
        A handle that counts the calls, and is a context manager.

    Examples
    --------
    >>> import torch, voxlane.torch as vt
    >>> with vt.accelerate() as handle:
    ...     larger = torch.nn.Upsample(scale_factor=2, mode="bilinear")(torch.ones(1, 1, 4, 4))
    >>> handle.routed
    Counter({'upsample_bilinear2d': 1})
    """
    if torch.__version__ < "2.10.0.dev0":
        raise Error(
            f"accelerate: PyTorch is {torch.__version__}, expected 2.10 or newer;"
            " the functions of voxlane.torch work without it"
        )
    if cuda and not torch.backends.cuda.is_built():
        raise Error("accelerate: cuda is True, expected False for a PyTorch without CUDA")
    return _router.open(["CPU"] + ["CUDA"] * bool(cuda) + [_INDEXING] * bool(indexing))


def _kernel_of(name: str, key: str) -> Any:
    return torch.library.get_kernel(f"aten::{name}", _SERVED_AS.get(key, key))


def _override(
    name: str, key: str, route: Route, condition: _Condition | None = None, left: str = ""
) -> tuple[str, str, Route]:
    """Return the operator, the key, and a kernel that tries the route first.

    `left` may rename its fallbacks.
    """
    original = _kernel_of(name, key)

    def kernel(keys: DispatchKeySet, *arguments: Any) -> Any:
        if condition is None or condition(keys, *arguments):
            try:
                result = route(*arguments)
            except Error as refusal:
                _router.count_fallback(left or name, refusal)
            else:
                _router.count_routed(name)
                return result
        return original.call_boxed(keys, *arguments)

    # Where compiled code falls back to eager, Dynamo would take this for a new function to compile.
    _internals.hide_from_dynamo(kernel)
    return name, key, kernel


def _is_plain(keys: DispatchKeySet) -> bool:
    return keys.raw_repr() in _plain_keys and not _internals.in_dual_level()


def _without_gradient(keys: DispatchKeySet, input: Tensor, *_: object) -> bool:
    return _is_plain(keys) and not (input.requires_grad and torch.is_grad_enabled())


def _with_gradient(keys: DispatchKeySet, input: Tensor, *_: object) -> bool:
    return input.requires_grad and torch.is_grad_enabled() and _is_plain(keys)


def _as_strided_copy_with_gradient(
    input: Tensor, size: list[int], stride: list[int], offset: int | None = None
) -> Tensor:
    """PyTorch's gradient is a formula, with no kernel to replace, so this brings its own."""
    _routes.expect_forward_view(stride, offset)
    if not input.is_contiguous():
        raise Error("the input is not contiguous")
    start = 0 if offset is None else offset - input.storage_offset()
    output: Any = StridedCopy.call(input, size=size, stride=stride, storage_offset=start)
    output.grad_fn.register_prehook(lambda _: _router.count_routed("as_strided_copy_backward"))
    return output  # type: ignore[no-any-return]


def _overrides(device: str) -> Iterator[tuple[str, str, Route]]:
    if device == _INDEXING:
        for name, (applies, route) in _reordering.KERNELS.items():
            yield _override(name, "CPU", route, applies)
        return
    routes = _routes.KERNELS | (_routes.CUDNN_KERNELS if device == "CUDA" else {})
    for name, route in routes.items():
        if hasattr(torch.ops.aten, name) and _internals.has_kernel(f"aten::{name}", device):
            yield _override(name, device, route)
    if device != "CPU":
        return
    # These serve every device. They take the very keys of PyTorch's own, since a kernel under a new
    # key would change how autograd and the compiler treat the operator.
    for name, route in _routes.VALUES_ONLY.items():
        yield _override(name, "CompositeImplicitAutograd", route, _without_gradient)
    name = "as_strided_copy"
    yield _override(
        name, "Autograd", _as_strided_copy_with_gradient, _with_gradient, f"{name}_backward"
    )


def _connect(devices: set[str]) -> None:
    """Register and remove kernels, to route the devices that the handles ask for."""
    # The originals are all found first, so that a failure leaves nothing half done.
    added = {device: list(_overrides(device)) for device in devices - _libraries.keys()}
    for device in _libraries.keys() - devices:
        _internals.remove_kernels(_libraries.pop(device))
    for device, overrides in added.items():
        library = _libraries[device] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, key, kernel in overrides:
                library.impl(name, kernel, key, with_keyset=True)
                _recent_kernels.append(_kernel_of(name, key))

    _plain_keys.clear()
    for device in devices - {_INDEXING}:
        keys = DispatchKeySet(getattr(DispatchKey, device))
        with_autograd = keys.add(getattr(DispatchKey, f"Autograd{device}"))
        _plain_keys.update((keys.raw_repr(), with_autograd.raw_repr()))
    _internals.forget_dispatch(torch.ops.aten.as_strided_copy.default)  # Its key has changed.


_router = Router("PyTorch", _connect)
