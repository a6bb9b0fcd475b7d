"""Puts voxlane in the place of PyTorch's own kernels, in its dispatcher."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import DispatchKey, DispatchKeySet, Tensor

from voxlane import _core
from voxlane._core import Error
from voxlane._routing import Acceleration, Route, Router
from voxlane.torch import _internals, _reordering, _routes
from voxlane.torch._autograd import function_of
from voxlane.torch._operator import Optionals, Options
from voxlane.torch._striding import StridedCopy
from voxlane.torch._tensors import host

#: Returns a number for what a kernel reads beside layouts and options, or None to bar a replay.
_Context = Callable[..., Any]
_STRIDED_COPY = "as_strided_copy"
_SAMPLING_GRADIENTS = ("grid_sampler_2d_backward", "grid_sampler_3d_backward")
_CONTEXTS: dict[str, _Context] = {
    _STRIDED_COPY: lambda input, *_: input.storage_offset(),
    **dict.fromkeys(_SAMPLING_GRADIENTS, lambda *call: None if call[2].grad_fn else 0),
}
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


class _Override(NamedTuple):
    operator: str
    key: str
    kernel: Route
    #: Handing the dispatch keys to Python takes a tenth of a small call's time.
    takes_keys: bool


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
        coordinates. That slows all other indexing by tensors or lists by some microseconds, so it
        begins only once a gradient has passed through a large grid that was made by indexing.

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


def _attempt(name: str, route: Route, arguments: tuple[Any, ...], left: str | None) -> Any:
    """Return the route's result, or None. A fallback is counted under `left`, if that is a name."""
    try:
        result = route(*arguments)
    except Error as refusal:
        if left:
            _router.count_fallback(left, refusal)
        return None
    _router.count_routed(name)
    return result


def _replayed(name: str, kernel: Route, context: _Context | None, resolved: bool = True) -> Route:
    """Return the kernel, with a shortcut for calls that are like an earlier one.

    `resolved` says that the dispatcher or the context keeps negative views and zero tensors away.
    """
    # Where compiled code falls back to eager, Dynamo would take these for functions to compile.
    for function in filter(None, (kernel, context)):
        _internals.hide_from_dynamo(function)
    return _core.Replayer(host, kernel, context, resolved, handles=_router.handles, name=name)


def _on_device(name: str, device: str, route: Route) -> _Override:
    """Return a device's kernel, which tries the route first."""
    original, keys = _kernel_of(name, device), DispatchKeySet(getattr(DispatchKey, device))

    def kernel(*arguments: Any) -> Any:
        result = _attempt(name, route, arguments, name)
        return original.call_boxed(keys, *arguments) if result is None else result

    return _Override(name, device, _replayed(name, kernel, _CONTEXTS.get(name)), takes_keys=False)


def _for_reversal(name: str, applies: Callable[..., bool], route: Route) -> _Override:
    """Return an indexing operator's kernel, which counts only the calls that it takes."""
    original, keys = _kernel_of(name, "CPU"), DispatchKeySet(DispatchKey.CPU)

    def kernel(*arguments: Any) -> Any:
        result = _attempt(name, route, arguments, name) if applies(*arguments) else None
        return original.call_boxed(keys, *arguments) if result is None else result

    _internals.hide_from_dynamo(kernel)
    return _Override(name, "CPU", kernel, takes_keys=False)


def _is_plain(keys: DispatchKeySet) -> bool:
    return keys.raw_repr() in _plain_keys and not _internals.in_dual_level()


def _needs_gradient(input: Tensor) -> bool:
    return input.requires_grad and torch.is_grad_enabled()


def _for_values(name: str, route: Route) -> _Override:
    """Return a composite operator's kernel, which tries the route if no gradient is needed."""
    key = "CompositeImplicitAutograd"
    original, unread_keys = _kernel_of(name, key), DispatchKeySet(DispatchKey.CPU)
    with_indices = _internals.POOLS_WITH_INDICES.get(name)

    def kernel(*arguments: Any) -> Any:
        input, result = arguments[0], None
        if not _needs_gradient(input):
            if _is_plain(_internals.keys_of_call(input)):
                result = _attempt(name, route, arguments, name)
        elif with_indices and type(input) is Tensor and input.is_cpu and not input.is_mkldnn:
            result = with_indices(*arguments)[0]  # As the original does, which is slow to call.
        return original.call_boxed(unread_keys, *arguments) if result is None else result

    def context(input: Tensor, *_: object) -> int | None:
        """The same test, without the time that it takes to find the keys."""
        if type(input) is not Tensor or (input.requires_grad and torch.is_grad_enabled()):
            return None
        return None if _internals.observing() else 0

    return _Override(name, key, _replayed(name, kernel, context, resolved=False), takes_keys=False)


def _for_strided_autograd(route: Route) -> _Override:
    """Return the strided copy's kernel for autograd. It spares plain calls a second kernel."""
    name, original = _STRIDED_COPY, _kernel_of(_STRIDED_COPY, "Autograd")

    def kernel(keys: DispatchKeySet, *arguments: Any) -> Any:
        if not _is_plain(keys):
            result = None
        elif _needs_gradient(arguments[0]):
            result = _attempt(name, _as_strided_copy_with_gradient, arguments, f"{name}_backward")
        else:
            result = _attempt(name, route, arguments, None)  # The device's kernel counts that.
        return original.call_boxed(keys, *arguments) if result is None else result

    def context(keys: DispatchKeySet, input: Tensor, *_: object) -> object:
        if not _is_plain(keys) or (input.requires_grad and torch.is_grad_enabled()):
            return None
        return input.storage_offset()

    return _Override(name, "Autograd", _replayed(name, kernel, context), takes_keys=True)


def _as_strided_copy_with_gradient(
    input: Tensor, size: list[int], stride: list[int], offset: int | None = None
) -> Any:
    """PyTorch's gradient is a formula, with no kernel to replace, so this brings its own."""
    _routes.expect_forward_view(stride, offset)
    if not input.is_contiguous():
        raise Error("the input is not contiguous")
    start = 0 if offset is None else offset - input.storage_offset()
    return _counted_copy(input, {"size": size, "stride": stride, "storage_offset": start})


def _copy_forward(ctx: Any, input: Tensor, view: Options) -> Any:
    ctx.options, ctx.input_shape = view, input.shape
    return StridedCopy.call(input, **view)


def _copy_backward(ctx: Any, grad: Tensor) -> Optionals:
    _router.count_routed("as_strided_copy_backward")
    return *StridedCopy.gradients(ctx, grad), None


_counted_copy = function_of(_STRIDED_COPY, forward=_copy_forward, backward=_copy_backward)


def _watching_for_reversal(route: Route) -> Route:
    """Wrap grid sampling's gradient, so that indexing is routed once that is seen to pay."""

    def watching(grad: Tensor, input: Tensor, grid: Tensor, *options: Any) -> Any:
        if _INDEXING not in _libraries and _reordering.came_from_indexing(grid):
            with _router.groups() as groups:
                if _INDEXING in groups:
                    _connect(groups, reverses_grids=True)
        return route(grad, input, grid, *options)

    return watching


def _overrides(device: str) -> Iterator[_Override]:
    if device == _INDEXING:
        for name, (applies, route) in _reordering.KERNELS.items():
            yield _for_reversal(name, applies, route)
        return
    routes = _routes.KERNELS | (_routes.CUDNN_KERNELS if device == "CUDA" else {})
    if device == "CPU":
        for name in _SAMPLING_GRADIENTS:
            routes[name] = _watching_for_reversal(routes[name])
    for name, route in routes.items():
        if hasattr(torch.ops.aten, name) and _internals.has_kernel(f"aten::{name}", device):
            yield _on_device(name, device, route)
    if device != "CPU":
        return
    # These serve every device. They take the very keys of PyTorch's own, since a kernel under a new
    # key would change how autograd and the compiler treat the operator.
    for name, route in _routes.VALUES_ONLY.items():
        yield _for_values(name, route)
    yield _for_strided_autograd(routes[_STRIDED_COPY])


def _connect(devices: set[str], reverses_grids: bool = False) -> None:
    """Register and remove kernels, to route the devices that the handles ask for."""
    if not reverses_grids and _INDEXING not in _libraries:
        devices = devices - {_INDEXING}
    # The originals are all found first, so that a failure leaves nothing half done.
    added = {device: list(_overrides(device)) for device in devices - _libraries.keys()}
    for device in _libraries.keys() - devices:
        _internals.remove_kernels(_libraries.pop(device))
    for device, overrides in added.items():
        library = _libraries[device] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, key, kernel, takes_keys in overrides:
                library.impl(name, kernel, key, with_keyset=takes_keys)
                _recent_kernels.append(_kernel_of(name, key))

    _plain_keys.clear()
    for device in devices - {_INDEXING}:
        keys = DispatchKeySet(getattr(DispatchKey, device))
        with_autograd = keys.add(getattr(DispatchKey, f"Autograd{device}"))
        _plain_keys.update((keys.raw_repr(), with_autograd.raw_repr()))
    _internals.forget_dispatch(torch.ops.aten.as_strided_copy.default)  # Its key has changed.


_router = Router("PyTorch", _connect)
