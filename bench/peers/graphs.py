"""ONNX Runtime and OpenVINO, which both run a workload's forward pass as an ONNX graph."""

import math
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.peers.case import Case, Peer, Unsupported, require
from voxlane._arrays import Array

_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic", "nearest": "nearest"}


def _memory_order(tensor: Tensor) -> list[int]:
    order = list(range(tensor.dim()))
    return order if tensor.is_contiguous() else [0, *order[2:], 1]


class _Graph:
    """A model whose inputs and outputs are the tensors' memory, transposed inside where need be."""

    def __init__(self, case: Case) -> None:
        work = case.work
        if work.passes != "fwd" or work.dtype == "bfloat16" or not hasattr(self, f"_{work.op}"):
            raise Unsupported(work.name)
        self.helper = require("onnx.helper")
        self.nodes: list[Any] = []
        self.results = case.outputs()
        self.inputs: dict[str, Array] = {}
        self.outputs: dict[str, Array] = {}
        for index, tensor in enumerate(case.problem.tensors):
            order = _memory_order(tensor)
            self.inputs[f"in{index}"] = tensor.permute(order).numpy()
            self._transpose(f"in{index}", f"x{index}", np.argsort(order).tolist())
        getattr(self, f"_{work.op}")(work.options, len(work.shape) - 2)
        for index, tensor in enumerate(self.results):
            order = _memory_order(tensor)
            self.outputs[f"out{index}"] = tensor.permute(order).numpy()
            self._transpose(f"y{index}", f"out{index}", order)

    def _add(self, op: str, inputs: list[str], *outputs: str, **attributes: Any) -> None:
        self.nodes.append(self.helper.make_node(op, inputs, outputs, **attributes))

    def _transpose(self, source: str, target: str, order: list[int]) -> None:
        if order == sorted(order):
            self._add("Identity", [source], target)
        else:
            self._add("Transpose", [source], target, perm=order)

    def _constant(self, *values: int) -> str:
        name = f"constant{len(self.nodes)}"
        tensor = require("onnx.numpy_helper").from_array(np.array(values, np.int64))
        self._add("Constant", [], name, value=tensor)
        return name

    def _grid_sample(self, options: dict[str, Any], rank: int) -> None:
        mode = options.get("mode", "bilinear")
        self._add(
            "GridSample",
            ["x0", "x1"],
            "y0",
            mode=_MODES[mode] if rank == 3 else mode,
            padding_mode=options.get("padding_mode", "zeros"),
            align_corners=int(options["align_corners"]),
        )

    def _interpolate(self, options: dict[str, Any], _rank: int) -> None:
        mode = _MODES.get(options["mode"], options["mode"])
        if mode not in ("linear", "cubic") or options.get("antialias"):
            raise Unsupported(mode)
        where = "align_corners" if options.get("align_corners") else "half_pixel"
        sizes = self._constant(*self.results[0].shape)
        self._add(
            "Resize", ["x0", "", "", sizes], "y0", mode=mode, coordinate_transformation_mode=where
        )

    def _max_pool(self, options: dict[str, Any], rank: int) -> None:
        self._add(
            "MaxPool",
            ["x0"],
            *["y0", "y1"][: len(self.results)],
            kernel_shape=[options["kernel_size"]] * rank,
            strides=[options["stride"]] * rank,
            pads=[options["padding"]] * 2 * rank,
        )

    def _as_strided_copy(self, options: dict[str, Any], _rank: int) -> None:
        """A slice, a transpose and a broadcast, where those make the view."""
        strides = options["stride"]
        kept = [n if stride else 1 for n, stride in zip(options["size"], strides, strict=True)]
        order = sorted(range(len(kept)), key=lambda axis: -strides[axis])
        start = options.get("storage_offset", 0)
        if sum((n - 1) * s for n, s in zip(kept, strides, strict=True)) + 1 != math.prod(kept):
            raise Unsupported("a view with gaps or overlaps")
        ends = [self._constant(start), self._constant(start + math.prod(kept))]
        self._add("Slice", ["x0", *ends], "part")
        self._add("Reshape", ["part", self._constant(*[kept[axis] for axis in order])], "dense")
        self._transpose("dense", "turned", np.argsort(order).tolist())
        self._add("Expand", ["turned", self._constant(*options["size"])], "y0")

    def serialized(self, case: Case) -> bytes:
        helper = self.helper
        ports = [
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape
                )
                for name, a in side.items()
            ]
            for side in (self.inputs, self.outputs)
        ]
        # Volumes need the later GridSample, which OpenVINO does not read.
        version = 20 if case.work.op == "grid_sample" and len(case.work.shape) == 5 else 16
        graph = helper.make_graph(self.nodes, case.work.name, *ports)
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", version)], ir_version=9
        )
        return bytes(model.SerializeToString())

    def checked(self, case: Case) -> list[Tensor]:
        """Return the results in PyTorch's terms: ONNX counts indices through the whole tensor."""
        plane = math.prod(case.work.shape[2:])
        return [r % plane if r.dtype == torch.int64 else r for r in self.results]


def onnx_runtime(case: Case) -> Peer:
    """Return a fully optimised session's run, with its inputs and outputs bound."""
    graph, ort = _Graph(case), require("onnxruntime")
    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = case.threads
    options.log_severity_level = 4
    try:
        session = ort.InferenceSession(graph.serialized(case), options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, array in graph.inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in graph.outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        session.run_with_iobinding(binding)
    except Exception as error:  # Its errors share no other base.
        raise Unsupported(str(error)) from error
    return Peer(lambda: session.run_with_iobinding(binding), lambda: graph.checked(case))


def openvino(case: Case) -> Peer:
    """Return one inference request, tuned for latency, on tensors that share our memory."""
    # Without this module, importing OpenVINO reports nothing to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    graph, ov = _Graph(case), require("openvino")
    core = ov.Core()
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": case.threads,
        "EXECUTION_MODE_HINT": "ACCURACY",
    }
    try:
        request = core.compile_model(
            core.read_model(graph.serialized(case)), "CPU", config
        ).create_infer_request()
        for name, array in (graph.inputs | graph.outputs).items():
            request.set_tensor(name, ov.Tensor(array, shared_memory=True))
        request.infer(share_outputs=True)
    except Exception as error:  # Its errors share no other base.
        raise Unsupported(str(error)) from error
    return Peer(lambda: request.infer(share_outputs=True), lambda: graph.checked(case))
