"""A call, routed or direct, runs the plan of an earlier one only if that is its own too."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from cases import assert_same_layout, needs_accelerate, restride, seeded
from test_accelerate import outcome, pooling, resizing, sampling, striding
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import voxlane
import voxlane.torch as vt
from voxlane.torch._striding import StridedCopy

pytestmark = needs_accelerate
needs_exchange = pytest.mark.skipif(
    not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"),
    reason="this PyTorch shows no tensor to C",
)
GRID = torch.linspace(-1, 1, 8).view(1, 2, 2, 2)
CALLS = {
    "grid_sampler_2d": lambda x: F.grid_sample(x, GRID, align_corners=True),
    "upsample_bilinear2d": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "max_pool2d": lambda x: F.max_pool2d(x, 2),
    "max_pool2d_with_indices": lambda x: F.max_pool2d(x, 3, 1, return_indices=True)[1],
    "as_strided_copy": lambda x: torch.as_strided_copy(x, (2, 2), (4, 1), 5),
}


def python_run_by(call, x):
    """Return the code of each Python function that the call ran, and its result."""
    codes = set()
    sys.setprofile(lambda frame, *_: codes.add(frame.f_code))
    result = call(x)
    sys.setprofile(None)
    return codes, result


def runs_a_route(call, x):
    codes, result = python_run_by(call, x)
    return any(code.co_filename.endswith("_routes.py") for code in codes), result


@needs_exchange
@pytest.mark.parametrize("name", CALLS)
def test_a_repeated_call_skips_its_route_and_is_counted(name):
    first, second = torch.randn(1, 1, 4, 4), torch.randn(1, 1, 4, 4)
    expected = CALLS[name](second)
    with vt.accelerate() as outer:
        CALLS[name](first)
        with vt.accelerate() as inner:
            planned, actual = runs_a_route(CALLS[name], second)
    torch.testing.assert_close(actual, expected)
    assert not planned
    assert (outer.routed, inner.routed) == ({name: 2}, {name: 1})


def test_another_number_of_threads_gets_its_own_plan():
    x, threads = torch.randn(1, 1, 4, 4), torch.get_num_threads()
    with vt.accelerate():
        CALLS["max_pool2d"](x)
        torch.set_num_threads(threads + 1)
        try:
            assert runs_a_route(CALLS["max_pool2d"], x)[0]
        finally:
            torch.set_num_threads(threads)


def test_a_replay_gives_what_the_route_would():
    for seed in range(200):
        rng = seeded(seed)
        function, shapes = [sampling, resizing, pooling, striding][seed % 4](rng)
        inputs = [restride(rng, torch.randn(shape)).detach().requires_grad_() for shape in shapes]
        with vt.accelerate() as first:
            expected = outcome(function, inputs, seed)
            counts = first.routed.copy(), first.fallbacks.copy()
            outcome(function, [x.detach().clone().normal_().requires_grad_() for x in inputs], seed)
            with vt.accelerate() as second:
                actual = outcome(function, inputs, seed)
        assert (second.routed, second.fallbacks) == counts
        if isinstance(expected, str):
            assert actual == expected
            continue
        for ours, theirs in zip(actual, expected, strict=True):
            assert (ours.requires_grad, ours.dtype) == (theirs.requires_grad, theirs.dtype)
            assert torch.equal(ours, theirs)
            assert_same_layout(ours, theirs)


def with_tangent(function, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(x, 2 * x))))


@pytest.mark.parametrize("name", ["upsample_bilinear2d", "max_pool2d", "as_strided_copy"])
@pytest.mark.parametrize(
    "lookalike",
    [
        lambda f, x: f(x.view(torch.int32).float()),
        lambda f, x: f(x.mT),
        lambda f, x: f(x.double()),
        lambda f, x: f(torch.cat([x, -x])[1:]),
        lambda f, x: f(torch._neg_view(x)),
        lambda f, x: f(x.to("meta")).shape,
        lambda f, x: torch.autograd.grad(f(x.requires_grad_()).sum(), x),
        lambda f, x: make_fx(f)(x)(-x),
        lambda f, x: torch.func.functionalize(f)(x),
        lambda f, x: torch.inference_mode()(f)(x),
        with_tangent,
    ],
)
def test_a_call_that_only_looks_alike_is_not_replayed(name, lookalike):
    seeded(0)
    x = torch.rand(1, 1, 4, 4)
    expected = lookalike(CALLS[name], x.clone())
    with vt.accelerate():
        CALLS[name](-x)
        for _ in range(2):
            torch.testing.assert_close(lookalike(CALLS[name], x.clone()), expected)


def test_nor_is_a_slice_of_zeros_that_have_no_memory():
    with vt.accelerate():
        F.max_pool2d(torch.ones(1, 1, 4, 4), 2)
        assert not F.max_pool2d(torch._efficientzerotensor((2, 1, 4, 4))[1:], 2).any()


def test_one_tensor_in_two_places_is_no_pattern():
    seeded(0)
    x, grid = torch.randn(2, 1, 2, 2, 2).unbind()
    expected = F.grid_sample(x, grid, align_corners=True)
    with vt.accelerate():
        F.grid_sample(x, x, align_corners=True)
        torch.testing.assert_close(F.grid_sample(x, grid, align_corners=True), expected)


def test_bad_data_in_a_replay_still_goes_to_pytorch():
    x, good = torch.ones(1, 1, 2, 2), torch.tensor([[[[0]]]])
    backward = torch.ops.aten.max_pool2d_with_indices_backward
    with vt.accelerate() as handle:
        for indices in good, good - 1:  # PyTorch skips an index of -1.
            grad = backward(torch.ones(1, 1, 1, 1), x, [2], [2], [0], [1], False, indices)
    assert not grad.any()
    assert handle.routed.total() == handle.fallbacks.total() == 1


def test_threads_may_crowd_each_others_plans_out():
    def resize(width):
        x = torch.arange(float(width)).expand(1, 20, width)
        return all(F.interpolate(x, scale_factor=2)[..., ::2].equal(x) for _ in range(5))

    with vt.accelerate() as handle, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(resize, range(1, 100)))
    assert handle.routed == {"upsample_nearest1d": 5 * 99}


@needs_exchange
@pytest.mark.parametrize("rows", [3, 1 << 19])
def test_a_repeated_direct_call_skips_its_kernel_function(rows):
    def copy(x):
        return vt.as_strided_copy(x, (rows, 2), (0, 1))

    first = copy(torch.zeros(2))
    codes, second = python_run_by(copy, torch.ones(2))
    assert StridedCopy.kernel.__code__ not in codes
    assert (first.max(), second.min()) == (0, 1)


@needs_exchange
def test_so_does_a_registered_one_whose_strings_are_new_each_time():
    def smooth(x):
        return torch.ops.voxlane.box_filter(x, [3], [0], "mirror_centre", 0.0, None)

    first = smooth(torch.zeros(1, 1, 4))
    codes, second = python_run_by(smooth, torch.ones(1, 1, 4))
    assert not any(code.co_filename.endswith("_filters.py") for code in codes)
    torch.testing.assert_close(first + 1, second)


def test_a_direct_call_that_only_looks_alike_is_not_replayed():
    x = torch.randn(1, 1, 4, 4, dtype=torch.complex64)
    for each in x, x.conj(), x.mT, x.imag, x.conj().imag, x.imag.int(), x.imag.contiguous():
        assert vt.interpolate(each, scale_factor=2)[..., ::2, ::2].equal(each)
    for dtype in None, torch.float64, torch.float16:
        assert vt.interpolate(x.real, 8, mode="linear", dtype=dtype).dtype == (
            dtype or x.real.dtype
        )


def test_a_tensor_that_stands_for_a_number_is_read_each_time():
    x = torch.zeros(1, 1, 4, 4)
    for number in torch.tensor([2, 3]):
        assert vt.interpolate(x, [number, 2]).shape == (1, 1, number, 2)
        assert vt.grid_sample(x, GRID + 9, padding_mode="constant", fill=number).max() == number


def test_strings_are_told_apart_to_their_last_letter():
    x = torch.rand(1, 1, 4, 4)
    for modes in [("linear", "spline2"), ("linear", "spline3"), ("linear", "nearest")] * 2:
        expected = voxlane.interpolate(x.numpy(), 7, mode=modes)
        torch.testing.assert_close(vt.interpolate(x, 7, mode=modes), torch.from_numpy(expected))


@pytest.mark.parametrize("wanted", [(True, False), (False, True), (True, True)])
def test_a_replayed_gradient_is_that_of_its_own_tensors(wanted):
    for _ in range(2):
        tensors = [torch.rand(1, 2, 2, 2).requires_grad_(want) for want in wanted]
        leaves = [tensor for tensor in tensors if tensor.requires_grad]
        actual, expected = (
            torch.autograd.grad(sample(*tensors, align_corners=True).square().sum(), leaves)
            for sample in (vt.grid_sample, F.grid_sample)
        )
        torch.testing.assert_close(actual, expected)
