"""Each private name of PyTorch still does what voxlane relies on, and only one module uses any."""

import ast
import re
import weakref
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace

from voxlane.torch import _internals

SOURCE = Path(_internals.__file__)
needs_accelerate = pytest.mark.skipif(torch.__version__ < "2.10", reason="only accelerate uses it")


def private_names(path):
    """Those that a module imports from PyTorch, or reads from an object and never defines."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    used, own = set(), set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("torch"):
            used.update(node.module.split("."), (alias.name for alias in node.names))
        elif isinstance(node, ast.Import):
            used.update(part for alias in node.names for part in alias.name.split("."))
        elif isinstance(node, ast.Attribute):
            is_ours = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            (own if is_ours else used).add(node.attr)
    return {name for name in used - own if re.match("_(?!_)", name)}


def test_no_other_module_uses_a_private_name():
    found = {path.name: private_names(path) for path in SOURCE.parent.glob("*.py")}
    assert {"_C", "_destroy", "_pytree"} <= found.pop(SOURCE.name)
    assert {name: names for name, names in found.items() if names} == {}


def test_each_name_has_a_test():
    names = re.findall(r"^(?:def )?([A-Za-z]\w*)(?=\(| = |, \w+, )", SOURCE.read_text(), re.M)
    assert len(names) > 20
    tests = Path(__file__).read_text()
    assert [name for name in names if not re.search(rf"_internals\.{name}\b", tests)] == []


def seen_under(transform, question):
    answers = []
    transform(lambda x: answers.append(question(x)) or x.sum())(torch.ones(2))
    return answers[0]


def test_autocasting():
    with torch.autocast("cpu"):
        assert _internals.autocasting()
    assert not _internals.autocasting()


@pytest.mark.filterwarnings("ignore")
def test_jit_tracing():
    def traced(function):
        return lambda x: trace(function, x, check_trace=False)

    assert seen_under(traced, lambda _: _internals.jit_tracing())
    assert not _internals.jit_tracing()


def test_dispatch_modes_are_counted_and_can_be_suspended():
    def count_unobserved(_):
        with _internals.unobserved():
            return _internals.dispatch_mode_count()

    assert seen_under(make_fx, lambda _: _internals.dispatch_mode_count()) > 0
    assert seen_under(make_fx, count_unobserved) == 0


def test_transforming():
    assert seen_under(torch.vmap, lambda _: _internals.transforming())
    assert not _internals.transforming()


def test_dual_levels():
    with forward_ad.dual_level():
        assert _internals.in_dual_level()
        primal, tangent = _internals.unpack_dual(forward_ad.make_dual(*torch.eye(2)), 0)
    assert not _internals.in_dual_level()
    assert (primal.tolist(), tangent.tolist()) == ([1, 0], [0, 1])


def test_forward_mode_can_be_switched_off():
    with _internals.set_forward_grad_enabled(False):
        assert not _internals.forward_grad_enabled()
    assert _internals.forward_grad_enabled()


def test_lacks_memory():
    assert _internals.lacks_memory(torch._efficientzerotensor(2))
    assert _internals.lacks_memory(torch._add_batch_dim(torch.ones(2), 0, 0))
    assert _internals.lacks_memory(seen_under(torch.func.grad, lambda x: x))
    assert _internals.lacks_memory(torch.ones(2, device="meta"))
    assert not _internals.lacks_memory(torch.ones(2))


def test_a_single_level_function_runs_under_a_transform():
    class Steep(_internals.SingleLevelFunction):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, grad: 7 * grad)

    def function(x):
        with _internals.single_level_functions():
            return Steep.apply(x)

    assert torch.func.grad(function)(torch.tensor(1.0)) == 7


def test_redispatch_skips_autograd():
    keys = torch.DispatchKeySet(torch.DispatchKey.CPU).add(torch.DispatchKey.AutogradCPU)
    x = torch.ones(1, requires_grad=True)
    result = _internals.redispatch_below_autograd(torch.ops.aten.neg.default, keys, x)
    assert (result.item(), result.requires_grad) == (-1, False)


def test_trees():
    tree = {"a": [1, (2.0,)]}
    assert _internals.tree_leaves(tree) == [1, 2]
    assert _internals.tree_map(str, tree) == {"a": ["1", ("2.0",)]}
    assert _internals.tree_map_only(int, str, tree) == {"a": ["1", (2.0,)]}


def test_layouts_and_aliases():
    x = _internals.empty_strided_on_cpu((1, 2, 3, 4), (24, 1, 8, 2), torch.int16)
    assert (x.stride(), x.dtype, x.is_cpu) == ((24, 1, 8, 2), torch.int16, True)
    assert _internals.suggest_memory_format(x) == torch.channels_last
    assert _internals.shares_storage(x, x[0])
    assert not _internals.shares_storage(x, x.clone())


def test_a_tensor_on_the_same_storage_is_no_view():
    x = torch.arange(6).add_(1)
    y = _internals.on_same_storage(x, (2, 2), (1, 3), 1)
    assert (y.tolist(), y._base, y._version) == ([[2, 5], [3, 6]], None, 0)
    assert _internals.shares_storage(x, y)


@pytest.mark.parametrize("rank", [2, 3])
def test_pools_with_indices(rank):
    x = torch.rand([2] * (rank + 2), requires_grad=True)
    actual = _internals.POOLS_WITH_INDICES[f"max_pool{rank}d"](x, [2])[0]
    expected = getattr(torch, f"max_pool{rank}d")(x, [2])
    assert (actual.tolist(), actual.grad_fn.name()) == (expected.tolist(), expected.grad_fn.name())


@pytest.mark.skipif(not _internals.CAN_MOVE_MEMORY, reason="this PyTorch does not recycle")
def test_storages_are_counted_and_swapped():
    x, y = torch.zeros(1), torch.ones(1)
    before = _internals.use_count(x.untyped_storage())
    view = x[:]
    assert _internals.use_count(x.untyped_storage()) == before + 1
    _internals.swap_memory(x.untyped_storage(), y.untyped_storage())
    assert (view.item(), y.item()) == (1, 0)


def test_a_lifetime_token_dies_with_its_tensor():
    x = torch.ones(1)
    token = weakref.ref(_internals.lifetime_token(x))
    assert token() is not None
    del x
    assert token() is None


@needs_accelerate
def test_kernels_are_found_and_removed():
    schemas, kernels = (torch.library.Library("internals", kind) for kind in ("FRAGMENT", "IMPL"))
    schemas.define("same(Tensor x) -> Tensor")
    kernels.impl("same", torch.clone, "CPU")
    assert _internals.has_kernel("internals::same", "CPU")
    _internals.remove_kernels(kernels)
    assert not _internals.has_kernel("internals::same", "CPU")


@needs_accelerate
def test_the_python_dispatcher_forgets():
    operator = torch.ops.aten.neg.default
    with torch._dispatch.python.enable_python_dispatcher():
        torch.ones(1).neg()
    assert operator._dispatch_cache
    _internals.forget_dispatch(operator)
    assert not operator._dispatch_cache


def test_operator_modules():
    functions = torch.fft.fft, torch.linalg.inv, torch.nn.functional.gelu, torch.special.entr
    operators = torch.ops.aten.neg.default, torch.ops.voxlane.interpolate.default
    assert {each.__module__ for each in functions + operators} == _internals.OPERATOR_MODULES


def test_inductor_calls_its_code_from_the_module_that_we_look_for():
    from torch._inductor.output_code import CompiledFxGraph  # noqa: PLC0415

    scope = {"__name__": CompiledFxGraph.__call__.__module__, "ask": _internals.called_by_inductor}
    assert eval("ask()", scope)
    assert not _internals.called_by_inductor()


@needs_accelerate
def test_a_hidden_function_is_not_compiled():
    def is_compiled(_):
        return torch.compiler.is_compiling()

    def is_hidden_one_compiled(_):
        return torch.compiler.is_compiling()

    _internals.hide_from_dynamo(is_hidden_one_compiled)
    for function, expected in [(is_compiled, True), (is_hidden_one_compiled, False)]:
        assert torch.compile(function, backend="eager")(torch.ones(1)) == expected


def test_a_callback_sees_the_trace_and_can_guard_it():
    traces = []

    def callback(context):
        node, flag = _internals.traced_arguments(context)
        traces.append((node.op, flag, _internals.graph_runs_as_traced()))
        _internals.guard_storage_offset(node)

    def function(x):
        _internals.at_trace_time(callback, x, True)
        return x + 1

    for start in (0, 0, 1):
        torch.compile(function, backend="eager", fullgraph=True)(torch.ones(4)[start : start + 2])
    assert traces == [("placeholder", True, True)] * 2
    torch.compile(function, backend=lambda graph, _: graph, fullgraph=True)(torch.ones(2))
    assert traces[2:] == [("placeholder", True, False)]


def test_observing():
    assert seen_under(make_fx, lambda _: _internals.observing())
    assert seen_under(torch.func.grad, lambda _: _internals.observing())
    with forward_ad.dual_level():
        assert _internals.observing()
    assert not _internals.observing()


@needs_accelerate
def test_keys_of_call():
    plain = torch.DispatchKeySet(torch.DispatchKey.CPU).add(torch.DispatchKey.AutogradCPU)
    assert _internals.keys_of_call(torch.ones(2)).raw_repr() == plain.raw_repr()
    assert seen_under(make_fx, _internals.keys_of_call).has(torch.DispatchKey.Python)


def test_onnx_opset(tmp_path):
    class Ask(torch.nn.Module):
        def forward(self, _):
            raise KeyError(_internals.onnx_opset())

    with pytest.raises(KeyError, match="17"):
        torch.onnx.export(Ask(), torch.ones(1), tmp_path / "a.onnx", opset_version=17, dynamo=False)
    assert _internals.onnx_opset() is None
