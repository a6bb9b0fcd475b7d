"""First and second derivatives, in both modes, against finite differences; and adjoints."""

import numpy as np
import pytest
import torch
from cases import channels_last, seeded
from torch.autograd import gradcheck, gradgradcheck

import voxlane
import voxlane.torch as vt

PADDINGS = ["zeros", "border", "reflection", "wrap", "constant"]
COORDS = ["normalized", "pixel", "displacement"]
RESIZES = ["nearest", "nearest-exact", "linear", "cubic", "area", "inter-area", "lanczos"]


@pytest.fixture(autouse=True)
def one_thread():
    """Spare PyTorch's threads a wake-up for each of these many tiny tensors."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def check_twice(function, *tensors):
    inputs = [tensor.double().requires_grad_() for tensor in tensors]
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)
    # Along one random direction, which is enough for these to show a missing term.
    forward_only = {"fast_mode": True, "check_undefined_grad": False}
    assert gradcheck(
        function, inputs, check_forward_ad=True, check_backward_ad=False, **forward_only
    )
    assert gradgradcheck(
        function, inputs, check_fwd_over_rev=True, check_rev_over_rev=False, **forward_only
    )


def sampling_case(rank, mode, padding):
    rng = seeded(rank + 7 * len(mode) + 31 * PADDINGS.index(padding))
    options = {
        "mode": mode,
        "padding_mode": padding,
        "align_corners": rng.random() < 0.5,
        "fill": 2.5 if padding == "constant" else 0.0,
    }
    batch, grid_batch = rng.choice([(2, 2), (1, 2), (2, 1)])
    return rng, torch.randn(batch, 2, *(2, 3, 5)[-rank:]), grid_batch, options


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_grid_sample(rank, mode, padding):
    rng, input, batch, options = sampling_case(rank, mode, padding)
    options.update(coords=rng.choice(COORDS), indexing=rng.choice(["xy", "ij"]))
    grid = torch.randn(batch, *(1, 2, 3)[-rank:], rank)
    check_twice(lambda x, g: vt.grid_sample(x, g, **options), input, grid)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_affine_sample(rank, mode, padding):
    _, input, batch, options = sampling_case(rank, mode, padding)
    theta = 0.7 * torch.randn(batch, rank, rank + 1)
    check_twice(lambda x, t: vt.affine_sample(x, t, (1, 2, 3)[-rank:], **options), input, theta)


@pytest.mark.parametrize("autocast", [False, True])
def test_second_derivatives_at_the_identity_take_the_kernels_side_of_each_kink(autocast):
    seeded(0)
    image, weights = torch.randn(1, 1, 7, 28), torch.randn(1, 1, 7, 28, requires_grad=True)
    theta, direction = torch.eye(2, 3)[None].requires_grad_(), torch.randn(1, 2, 3)
    with torch.autocast("cpu", enabled=autocast):
        output = vt.affine_sample(image, theta, (7, 28))
        (of_theta,) = torch.autograd.grad(output, theta, weights, create_graph=True)
        (of_weights,) = torch.autograd.grad(of_theta, weights, direction)
    # Theta's gradient is linear in the weights.
    torch.testing.assert_close(
        (of_theta * direction).sum(), (of_weights * weights).sum(), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("mode", RESIZES)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_interpolate(rank, mode):
    seeded(rank)
    options = {"scale_factor": (1.6, 1.1, 0.5)[-rank:], "mode": mode, "antialias": mode == "cubic"}
    input = torch.randn(1, 4, *(2, 3, 5)[-rank:])
    for laid_out in (input, channels_last(input)):
        check_twice(lambda x: vt.interpolate(x, **options), laid_out)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_max_pool(rank, batched):
    seeded(rank)
    pool = getattr(vt, f"max_pool{rank}d")
    input = torch.randn(*[1] * batched, 2, *(3, 4, 5)[-rank:])
    check_twice(lambda x: pool(x, 3, 2, 1, ceil_mode=True), input)


@pytest.mark.parametrize("stride", [(1, 4), (2, 1), (0, 3), (0, 0), (-1, 2)])
def test_as_strided_copy(stride):
    seeded(0)
    check_twice(lambda x: vt.as_strided_copy(x, (3, 4), stride, 2), torch.randn(4, 5))
    check_twice(lambda x: vt.as_strided_copy(x[1:].T, (3, 4), stride, 7), torch.randn(5, 5))


def random_linear_map(rng, generator):
    """Return an input, an operator that is linear in it, and that operator's backward."""
    rank = rng.randint(1, 3)
    x = generator.normal(
        size=(2, rng.choice([1, 3, 9]), *[rng.randint(3, 12) for _ in range(rank)])
    )
    size = [rng.randint(1, 20) for _ in range(rank)]
    sampling = (
        rng.choice(["nearest", "linear", "cubic"]),
        rng.choice(PADDINGS),
        rng.random() < 0.5,
    )
    kind = rng.randrange(5)
    if kind == 0:
        grid, options = generator.normal(size=(2, *size, rank)), {"coords": rng.choice(COORDS)}
        y = voxlane.grid_sample(x, grid, *sampling, **options)
        return x, y, lambda dy: voxlane.grid_sample_backward(dy, x, grid, *sampling, **options)[0]
    if kind == 1:
        theta = generator.normal(size=(2, rank, rank + 1))
        y = voxlane.affine_sample(x, theta, size, *sampling)
        return x, y, lambda dy: voxlane.affine_sample_backward(dy, x, theta, *sampling)[0]
    if kind == 2:
        mode = rng.choice(RESIZES)
        options = {
            "mode": mode,
            "antialias": mode in ("linear", "cubic", "lanczos") and rng.random() < 0.5,
        }
        y = voxlane.interpolate(x, size, **options)
        return x, y, lambda dy: voxlane.interpolate_backward(dy, x.shape, **options)
    if kind == 3:
        window = (3, rng.randint(1, 3), [(rng.randint(0, 2), rng.randint(0, 2))] * rank)
        y, indices = voxlane.max_pool(x, *window, return_indices=True, index_dtype=np.int32)
        return x, y, lambda dy: voxlane.max_pool_backward(dy, indices, x.shape, *window)
    view = (size, [rng.randint(0, x.size // 21 // rank) for _ in size], 1)
    y = voxlane.as_strided_copy(x, *view)
    return x, y, lambda dy: voxlane.as_strided_copy_backward(dy, x.shape, *view)


@pytest.mark.parametrize("seed", range(250))
def test_backward_is_the_adjoint(seed):
    generator = np.random.default_rng(seed)
    x, y, backward = random_linear_map(seeded(seed), generator)
    dy = generator.normal(size=y.shape)
    assert np.vdot(backward(dy), x) == pytest.approx(np.vdot(dy, y), rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("padding", PADDINGS)
def test_splines_in_sampling(padding):
    index = PADDINGS.index(padding)
    rank = 1 + index % 2
    rng, input, batch, options = sampling_case(rank, f"spline{2 + index % 4}", padding)
    options["prefilter"] = padding != "wrap"
    grid, theta = (
        torch.randn(batch, *(1, 2)[-rank:], rank),
        0.7 * torch.randn(batch, rank, rank + 1),
    )
    coords = rng.choice(COORDS)
    check_twice(lambda x, g: vt.grid_sample(x, g, coords=coords, **options), input[:, :1], grid)
    check_twice(lambda x, t: vt.affine_sample(x, t, (1, 2)[-rank:], **options), input[:, :1], theta)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("interpolate", {"size": (2, 6), "mode": "spline3"}),
        ("interpolate", {"size": 5, "mode": "spline4", "align_corners": True, "prefilter": False}),
        ("spline_filter", {}),
        (
            "spline_filter",
            {"order": 5, "boundary": "fill", "axes": [1], "margin": 3, "crop": 2, "fill": 2.5},
        ),
        ("gaussian_filter", {"sigma": 1}),
        ("gaussian_filter", {"sigma": (1, 0.6), "order": (0, 1), "boundary": "fill", "fill": 2.5}),
        ("box_filter", {"size": 3}),
        (
            "box_filter",
            {"size": (2, 5), "origin": (0, 1), "boundary": ("fill", "wrap"), "fill": 2.5},
        ),
    ],
)
def test_splines_in_resizing_and_the_filters(name, options):
    seeded(0)
    check_twice(lambda x: getattr(vt, name)(x, **options), torch.randn(1, 1, 3, 4))


@pytest.mark.parametrize("input_type", [torch.int16, torch.float16, torch.float64])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, p, **dtype: vt.grid_sample(x, p, "spline3", "constant", fill=2, **dtype),
        lambda x, p, **dtype: vt.affine_sample(x, p[:, :2, :, 0], (4, 5), "cubic", **dtype),
        lambda x, p, **dtype: vt.interpolate(x, (5, 7), mode="spline3", **dtype) * p.sum(),
        lambda x, p, **dtype: vt.box_filter(x, 3, **dtype) * p.sum(),
    ],
    ids=["grid_sample", "affine_sample", "interpolate", "box_filter"],
)
def test_derivatives_of_a_result_of_another_type(function, input_type):
    seeded(0)
    x = torch.randint(-9, 9, (1, 2, 4, 6)).to(input_type)
    points = torch.rand(1, 4, 3, 2, dtype=torch.promote_types(input_type, torch.float32))

    def derivatives(x, points, **dtype):
        leaves = [t.requires_grad_() for t in (x, points) if t.is_floating_point()]
        y = function(x, points, **dtype).float()
        first = torch.autograd.grad(y.square().sum() / 100, leaves, create_graph=True)
        second = torch.autograd.grad(first[-1].sum(), points)[0]
        tangent = torch.func.jvp(lambda p: function(x, p, **dtype), (points,), (points,))[1]
        return y, tangent, second, *reversed(first)

    actual = derivatives(x.clone(), points.clone(), dtype=torch.float32)
    exact = derivatives(x.double(), points.double())
    assert function(x, points, dtype=torch.float32).dtype == torch.float32
    for ours, theirs in zip(actual, exact, strict=False):
        tolerance = max(1e-5, torch.finfo(ours.dtype).eps) * theirs.abs().max().item()
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=tolerance)


@pytest.mark.parametrize("input_type", [torch.int16, torch.float16, torch.float64])
def test_a_gradient_of_another_type_converts_no_tensor(input_type):
    x = torch.ones(1, 2, 4, 6, dtype=input_type, requires_grad=input_type.is_floating_point)
    grid = torch.zeros(1, 2, 3, 2, dtype=torch.promote_types(input_type, torch.float32))
    results = [
        vt.grid_sample(x, grid.requires_grad_(), dtype=torch.float32),
        vt.affine_sample(x, grid[..., 0], (3, 3), "spline3", dtype=torch.float32),
        vt.interpolate(x, (5, 7), mode="linear", dtype=torch.float32),
    ]
    loss = sum(result.sum() for result in results)
    with torch.profiler.profile() as profile:
        loss.backward()
    calls = {event.name for event in profile.events()}
    assert "aten::expand" in calls
    assert "aten::_to_copy" not in calls
