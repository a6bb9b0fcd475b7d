"""`accelerate` changes who computes, and nothing else that a program can see."""

import re
import threading
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from cases import (
    assert_same_layout,
    inductor_options,
    leaf,
    needs_accelerate,
    random_shape,
    random_tensor,
    restride,
    run_python,
    seeded,
)
from torch._subclasses import FakeTensorMode

import voxlane
import voxlane.torch as vt

pytestmark = needs_accelerate
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def sampling(rng):
    rank = rng.choice([2, 3])
    shape = random_shape(rng, rank)
    options = {
        "mode": rng.choice(["bilinear", "nearest", "bicubic"]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.random() < 0.5,
    }
    return partial(F.grid_sample, **options), [
        shape,
        [shape[0], *random_shape(rng, rank)[2:], rank],
    ]


def resizing(rng):
    rank = rng.choice([1, 2, 2, 3])
    modes = ["nearest", "nearest-exact", "area", LINEAR[rank]]
    mode = rng.choice(modes + ["bicubic", "lanczos", "inter-area"] * (rank == 2))
    options = {"mode": mode}
    if mode in (LINEAR[rank], "bicubic"):
        options["antialias"] = rank == 2 and rng.random() < 0.4
        options["align_corners"] = rng.random() < 0.3
    options["antialias"] = options.get("antialias", mode == "lanczos")
    if rng.random() < 0.4:
        options["size"] = random_shape(rng, rank)[2:]
    else:
        options["scale_factor"] = rng.choice([1, 2, 2, 3, 0.5, 1.7, 2.1, 1.02])
    return partial(F.interpolate, **options), [random_shape(rng, rank)]


def pooling(rng):
    rank = rng.randint(1, 3)
    options = {
        "kernel_size": rng.randint(1, 3),
        "stride": rng.choice([None, 1, 2]),
        "padding": rng.choice([0, 0, 1]),
        "dilation": rng.choice([1, 1, 2]),
        "ceil_mode": rng.random() < 0.3,
        "return_indices": rng.random() < 0.3,
    }
    shape = random_shape(rng, rank)[rng.random() < 0.3 :]
    if min(shape[-rank:]) == 1:
        options["dilation"] = 1  # On an empty window, PyTorch's backward writes out of bounds.
    return partial(getattr(F, f"max_pool{rank}d"), **options), [shape]


def striding(rng):
    size = [rng.randint(0, 5) for _ in range(rng.randint(0, 3))]
    view = (size, [rng.randint(0, 9) for _ in size], rng.choice([None, 0, 7]))
    return lambda x: torch.as_strided_copy(x, *view), [[4, rng.randint(5, 20)]]


def outcome(function, inputs, seed):
    """Return the results with and without autograd and the gradients, or the error."""
    try:
        plain, tracked = function(*[x.detach() for x in inputs]), function(*inputs)
        results = [*plain, *tracked] if isinstance(plain, tuple) else [plain, tracked]
        output = tracked[0] if isinstance(tracked, tuple) else tracked
        grad = random_tensor(seeded(seed), output.shape, output.dtype)
        return [*results, *torch.autograd.grad(output, inputs, grad)]
    except (RuntimeError, ValueError) as error:
        return repr(error)


def test_results_layouts_and_errors_are_pytorchs():
    routed = set()
    for seed in range(840):
        rng = seeded(seed)
        function, shapes = [sampling, resizing, resizing, resizing, pooling, striding][seed % 6](
            rng
        )
        inputs = [
            restride(rng, torch.randn(shape).double()).detach().requires_grad_() for shape in shapes
        ]
        expected = outcome(function, inputs, seed)
        with vt.accelerate() as handle:
            actual = outcome(function, inputs, seed)
        routed |= handle.routed.keys()
        if isinstance(expected, str):
            # PyTorch's backward alone refuses channels-last (C, D, H, W).
            assert actual == expected or "Unsupported memory format" in expected
            continue
        for ours, theirs in zip(actual, expected, strict=True):
            # PyTorch finds inter-area's weights in float32.
            atol = 1e-5 if "inter-area" in repr(function) else 1e-10
            torch.testing.assert_close(ours, theirs, rtol=0, atol=atol, msg=f"{seed}: {function}")
            if ours.numel():
                assert_same_layout(ours, theirs)
    differentiated = """
        grid_sampler_2d grid_sampler_3d max_pool2d_with_indices max_pool3d_with_indices
        _adaptive_avg_pool2d _adaptive_avg_pool3d as_strided_copy
        upsample_nearest1d upsample_nearest2d upsample_nearest3d
        _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
        upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
        _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """.split()  # noqa: SIM905
    newer = ["_upsample_lanczos2d_aa", "_upsample_inter_area2d"]
    newer += [f"{name}_backward" for name in newer]
    assert routed == {
        *differentiated,
        *(f"{name}_backward" for name in differentiated),
        *(name for name in newer if hasattr(torch.ops.aten, name)),
        *(f"max_pool{rank}d" for rank in (1, 2, 3)),
    }


@pytest.mark.parametrize(
    "call",
    [
        lambda x: F.max_pool2d(x, 2, padding=2, dilation=3),
        lambda x: F.max_pool1d(x[0], 3, padding=2, dilation=2),
        lambda x: F.max_pool2d(x, 2, padding=[], return_indices=True),
        lambda x: F.max_pool2d(x, 2, dilation=[]),
        lambda x: torch._adaptive_avg_pool2d(x, [2]),
        lambda x: torch.as_strided_copy(x, [0], [1], -1),
    ],
)
def test_what_only_voxlane_would_take_is_still_refused(call):
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        call(torch.ones(1, 2, 8, 8))
    with vt.accelerate(), pytest.raises(theirs.type) as routed:
        call(torch.ones(1, 2, 8, 8))
    assert str(routed.value) == str(theirs.value)


def test_the_bits_are_voxlanes():
    seeded(0)
    x, grid = torch.randn(2, 3, 9, 9).bfloat16(), torch.randn(2, 5, 5, 2).bfloat16()
    theirs = F.grid_sample(x, grid, align_corners=False)
    with vt.accelerate():
        routed = F.grid_sample(x, grid, align_corners=False)
    assert torch.equal(routed, vt.grid_sample(x, grid))
    assert not torch.equal(routed, theirs)


def dispatch_tables():
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    return {name: torch._C._dispatch_dump_table(name) for name in names}


def test_handles_nest_close_in_any_order_and_leave_no_trace():
    before, x = dispatch_tables(), torch.ones(1, 1, 4)
    first = vt.accelerate()
    F.interpolate(x, 8)
    with vt.accelerate() as inner:
        F.interpolate(x, 8)
    last = vt.accelerate(cuda=torch.backends.cuda.is_built())
    first.close()
    first.close()
    F.interpolate(x, 8)
    assert dispatch_tables() != before
    with pytest.raises(KeyError), last:
        raise KeyError
    F.interpolate(x, 8)
    assert [handle.routed["upsample_nearest1d"] for handle in (first, inner, last)] == [2, 1, 1]
    assert dispatch_tables() == before


def test_cuda_kernels_are_replaced_only_on_request():
    def cuda_kernel():
        table = torch._C._dispatch_dump_table("aten::grid_sampler_3d")
        return next(line for line in table.splitlines() if line.startswith("CUDA:"))

    if not torch.backends.cuda.is_built():
        with pytest.raises(voxlane.Error, match="without CUDA"):
            vt.accelerate(cuda=True)
        return
    before = cuda_kernel()
    with vt.accelerate():
        assert cuda_kernel() == before
        with vt.accelerate(cuda=True):
            assert "_accelerate.py" in cuda_kernel()
        assert cuda_kernel() == before


def test_fallbacks_are_counted_with_reasons():
    image = torch.arange(16, dtype=torch.uint8).view(1, 1, 4, 4)
    expected = F.interpolate(image, 7, mode="bilinear")
    with vt.accelerate() as handle:
        assert torch.equal(F.interpolate(image, 7, mode="bilinear"), expected)
        F.interpolate(image, 7)
        F.interpolate(image[:0], 7)
    assert handle.routed == {"upsample_nearest2d": 1}
    assert handle.fallbacks == {
        ("upsample_bilinear2d", "the type is torch.uint8"): 1,
        ("upsample_nearest2d", "the tensor is empty"): 1,
    }
    assert str(handle).startswith("voxlane: 1 routed, 2 left to PyTorch\n")


def test_out_variants_are_routed_only_where_they_call_the_plain_operator():
    x, aten = torch.arange(16.0).view(1, 1, 4, 4), torch.ops.aten
    copied, resized = torch.empty(0), torch.empty(0)
    with vt.accelerate() as handle:
        torch.as_strided_copy(x, [2], [5], out=copied)
        aten.upsample_nearest2d.out(x, [2, 2], out=resized)
    assert (copied.tolist(), resized.flatten().tolist()) == ([0, 5], [0, 2, 8, 10])
    assert (handle.routed, handle.fallbacks) == ({"as_strided_copy": 1}, {})


def test_other_threads_are_routed_too():
    with vt.accelerate() as handle:
        thread = threading.Thread(target=F.max_pool2d, args=(torch.ones(1, 4, 4), 2))
        thread.start()
        thread.join()
    assert handle.routed == {"max_pool2d": 1}


def model(x, grid):
    y = F.interpolate(F.grid_sample(x, grid, align_corners=True), scale_factor=2, mode="trilinear")
    return torch.as_strided_copy(F.max_pool3d(y, 3, 2), (5, 4), (2, 1)).square().sum()


def second_derivative(x, grid):
    inputs = leaf(x), leaf(grid)
    first = torch.autograd.grad(model(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(first[0].square().sum(), inputs)


def forward_mode(x, grid):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x)
        return tuple(torch.autograd.forward_ad.unpack_dual(model(dual, grid)))


def autocast(x, grid):
    with torch.autocast("cpu"):
        return model(x.bfloat16(), grid.float())


@pytest.mark.parametrize(
    "use",
    [
        second_derivative,
        forward_mode,
        autocast,
        torch.inference_mode()(model),
        torch.func.grad(model, (0, 1)),
        lambda *inputs: torch.autograd.functional.jacobian(model, inputs, vectorize=True),
        lambda x, grid: torch.autograd.functional.jacobian(lambda x: model(x, grid).sgn(), x),
        lambda x, grid: torch.vmap(torch.func.grad(model))(x[None], grid[None]),
        lambda x, grid: torch.vmap(model, (0, None))(torch.stack([x, -x]), grid),
        lambda x, grid: torch.fx.experimental.proxy_tensor.make_fx(model)(x, grid)(x, -grid),
    ],
)
def test_the_rest_of_pytorch_works_above_it(use):
    seeded(0)
    x, grid = torch.randn(1, 2, 4, 5, 6).double(), torch.randn(1, 4, 4, 4, 3).double()
    try:
        expected = use(x, grid)
    except RuntimeError as error:
        if not re.search("grid_sampler_3d.* not (been )?implemented", str(error)):
            raise
        pytest.skip("this PyTorch lacks that derivative of its own grid_sample")
    with vt.accelerate() as handle:
        actual = use(x, grid)
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    assert handle.routed["grid_sampler_3d"] > 0
    assert handle.routed["upsample_trilinear3d"] > 0


def test_fake_tensors_pass_by():
    with vt.accelerate() as handle, FakeTensorMode():
        x = torch.ones(1, 2, 4, 5, 6, requires_grad=True)
        model(x, torch.ones(1, 4, 4, 4, 3)).backward()
    assert x.grad.shape == x.shape
    assert not handle.routed


def test_inductor_keeps_what_it_generates_and_routes_what_it_calls():
    seeded(0)
    inputs = [leaf(torch.randn(1, 2, 4, 5, 6)), leaf(torch.randn(1, 4, 4, 4, 3))]
    expected = torch.autograd.grad(model(*inputs), inputs)
    with vt.accelerate() as handle:
        loss = torch.compile(model, fullgraph=True, options=inductor_options())(*inputs)
        torch.testing.assert_close(
            torch.autograd.grad(loss, inputs), expected, rtol=1e-4, atol=1e-4
        )
    assert handle.routed["grid_sampler_3d"] == handle.routed["grid_sampler_3d_backward"] == 1
    assert "upsample_trilinear3d" not in handle.routed


def test_dynamo_does_not_compile_the_routes():
    def frames_compiled():
        torch.compiler.reset()
        frames = torch._dynamo.utils.counters["frames"]
        before = frames["total"]
        pool = torch.compiler.disable(lambda x: torch.max_pool2d(x, 2), recursive=False)
        torch.compile(lambda x: pool(x + 1), backend="eager")(torch.ones(1, 4, 4))
        return frames["total"] - before

    expected = frames_compiled()
    with vt.accelerate() as handle:
        assert frames_compiled() == expected
    assert handle.routed == {"max_pool2d": 1}


def test_one_line_lasts_until_a_silent_exit():
    code = """
import gc, torch, voxlane.torch as vt
vt.accelerate()
gc.collect()
torch.nn.MaxPool2d(2)(torch.ones(1, 4, 4))
"""
    result = run_python(code, VOXLANE_VERBOSE="1")
    assert result.returncode == 0, result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("voxlane: max_pool ")
