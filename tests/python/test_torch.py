"""How `voxlane.torch` lives among the rest of PyTorch."""

import contextlib
import os
import re
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import channels_last, inductor_options, needs_accelerate, run_python, seeded
from torch._subclasses import FakeTensorMode

import voxlane
import voxlane.torch as vt

OPS = torch.ops.voxlane


def model(x, grid, theta):
    """Uses every operator."""
    y = vt.grid_sample(x, grid, "cubic", "reflection") + vt.affine_sample(x, theta, grid.shape[1:3])
    y = vt.spline_filter(vt.gaussian_filter(vt.box_filter(y, 2), 0.6), margin=2, crop=1)
    y = vt.max_pool2d(vt.interpolate(y, scale_factor=2.5, mode="linear"), 3, 2, 1, ceil_mode=True)
    return vt.as_strided_copy(y, (y.shape[0], 4, 3), (y.stride(0), 1, 1))


def model_inputs(batch=2, size=6):
    shapes = [(batch, 3, size, 7), (batch, 4, size - 1, 2), (batch, 2, 3)]
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def with_gradients(function, inputs):
    output = function(*inputs)
    return output, *torch.autograd.grad(output.square().sum(), inputs)


def operator_calls(x):
    grid, theta = torch.randn(2, 4, 5, 2).requires_grad_(), torch.randn(2, 2, 3).requires_grad_()
    sampling = ("cubic", "border", None, 0.0)
    in_grid = (*sampling, "normalized", "xy", [0, 0, 0])
    resizing = ([], [1.5], "linear", None, None, False)
    pooling = ([3], [2], [1], [1], True, 2)
    grad = torch.randn(2, 3, 4, 5).requires_grad_()
    indices = vt.max_pool2d(x, *pooling[:-1], return_indices=True)[1]
    return [
        (OPS.grid_sample, x, grid, *in_grid),
        (OPS.grid_sample_backward, grad, x, grid, *in_grid, True, True),
        (OPS.affine_sample, x, theta, [4, 5], *sampling),
        (OPS.affine_sample_backward, grad, x, theta, *sampling, False, True),
        (OPS.interpolate, x, *resizing),
        (OPS.interpolate_backward, x, [2, 3, 4, 6], True, *resizing),
        (OPS.max_pool_with_indices, x, *pooling),
        (OPS.max_pool, x[0].detach().requires_grad_(), *pooling),
        (OPS.max_pool_backward, grad, indices, list(x.shape), *pooling),
        (OPS.as_strided_copy, x, [4, 5], [2, 1], 3),
        (OPS.as_strided_copy_backward, grad, [50], [2, 3, 4, 5], [9, 0, 2, 1], 3),
        (OPS.grid_sample, x, grid, "spline2", *in_grid[1:], False, torch.float64),
        (OPS.interpolate, x, [5], [], "spline3", None, None, False, True, torch.float64),
        (OPS.spline_filter, x, 3, "clamp", [-1], 4, 1, 0.0, None),
        (
            OPS.spline_filter_backward,
            x.detach().mT.requires_grad_(),
            3,
            "clamp",
            [],
            1,
            0,
            0.0,
            None,
        ),
        (OPS.gaussian_filter, x, [1.0], [0, 1], [], 4.0, "fill,wrap", 2.0, torch.float64),
        (OPS.gaussian_filter_backward, grad, [1.0], [], [2], 4.0, "clamp", 0.0, None),
        (
            OPS.box_filter,
            x.detach().permute(3, 2, 1, 0).requires_grad_(),
            [3],
            [],
            "fill",
            0.0,
            None,
        ),
        (OPS.box_filter_backward, x, [3, 2], [1, 0], "wrap", 0.0, torch.float64),
    ]


@pytest.mark.parametrize("index", range(19))
def test_opcheck(index):
    seeded(index)
    x = channels_last(torch.randn(2, 3, 6, 9)).requires_grad_()
    operator, *arguments = operator_calls(x)[index]
    torch.library.opcheck(operator.default, arguments)


def test_inductor_compiles_one_graph_for_all_shapes():
    seeded(0)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, options=inductor_options())
    for inputs, stance in [
        (model_inputs(8, 11), "default"),
        (model_inputs(5, 9), "fail_on_recompile"),
    ]:
        with torch.compiler.set_stance(stance):
            actual = with_gradients(compiled, inputs)
        torch.testing.assert_close(actual, with_gradients(model, inputs))


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        _, grid, theta = model_inputs(batch=1)
        self.grid, self.theta = torch.nn.Parameter(grid), torch.nn.Parameter(theta)

    def forward(self, x):
        return model(x, self.grid, self.theta)


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_shapes_saves_and_loads(strict, tmp_path):
    seeded(0)
    module, free = Model(), torch.export.Dim.DYNAMIC
    program = torch.export.export(
        module, (torch.randn(2, 3, 6, 7),), dynamic_shapes=[{0: free, 2: free}], strict=strict
    )
    torch.export.save(program, tmp_path / "model.pt2")
    loaded = torch.export.load(tmp_path / "model.pt2")
    assert OPS.grid_sample.default in {node.target for node in loaded.graph.nodes}
    x = torch.randn(5, 3, 9, 7)
    assert torch.equal(loaded.module()(x), module(x))


def test_inference_mode():
    seeded(0)
    inputs = model_inputs()
    with torch.inference_mode():
        outputs = model(*inputs), model(*[tensor.clone() for tensor in inputs])
    for output in outputs:
        assert output.is_inference()
        assert torch.equal(output, model(*inputs))


def test_a_vectorized_jacobian():
    seeded(0)
    inputs, jacobian = tuple(model_inputs()), torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(model, inputs, vectorize=True), jacobian(model, inputs))


def test_a_gradient_that_autograd_knows_to_be_zero():
    inputs = model_inputs()
    for gradient in torch.autograd.grad(model(*inputs).sgn().sum(), inputs):
        assert not gradient.any()


def test_a_slice_of_such_a_gradient():
    inputs = model_inputs()
    x = torch.rand(1, 1, 4, 4, requires_grad=True)
    resized = vt.interpolate(x, 8), vt.interpolate(x, 8)
    joined = torch.cat([result.flatten() for result in (*resized, model(*inputs))])
    torch.autograd.grad(joined, x, torch.ones_like(joined), retain_graph=True)  # To be replayed.
    for gradient in torch.autograd.grad(joined.sgn().sum(), [x, *inputs]):
        assert not gradient.any()


@pytest.mark.parametrize("item", [0, 1])
def test_a_freed_storage_is_refused(item):
    x = torch.ones(2, 1, 1, 4)[item]
    vt.interpolate(x, 8)
    x.untyped_storage().resize_(0)
    with pytest.raises(voxlane.Error, match="input is null"):
        vt.interpolate(x, 8)


@pytest.mark.parametrize(("byte", "narrow"), [(torch.uint8, torch.uint4), (torch.int8, torch.int4)])
def test_narrow_integers_are_not_taken_for_bytes(byte, narrow):
    x = torch.ones(1, 1, 4, dtype=byte)
    vt.interpolate(x, 8)
    with pytest.raises(voxlane.Error, match=f"input has type {narrow}"):
        vt.interpolate(x.view(narrow), 8)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_is_refused():
    with pytest.raises(voxlane.Error, match="input is sparse, nested or blocked"):
        vt.affine_sample(torch.nested.nested_tensor([torch.ones(1, 4)]), torch.eye(2), [4])


def test_functionalize():
    seeded(0)
    inputs = [tensor.detach() for tensor in model_inputs()]
    assert torch.equal(torch.func.functionalize(model)(*inputs), model(*inputs))


@needs_accelerate
def test_dataloader_workers_forked_after_use():
    seeded(0)
    images = list(torch.randn(4, 1, 4, 300, 300))

    def shrink(image):
        pooled = torch.from_numpy(voxlane.max_pool(image.numpy(), 2))  # On voxlane's own threads.
        return F.max_pool2d(vt.interpolate(pooled, 99, mode="cubic", antialias=True), 2)

    with vt.accelerate():
        expected = [shrink(image) for image in images]
        loader = torch.utils.data.DataLoader(
            images, batch_size=None, collate_fn=shrink, num_workers=2, timeout=120
        )
        torch.testing.assert_close(list(loader), expected, rtol=0, atol=0)


def train_one_shard(rank, module, batch, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    wrapped = torch.nn.parallel.DistributedDataParallel(module)
    wrapped(batch.chunk(2)[rank]).square().mean().backward()
    torch.save([parameter.grad for parameter in module.parameters()], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_average_their_gradients(tmp_path):
    seeded(0)
    module, batch = Model(), torch.randn(4, 3, 6, 7)
    # Not forked: PyTorch refuses a backward pass there if an earlier one started its threads.
    torch.multiprocessing.spawn(train_one_shard, (module, batch, tmp_path), nprocs=2)
    expected = torch.autograd.grad(module(batch).square().mean(), list(module.parameters()))
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda new: vt.grid_sample(new(1, 2, 4, 4), new(1, 3, 3, 3)),
        lambda new: vt.grid_sample(new(1, 2, 4, 4), new(1, 3, 3, 2).long()),
        lambda new: vt.affine_sample(new(1, 2, 4, 4), new(1, 2, 3), (3, 3), "area"),
        lambda new: vt.interpolate(new(1, 2, 4)),
        lambda new: vt.interpolate(new(1, 2, 4), scale_factor=0.1),
        lambda new: vt.max_pool2d(new(1, 2, 4, 4), 5),
        lambda new: vt.max_pool2d(new(1, 2, 4, 4), 2, 0, return_indices=True),
        lambda new: vt.as_strided_copy(new(100), (5, 2), (50, 10)),
        lambda new: vt.spline_filter(new(1, 2, 4), axes=[]),
        lambda new: vt.box_filter(new(1, 2, 4), (3, 3)),
        lambda new: vt.gaussian_filter(new(1, 2, 4), 1, boundary="zeros"),
        lambda new: vt.gaussian_filter(new(1, 2, 4), new(1).requires_grad_()),
        lambda new: vt.spline_filter(new(1, 2, 4), dtype=torch.complex64),
    ],
)
def test_meta_and_fake_tensors_get_the_real_errors(call):
    with pytest.raises(voxlane.Error) as real:
        call(torch.zeros)
    message = re.escape(str(real.value))
    with pytest.raises(voxlane.Error, match=message):
        call(lambda *shape: torch.zeros(shape, device="meta"))
    with FakeTensorMode(), pytest.raises(voxlane.Error, match=message):
        call(torch.zeros)


def test_sizes_that_depend_on_data_compile():
    def resize_chosen(x):
        return vt.interpolate(vt.box_filter(x[x[:, 0, 0] > 0], 3), 8, mode="linear")

    x = torch.tensor([1.0, -1, 2]).view(3, 1, 1).expand(3, 2, 4)
    compiled = torch.compile(resize_chosen, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert torch.equal(compiled(x), resize_chosen(x))


def test_vmap_over_an_empty_axis():
    inputs = [tensor.expand(0, *tensor.shape) for tensor in model_inputs()]
    output, *gradients = with_gradients(torch.vmap(model), inputs)
    assert output.shape == (0, 2, 4, 3)
    assert [g.shape for g in gradients] == [tensor.shape for tensor in inputs]


def test_vmap_of_grad():
    seeded(0)
    x, grid, theta = model_inputs()
    grids = torch.stack([grid, grid / 2, -grid]).detach()
    mapped = torch.vmap(torch.func.grad(lambda g: model(x, g, theta).square().sum()))(grids)
    each = [with_gradients(model, [x, g.requires_grad_(), theta])[2] for g in grids]
    torch.testing.assert_close(mapped, torch.stack(each))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_autocast_types_are_pytorchs(device, monkeypatch):
    if device == "cuda" and not torch.backends.cuda.is_built():
        pytest.skip("needs a PyTorch built for CUDA, though no GPU")
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)  # Or autocast turns itself off.
        autocast = torch.autocast(device, torch.float16)
    with autocast, FakeTensorMode() if device == "cuda" else contextlib.nullcontext():
        x = torch.ones(1, 2, 4, 4, 4, dtype=torch.float16, device=device)
        grid = torch.zeros(1, 2, 2, 2, 3, device=device)
        for name, arguments in [
            ("grid_sample", (grid, "bilinear", "zeros", False)),
            ("grid_sample", (grid.half(), "bilinear", "zeros", False)),
            ("interpolate", (6, None, "trilinear")),
            ("interpolate", (2, None, "area")),
            ("max_pool3d", (2,)),
        ]:
            assert getattr(vt, name)(x, *arguments).dtype == getattr(F, name)(x, *arguments).dtype


def test_a_voxelmorph_flow_needs_no_grid():
    seeded(0)
    x, flow = torch.randn(2, 1, 6, 7, 8).double(), torch.randn(2, 3, 6, 7, 8).double()
    indices = torch.stack(torch.meshgrid(*map(torch.arange, x.shape[2:]), indexing="ij"))
    steps = torch.tensor(x.shape[2:]) - 1

    def theirs(x, flow):
        return F.grid_sample(
            x, (2 * (indices + flow).movedim(1, -1) / steps - 1).flip(-1), align_corners=True
        )

    def ours(x, flow):
        return vt.grid_sample(x, flow.movedim(1, -1), coords="displacement", indexing="ij")

    inputs = [x.requires_grad_(), flow.requires_grad_()]
    torch.testing.assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


def test_every_thread_count_gives_the_same_bits():
    seeded(0)
    inputs = [torch.randn(1, 1, 300, 300), torch.randn(1, 300, 300, 2), torch.randn(1, 2, 3)]
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        output = vt.interpolate(
            vt.grid_sample(*[t.requires_grad_() for t in inputs[:2]]), 411, mode="cubic"
        )
        output = vt.affine_sample(
            vt.max_pool2d(output, 3, 1), inputs[2].requires_grad_(), (300, 300)
        )
        results.append([output, *torch.autograd.grad(output, inputs, inputs[0].detach())])
    torch.set_num_threads(before)
    for result in results:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


def test_pytorchs_threads_do_the_work():
    code = """
import os, torch, voxlane.torch as vt
torch.set_num_threads(3)
x = torch.ones(4, 4, 512, 512).exp()
before = len(os.listdir("/proc/self/task"))
vt.max_pool2d(x, 2)
assert len(os.listdir("/proc/self/task")) == before
"""
    result = run_python(code, VOXLANE_VERBOSE="1")
    assert result.returncode == 0, result.stderr
    assert " threads=3 " in result.stderr


def test_an_empty_batch_has_gradients():
    inputs = model_inputs(batch=0)
    output, *gradients = with_gradients(model, inputs)
    assert output.shape == (0, 4, 3)
    assert [g.shape for g in gradients] == [tensor.shape for tensor in inputs]


def test_options_are_kept_by_value_and_may_be_numpy_numbers():
    x, stride = torch.arange(6.0, requires_grad=True), [1]
    y = vt.as_strided_copy(x, [3], stride)
    stride[0] = 2
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [1, 1, 1, 0, 0, 0]
    gradient = torch.func.grad(lambda x: vt.interpolate(x, np.int64(12)).sum())(x.view(1, 1, 6))
    assert gradient.unique().tolist() == [2]


def test_lazily_negated_tensors_are_resolved():
    x = torch.randn(1, 1, 8, dtype=torch.complex64).conj().imag
    assert x.is_neg()
    assert torch.equal(vt.max_pool1d(x, 2), F.max_pool1d(x.resolve_neg(), 2))


@pytest.mark.parametrize(
    ("input", "message"),
    [
        (torch.ones(1, 1, 4).numpy(), "input is a ndarray, expected a tensor"),
        (torch.ones(1, 1, 4).to_sparse(), "expected a strided tensor"),
        (torch.ones(1, 1, 4).to(torch.float8_e5m2), "has type torch.float8_e5m2"),
        (torch.ones(4, requires_grad=True), r"input has shape \(4\)"),
    ],
)
def test_bad_tensors_raise_our_error(input, message):
    with pytest.raises(voxlane.Error, match=message):
        vt.interpolate(input, 8)


def test_an_older_pytorch_gets_a_clear_error(monkeypatch):
    version = type(torch.__version__)
    monkeypatch.setattr(torch, "__version__", version("2.9.1+cpu"))
    with pytest.raises(voxlane.Error, match=r"PyTorch is 2\.9\.1\+cpu, expected 2\.10 or newer"):
        vt.accelerate()
    monkeypatch.setattr(torch, "__version__", version("2.5.1"))
    monkeypatch.delitem(sys.modules, "voxlane.torch")
    with pytest.raises(ImportError, match=r"PyTorch is 2\.5\.1, expected 2\.6 or newer"):
        __import__("voxlane.torch")
