"""Checks that a compiler sees a tensor's memory as eager mode would.

PyTorch infers the strides of a traced tensor by rules of their own, and Inductor lays memory out
by them. They now and then differ from a kernel's choice: `roll` keeps channels-last only in eager
mode. Just a strided copy can tell, and just the kernel knows, so it is asked while compiling.
"""

import contextlib
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.fx import Node, map_arg
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot

from voxlane._core import Error
from voxlane.torch import _internals
from voxlane.torch._internals import tree_leaves, tree_map_only
from voxlane.torch._validation import DataDependentSize, size_hint

_ADVICE = "pass input.clone(memory_format=torch.contiguous_format)"
#: The modules whose operators act on nothing but their arguments, and so may be run on zeros.
_PURE_MODULES = _internals.OPERATOR_MODULES | {
    "_operator",
    "builtins",
    "torch",
    "torch.functional",
    "torch.nn.functional",
}


@dataclass
class _Layout:
    shape: list[int]
    strides: list[int]
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: Tensor) -> "_Layout":
        shape, strides = ([*map(size_hint, sizes)] for sizes in (tensor.shape, tensor.stride()))
        return _Layout(shape, strides, tensor.dtype, tensor.device)

    def steps(self) -> list[int]:
        """Return the strides that lead to an element."""
        return [stride for n, stride in zip(self.shape, self.strides, strict=True) if n > 1]

    def span(self) -> int:
        return 1 + sum(max(n - 1, 0) * s for n, s in zip(self.shape, self.strides, strict=True))

    def is_dense(self) -> bool:
        filled = 1
        for stride, n in sorted(zip(self.strides, self.shape, strict=True)):
            if n > 1 and stride != filled:
                return 0 in self.shape
            filled *= n
        return True

    def zeros(self) -> Tensor:
        storage = torch.zeros(self.span(), dtype=self.dtype, device=self.device)
        return storage.as_strided(self.shape, self.strides)


#: For each node that was looked at: its results' layouts in eager mode, or None if as traced.
_in_eager: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()


def _traced(node: Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _layouts(value: Any) -> Any:
    numbers = tree_map_only(torch.SymInt | torch.SymFloat, lambda n: n.node.hint, value)
    return tree_map_only(Tensor, _Layout.of, numbers)


def _steps(layouts: Any) -> list[list[int]]:
    return [leaf.steps() for leaf in tree_leaves(layouts) if isinstance(leaf, _Layout)]


def _ancestry(last: Node) -> list[Node]:
    """Return the node and all that it depends on, in the graph's order."""
    needed = {last}
    for node in reversed(last.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in last.graph.nodes if node in needed]


def _may_differ(node: Node) -> bool:
    if node.op != "call_method" and getattr(node.target, "__module__", None) not in _PURE_MODULES:
        return False
    sources = node.all_input_nodes
    if any(_in_eager[source] is not None for source in sources):
        return True
    tensors = [leaf for leaf in tree_leaves([*map(_traced, sources)]) if isinstance(leaf, Tensor)]
    in_place = any(tensor is _traced(node) for tensor in tensors)
    return not in_place and not all(map(_is_row_major, tensors))


def _is_row_major(tensor: Tensor) -> bool:
    steps = _Layout.of(tensor).steps()
    return steps == sorted(steps, reverse=True)


def _run_on_zeros(node: Node) -> Any:
    """Run a node on zeros. Return the layouts of its results, unless they are the traced ones."""

    def stand_in(source: Node) -> Any:
        layouts = _in_eager[source] or _layouts(_traced(source))
        return tree_map_only(_Layout, _Layout.zeros, layouts)

    with _internals.unobserved(), torch.random.fork_rng([]):
        arguments, keywords = map_arg((node.args, node.kwargs), stand_in)
        target = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
        found = _layouts(target(*arguments, **keywords))
    return None if _steps(found) == _steps(_layouts(_traced(node))) else found


def _inputs_viewed_by(node: Node) -> list[Node]:
    return [
        other
        for other in node.graph.find_nodes(op="placeholder")
        if isinstance(_traced(other), Tensor)
        and _internals.shares_storage(_traced(other), _traced(node))
    ]


def _has_gaps_or_overlaps(tensor: Tensor) -> bool:
    with contextlib.suppress(DataDependentSize):
        return not _Layout.of(tensor).is_dense()
    return False


def _keeps_its_strides(node: Node) -> bool:
    """Whether it is a view of the graph's input, and one whose start Inductor does not lose."""
    start = _traced(node).storage_offset()
    return any(
        torch.__version__ >= "2.14" or _traced(viewed).storage_offset() == start
        for viewed in _inputs_viewed_by(node)
    )


def _check(node: Node, offset_is_given: bool, runs_as_traced: bool) -> None:
    if offset_is_given and _traced(node).storage_offset() != 0:
        raise Error(
            "as_strided_copy: a compiler hides the storage before the input's first element;"
            " leave storage_offset out, or pass the tensor that the input is a view of"
        )
    if not runs_as_traced and _has_gaps_or_overlaps(_traced(node)) and not _keeps_its_strides(node):
        raise Error(
            "as_strided_copy: input has gaps or overlaps, which a compiler may not keep;"
            f" pass the tensor that it is a view of, or {_ADVICE}"
        )
    for ancestor in _ancestry(node):
        if ancestor not in _in_eager:
            _in_eager[ancestor] = None
            # Where zeros are not valid or a size depends on data, the trace has to be believed.
            with contextlib.suppress(Exception):
                _in_eager[ancestor] = _run_on_zeros(ancestor) if _may_differ(ancestor) else None
    if (eager := _in_eager[node]) is not None:
        raise Error(
            f"as_strided_copy: input has strides {tuple(_Layout.of(_traced(node)).strides)} when"
            f" compiled, expected {tuple(eager.strides)} as in eager mode; {_ADVICE}"
        )


def _check_in_dynamo(context: Any) -> None:
    node, offset_is_given = _internals.traced_arguments(context)
    _check(node, offset_is_given, _internals.graph_runs_as_traced())
    for viewed in _inputs_viewed_by(node) if offset_is_given else ():
        _internals.guard_storage_offset(viewed)


def expect_eager_layout(input: Tensor, offset_is_given: bool) -> None:
    """While compiling or exporting, refuse an input whose storage would not be eager mode's."""
    if torch.compiler.is_dynamo_compiling():
        _internals.at_trace_time(_check_in_dynamo, input, offset_is_given)
    elif (mode := get_proxy_mode()) and (slot := get_proxy_slot(input, mode.tracer, None)):
        _check(slot.proxy.node, offset_is_given, runs_as_traced=True)
