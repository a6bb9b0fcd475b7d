"""voxlane.torch gives on CUDA what it gives on the CPU, and the same bits each time."""

import pytest
import torch
from cases import FLOATS, ROUNDING, random_tensor, restride, seeded

import voxlane
import voxlane.torch as vt

PADDINGS = ["zeros", "border", "reflection", "wrap", "constant"]


def _spatial(rng, rank):
    return [rng.choice([1, 8, rng.randint(2, [60, 12, 6][rank - 1])]) for _ in range(rank)]


def _data(rng, dtype):
    rank = rng.randint(1, 3)
    shape = [rng.randint(1, 2), rng.choice([1, 3, 5, 8, 32]), *_spatial(rng, rank)]
    return random_tensor(rng, shape, dtype), rank


def grid_sample(rng, dtype):
    x, rank = _data(rng, dtype)
    grid = restride(rng, (torch.randn(rng.choice([1, len(x)]), *_spatial(rng, rank), rank)))
    padding = rng.choice(PADDINGS)
    options = (rng.choice(["nearest", "linear", "cubic"]), padding, rng.random() < 0.5)
    extra = {
        "coords": rng.choice(["normalized", "pixel", "displacement"]),
        "indexing": rng.choice(["xy", "ij"]),
        "fill": 0.5 if padding == "constant" else 0.0,
    }
    if extra["coords"] != "displacement" and rng.random() < 0.3:
        grid = grid.flatten(1, -2)
    return lambda x, grid: vt.grid_sample(x, grid, *options, **extra), [x, grid.to(dtype)]


def affine_sample(rng, dtype):
    x, rank = _data(rng, dtype)
    theta = torch.eye(rank, rank + 1) + 0.3 * torch.randn(len(x), rank, rank + 1)
    options = (_spatial(rng, rank), rng.choice(["linear", "cubic"]), rng.choice(PADDINGS), False)
    extra = {"coords": rng.choice(["normalized", "pixel"]), "indexing": rng.choice(["xy", "ij"])}
    return lambda x, theta: vt.affine_sample(x, theta, *options, **extra), [x, theta.to(dtype)]


def interpolate(rng, dtype):
    x, rank = _data(rng, dtype)
    mode = rng.choice(["nearest", "nearest-exact", "linear", "linear", "cubic", "area", "lanczos"])
    antialias = mode in ("linear", "cubic", "lanczos") and rng.random() < 0.4
    size = _spatial(rng, rank)
    if mode.startswith(
        "nearest"
    ):  # Steps that float32 holds, since each device rounds its own way.
        size = [1 << (n.bit_length() - 1) for n in size]
    return lambda x: vt.interpolate(x, size, mode=mode, antialias=antialias), [x]


def max_pool(rng, dtype):
    x, rank = _data(rng, dtype)
    kernel = [rng.randint(1, min(size, 4)) for size in x.shape[2:]]
    options = (kernel, rng.randint(1, 3), [rng.randint(0, k // 2) for k in kernel])
    pool = getattr(vt, f"max_pool{rank}d")
    return lambda x: pool(x, *options, return_indices=True), [x]


def as_strided_copy(rng, dtype):
    size = [rng.randint(1, 3), rng.choice([5, 32, 70]), rng.choice([3, 16, 41])]
    stride = rng.choice([(3000, 1, 70), (3000, 48, 1), (0, 1, 0), (7, 1, 1), (1, 0, 2)])
    return lambda x: vt.as_strided_copy(x, size, stride, 4), [torch.randn(10000).to(dtype)]


def passes(function, tensors, order):
    """Return the outputs, and the gradients up to some order, from seeded cotangents."""
    leaves = [tensor.detach().requires_grad_(order > 0) for tensor in tensors]
    outputs = function(*leaves)
    results = list(outputs) if isinstance(outputs, tuple) else [outputs]
    latest = results[:1]
    generator = torch.Generator().manual_seed(0)
    for _ in range(order):
        grads = [torch.randn(y.shape, generator=generator).to(y) for y in latest]
        latest = torch.autograd.grad(latest, leaves, grads, create_graph=True)
        results += latest
    return [result.detach() for result in results]


def compare(device, function, tensors, order):
    expected = passes(function, tensors, order)
    moved = [device.put(tensor) for tensor in tensors]
    with device.active():
        first, second = (passes(function, moved, order) for _ in range(2))
    for ours, again, theirs in zip(first, second, expected, strict=True):
        assert ours.device == moved[0].device
        assert ours.stride() == theirs.stride()
        assert torch.equal(ours, again)
        # Each side rounds its result once, after sums in an order of its own.
        rounding = ROUNDING.get(ours.dtype, 0)
        slack = 512 * min(rounding, ROUNDING[torch.float32]) * max(float(theirs.abs().max()), 1)
        torch.testing.assert_close(ours.cpu(), theirs, rtol=2 * rounding, atol=slack)


def test_a_device_is_in_use():
    assert not voxlane.info()["cuda"].startswith(("no", "unsupported"))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "draw", [grid_sample, affine_sample, interpolate, max_pool, as_strided_copy]
)
def test_results_and_gradients(device, draw, dtype):
    for seed in range(25):
        compare(device, *draw(seeded(seed), dtype), order=1)


@pytest.mark.parametrize("draw", [grid_sample, affine_sample])
def test_second_derivatives(device, draw):
    for seed in range(15):
        compare(device, *draw(seeded(seed), torch.float64), order=2)


def test_a_gradient_that_is_summed_in_boxes(device):
    torch.manual_seed(0)
    inputs = [torch.randn(1, 4, 94, 94, 94), torch.randn(1, 3000, 3)]
    compare(device, lambda x, grid: vt.grid_sample(x, grid, "cubic", "wrap"), inputs, order=1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.float16], ids=str)
def test_label_maps(device, dtype):
    torch.manual_seed(0)
    labels = torch.randint(4, (2, 1, 4, 8, 8)).to(dtype)
    grid = torch.randn(2, 5, 6, 7, 3)
    compare(device, lambda x: vt.interpolate(x, (7, 5, 16), mode="label"), [labels], order=0)
    compare(device, lambda x, grid: vt.grid_sample(x, grid, "label"), [labels, grid], order=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_an_argmax_is_that_of_the_resize(device, dtype):
    torch.manual_seed(0)
    scores = device.put(torch.randn(2, 9, 5, 6, 7).to(dtype))
    with device.active():
        fused = vt.interpolate_argmax(scores, (9, 13, 8), dtype=torch.uint8)
        resized = vt.interpolate(scores, (9, 13, 8), mode="linear")
    assert fused.dtype == torch.uint8
    assert torch.equal(fused.long(), resized.argmax(1))


def test_large_tables(device):
    x = torch.randn(1, 2, 1500)
    compare(device, lambda x: vt.interpolate(x, 4001, mode="cubic"), [x], order=1)


def test_non_finite_gradients_come_through(device):
    x = device.put(torch.zeros(1, 1, 8)).requires_grad_()
    grid = device.put(torch.tensor([[[0.5], [1.5], [5.25]]]))
    grad = device.put(torch.tensor([[[torch.inf, -torch.inf, 4]]]))
    with device.active():
        vt.grid_sample(x, grid, "linear", coords="pixel").backward(grad)
    expected = torch.tensor([[[torch.inf, torch.nan, -torch.inf, 0, 0, 3, 1, 0]]])
    torch.testing.assert_close(x.grad.cpu(), expected, rtol=0, atol=0, equal_nan=True)
