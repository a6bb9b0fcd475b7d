"""oneDNN 3 through its C API, on the workload's own layout. `VOXLANE_ONEDNN` names the library."""

import ctypes
import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.peers.case import Case, Peer, Unsupported

# From dnnl_types.h.
_TYPES = {torch.float16: 1, torch.bfloat16: 2, torch.float32: 3, torch.float64: 7}
_CPU, _IN_ORDER, _ALLOCATE, _WORKSPACE_DESC = 1, 1, -1, 135
_TRAINING, _INFERENCE, _MAX, _LINEAR = 64, 96, 0x1FF, 0x2FFF1
_SRC, _DST, _WORKSPACE, _DIFF_SRC, _DIFF_DST = 1, 17, 64, 129, 145

_Handle = ctypes.c_void_p


class _Argument(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("memory", _Handle))


def _dims(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * 12)(*values)


class _Library:
    """Handles are never destroyed: there are a few per workload."""

    def __init__(self) -> None:
        try:
            self.c = ctypes.CDLL(os.environ.get("VOXLANE_ONEDNN", "libdnnl.so.3"))
        except OSError as error:
            raise Unsupported(str(error)) from error
        self.c.dnnl_primitive_desc_query_md.restype = _Handle
        self.engine = self.create("engine_create", _CPU, ctypes.c_size_t(0))
        self.stream = self.create("stream_create", self.engine, _IN_ORDER)

    def create(self, function: str, *arguments: object) -> _Handle:
        handle = _Handle()
        if getattr(self.c, f"dnnl_{function}")(ctypes.byref(handle), *arguments) != 0:
            raise Unsupported(function) from NotImplementedError()
        return handle

    def describe(self, tensor: Tensor) -> _Handle:
        kind = _TYPES.get(tensor.dtype, 0)
        return self.create(
            "memory_desc_create_with_strides",
            tensor.dim(),
            _dims(tensor.shape),
            kind,
            _dims(tensor.stride()),
        )

    def plan(self, name: str, *arguments: object) -> _Handle:
        return self.create(f"{name}_primitive_desc_create", *arguments, None)

    def memory(self, tensor: Tensor) -> _Handle:
        return self.create(
            "memory_create", self.describe(tensor), self.engine, _Handle(tensor.data_ptr())
        )

    def bind(self, plan: _Handle, memories: dict[int, _Handle], output: Tensor) -> Peer:
        primitive = self.create("primitive_create", plan)
        arguments = (_Argument * len(memories))(*itertools.starmap(_Argument, memories.items()))

        def run() -> None:
            if (
                self.c.dnnl_primitive_execute(primitive, self.stream, len(arguments), arguments)
                != 0
            ):
                raise Unsupported("primitive_execute")
            self.c.dnnl_stream_wait(self.stream)

        return Peer(run, lambda: [output])


_library = functools.cache(_Library)


def _resample(dnnl: _Library, case: Case, x: Tensor, y: Tensor, result: Tensor) -> Peer:
    options = case.work.options
    if "linear" not in options["mode"] or options.get("align_corners") or options.get("antialias"):
        raise Unsupported(options["mode"])
    common = (_LINEAR, None, dnnl.describe(x), dnnl.describe(y))
    if result is y:
        forward = dnnl.plan("resampling_forward", dnnl.engine, _INFERENCE, *common)
        return dnnl.bind(forward, {_SRC: dnnl.memory(x), _DST: dnnl.memory(y)}, y)
    forward = dnnl.plan("resampling_forward", dnnl.engine, _TRAINING, *common)
    backward = dnnl.plan("resampling_backward", dnnl.engine, *common, forward)
    return dnnl.bind(backward, {_DIFF_DST: dnnl.memory(y), _DIFF_SRC: dnnl.memory(result)}, result)


def _pool(dnnl: _Library, case: Case, x: Tensor, y: Tensor, result: Tensor) -> Peer:
    """Its argmax is a byte per output in a workspace of its own, so only the values are checked."""
    options = case.work.options
    window = (options["stride"], options["kernel_size"], 0, options["padding"], options["padding"])
    common = (
        _MAX,
        dnnl.describe(x),
        dnnl.describe(y),
        *[_dims([n] * (x.dim() - 2)) for n in window],
    )
    trains = options["return_indices"] or result is not y
    forward = dnnl.plan(
        "pooling_forward", dnnl.engine, _TRAINING if trains else _INFERENCE, *common
    )
    argmax = {}
    if trains:
        desc = _Handle(dnnl.c.dnnl_primitive_desc_query_md(forward, _WORKSPACE_DESC, 0))
        argmax[_WORKSPACE] = dnnl.create("memory_create", desc, dnnl.engine, _Handle(_ALLOCATE))
    values = y if result is y else torch.empty_like(y)
    peer = dnnl.bind(forward, {_SRC: dnnl.memory(x), _DST: dnnl.memory(values), **argmax}, values)
    if result is y:
        return peer
    peer.run()
    backward = dnnl.plan("pooling_backward", dnnl.engine, *common, forward)
    return dnnl.bind(
        backward, {_DIFF_DST: dnnl.memory(y), _DIFF_SRC: dnnl.memory(result), **argmax}, result
    )


def primitive(case: Case) -> Peer:
    """Return a resampling, pooling or reorder. It shares PyTorch's OpenMP threads."""
    dnnl, work = _library(), case.work
    x, result = case.problem.tensors[0], case.outputs()[0]
    if work.op == "as_strided_copy" and work.passes == "fwd":
        view = x.as_strided(**work.options)
        plan = dnnl.plan(
            "reorder", dnnl.describe(view), dnnl.engine, dnnl.describe(result), dnnl.engine
        )
        return dnnl.bind(plan, {_SRC: dnnl.memory(view), _DST: dnnl.memory(result)}, result)
    if work.op not in ("interpolate", "max_pool") or work.passes not in ("fwd", "bwd"):
        raise Unsupported(work.name)
    y = result if case.problem.grad_output is None else case.problem.grad_output
    return (_pool if work.op == "max_pool" else _resample)(dnnl, case, x, y, result)
