"""Every private name of PyTorch that voxlane uses. Look here first when a new PyTorch breaks it.

tests/python/test_torch_internals.py checks what each one is relied on for. Dynamo is slow to
import, so the functions that need it import it themselves.
"""

# ruff: noqa: PLC0415

import functools
import inspect
import traceback
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import DispatchKey, DispatchKeySet, Tensor, UntypedStorage, _prims_common
from torch._functorch import utils as _functorch
from torch.autograd import forward_ad, function
from torch.utils import _python_dispatch, _pytree

# What may be watching a call.

autocasting = torch._C._is_any_autocast_enabled
jit_tracing = torch._C._is_tracing
dispatch_mode_count = torch._C._len_torch_dispatch_stack
transforming = torch._C._are_functorch_transforms_active


def in_dual_level() -> bool:
    """Whether Python has opened a level of forward-mode differentiation."""
    return forward_ad._current_level >= 0


def observing() -> bool:
    """Whether a dispatch mode, a transform or forward mode may act on a call."""
    return dispatch_mode_count() > 0 or transforming() or forward_ad._current_level >= 0


def lacks_memory(tensor: Tensor) -> bool:
    """Whether it is a symbol: meta, of zeros, of a batch of gradients, or of a past transform."""
    return (
        tensor.is_meta
        or tensor._is_zerotensor()
        or torch._C._functorch.is_legacy_batchedtensor(tensor)
        or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


# Autograd.

forward_grad_enabled = torch._C._is_fwd_grad_enabled
set_forward_grad_enabled = forward_ad._set_fwd_grad_enabled
#: Takes a tensor and a level. Unlike the public one, it sees a level that a compiled graph opened.
unpack_dual = torch._unpack_dual
#: An autograd function that differentiates one level of torch.func, and the context that allows it.
SingleLevelFunction = function._SingleLevelFunction
single_level_functions = _functorch.enable_single_level_autograd_function


def redispatch_below_autograd(operator: Any, keys: DispatchKeySet, *inputs: Any) -> Any:
    """Pass a call on from an operator's Autograd kernel."""
    with torch._C._AutoDispatchBelowAutograd():
        return operator.redispatch(keys & torch._C._after_autograd_keyset, *inputs)


# Tensors and their memory.

tree_leaves, tree_map, tree_map_only = _pytree.tree_leaves, _pytree.tree_map, _pytree.tree_map_only
suggest_memory_format = _prims_common.suggest_memory_format
#: What compiled graphs allocate with. It skips the dispatcher, and takes a third of the time.
empty_strided_on_cpu = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
#: Takes a tensor, a shape, strides and an offset. Unlike a view, the result is a tensor of its own.
on_same_storage = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]
shares_storage = torch._C._is_alias_of  # type: ignore[attr-defined]
#: Whether this PyTorch has what the next two functions need.
CAN_MOVE_MEMORY = hasattr(torch._C, "_storage_Use_Count") and hasattr(
    UntypedStorage, "_swap_data_ptr_"
)


def use_count(storage: UntypedStorage) -> int:
    """Count the references to a storage from C++."""
    return torch._C._storage_Use_Count(storage._cdata)


def swap_memory(first: UntypedStorage, second: UntypedStorage) -> None:
    """Give each storage the other's memory."""
    first._swap_data_ptr_(second)  # type: ignore[attr-defined]


def lifetime_token(tensor: Tensor) -> object:
    """Return an object that dies with a new tensor: its empty table of hooks.

    A weak reference to the tensor itself would make torch.utils.swap_tensors refuse it, and an
    attribute would be saved with it.
    """
    hooks: OrderedDict[int, object] = OrderedDict()
    tensor._post_accumulate_grad_hooks = hooks
    return hooks


# The dispatcher.

#: What two composite operators call for a CPU tensor that needs a gradient.
POOLS_WITH_INDICES = {
    name: getattr(torch._C._nn, f"{name}_with_indices") for name in ("max_pool2d", "max_pool3d")
}
has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
_SKIPPED_KEYS = functools.reduce(
    DispatchKeySet.add,
    (DispatchKey.ADInplaceOrView, DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA),
    DispatchKeySet(DispatchKey.BackendSelect),
)


def keys_of_call(tensor: Tensor) -> DispatchKeySet:
    """Return the keys that the tensor and the thread bring, but for those that plain calls skip."""
    keys = torch._C._dispatch_keys(tensor) | torch._C._dispatch_tls_local_include_set()
    return keys - _SKIPPED_KEYS


def remove_kernels(library: torch.library.Library) -> None:
    """Undo a library's registrations now, rather than when it is collected."""
    library._destroy()


def forget_dispatch(operator: Any) -> None:
    """Clear the record, kept by PyTorch's dispatcher in Python, of which key served an operator."""
    operator._dispatch_cache.clear()


@contextmanager
def unobserved() -> Iterator[None]:
    """Hide a block from tracers and other modes."""
    with _python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction():
        yield


# The compiler.

#: Where PyTorch defines its own operators and voxlane's, as `__module__` spells it.
OPERATOR_MODULES = {"torch._ops.aten", "torch._ops.voxlane"} | {
    f"torch._C._{name}" for name in ("fft", "linalg", "nn", "special")
}


def called_by_inductor() -> bool:
    """Whether Inductor's generated code is among the callers."""
    modules = (
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    return "torch._inductor.output_code" in modules


def onnx_opset() -> int | None:
    """Return the opset that a caller asked `torch.onnx.export` for, which it tells no operator."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "torch.onnx" and frame.f_code.co_name == "export":
            return frame.f_locals.get("opset_version")
    return None


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keep Dynamo from compiling a function, or anything that it calls."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def at_trace_time(callback: Callable[[Any], None], tensor: Tensor, flag: bool) -> None:  # noqa: ARG001
    """Have Dynamo call `callback` when it traces this call. `traced_arguments` reads the rest."""
    from torch._dynamo.comptime import comptime

    comptime(callback)


def traced_arguments(context: Any) -> tuple[torch.fx.Node, bool]:
    """Return the tensor's node and the flag, given the argument of `at_trace_time`'s callback."""
    tensor, flag = context.get_local("tensor"), context.get_local("flag")
    return tensor.as_proxy().node, flag.as_python_constant()


def graph_runs_as_traced() -> bool:
    """Whether Dynamo is tracing for export, or for a backend that keeps each tensor's layout."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    backend = getattr(tracer.output.compiler_fn, "_compiler_name", None)
    return bool(tracer.export or backend in ("eager", "aot_eager"))


def guard_storage_offset(placeholder: torch.fx.Node) -> None:
    """Have Dynamo trace again for an input that starts elsewhere in its storage."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource

    if argument := placeholder.meta.get("grapharg"):
        start = CallFunctionNoArgsSource(AttrSource(argument.source, "storage_offset"))
        install_guard(start.make_guard(GuardBuilder.EQUALS_MATCH))
