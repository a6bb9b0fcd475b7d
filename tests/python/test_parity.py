"""Random problems against PyTorch, which computes in float64 on the same values."""

import math

import pytest
import torch
import torch.nn.functional as F
from cases import (
    FLOATS,
    assert_rounds,
    assert_same_layout,
    leaf,
    random_shape,
    random_tensor,
    restride,
    seeded,
)

import voxlane
import voxlane.torch as vt

LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def torch_grid_sample(input, grid, *options):
    """PyTorch has no 1D sampling, so that goes through a row of a 2D image."""
    if input.dim() > 3:
        return F.grid_sample(input, grid, *options)
    tall = input.unsqueeze(2).expand(-1, -1, 5, -1)
    return F.grid_sample(tall, F.pad(grid, (0, 1)).unsqueeze(1), *options).squeeze(2)


def random_sampling(rng):
    rank = rng.choice([1, 2, 2, 3, 3])
    modes = ["bilinear", "nearest", "bicubic"]
    if rank == 3 and torch.__version__ < "2.16":
        modes.remove("bicubic")
    options = (rng.choice(modes), rng.choice(["zeros", "border", "reflection"]), rng.random() < 0.5)
    return random_tensor(rng, random_shape(rng, rank), rng.choice(FLOATS)), options


@pytest.mark.parametrize("seed", range(300))
def test_grid_sample(seed):
    rng = seeded(seed)
    input, options = random_sampling(rng)
    rank, dtype = input.dim() - 2, input.dtype
    # Odd multiples of 2^-9 have exact float32 products, so no point's cell depends on the type.
    shape = (input.shape[0], *random_shape(rng, rank)[2:], rank)
    grid = ((torch.rand(shape) * 2 - 1) * rng.choice([0.7, 1.2, 4]) * 256).floor().add(0.5) / 256
    grid = restride(rng, grid.to(rng.choice([dtype, torch.promote_types(dtype, torch.float32)])))

    ours, theirs = (
        (leaf(input), leaf(grid)),
        (leaf(input, torch.float64), leaf(grid, torch.float64)),
    )
    actual, expected = vt.grid_sample(*ours, *options), torch_grid_sample(*theirs, *options)
    assert actual.is_contiguous()
    assert_rounds(actual, expected)

    grad = random_tensor(rng, actual.shape, dtype)
    gradients = torch.autograd.grad(actual, ours, grad)
    for gradient, exact in zip(
        gradients, torch.autograd.grad(expected, theirs, grad.double()), strict=True
    ):
        assert_rounds(
            gradient, exact, magnitude=max(input.shape[2:]) if gradient.dim() == grid.dim() else 4
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_nearest_breaks_ties_as_pytorch_does(dtype, rank, padding, align_corners):
    if rank == 2 and (voxlane.info()["isa"] == "fallback") != (
        torch.backends.cpu.get_cpu_capability() == "DEFAULT"
    ):
        pytest.skip("only one of the two has a fused multiply-add")
    for size in range(2, 200, 3):
        between = torch.arange(-size, 2 * size, dtype=torch.float64) + 0.5
        ties = (2 * between / (size - 1) - 1 if align_corners else (2 * between + 1) / size - 1).to(
            dtype
        )
        ties = torch.cat([ties, ties.nextafter(ties + 1), ties.nextafter(ties - 1)])
        input = torch.arange(1, size + 1, dtype=dtype).view(*[1] * (rank + 1), size)
        grid = F.pad(ties.view(*[1] * rank, -1, 1), (0, rank - 1))
        options = ("nearest", padding, align_corners)
        assert torch.equal(
            vt.grid_sample(input, grid, *options), F.grid_sample(input, grid, *options)
        )


@pytest.mark.parametrize("seed", range(100))
def test_affine_sample(seed):
    rng = seeded(seed)
    rank = rng.choice([2, 3])
    input = random_tensor(rng, random_shape(rng, rank), torch.float64)
    theta = restride(
        rng, torch.eye(rank, rank + 1) + 0.3 * torch.randn(len(input), rank, rank + 1).double()
    )
    size = (*input.shape[:2], *[n + 1 for n in random_shape(rng, rank)[2:]])
    mode = rng.choice(["bilinear", "nearest", "bicubic"][: 5 - rank])
    padding, align_corners = rng.choice(["zeros", "border", "reflection"]), rng.random() < 0.5

    ours, theirs = (leaf(input), leaf(theta)), (leaf(input), leaf(theta))
    actual = vt.affine_sample(*ours, size, mode, padding, align_corners)
    grid = F.affine_grid(theirs[1], size, align_corners)
    expected = F.grid_sample(theirs[0], grid, mode, padding, align_corners)
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-11)
    grad = torch.randn_like(actual)
    torch.testing.assert_close(
        torch.autograd.grad(actual, ours, grad),
        torch.autograd.grad(expected, theirs, grad),
        rtol=1e-10,
        atol=1e-9,
    )


def random_resizing(rng):
    rank = rng.choice([1, 2, 2, 3])
    shape = random_shape(rng, rank)
    modes = ["nearest", "nearest-exact", "area", LINEAR[rank], LINEAR[rank]]
    if rank == 2:
        modes += [
            "bicubic",
            "bicubic",
            *[m for m in ("lanczos", "inter-area") if m in F.interpolate.__doc__],
        ]
    options = {"mode": rng.choice(modes)}
    if options["mode"] in (LINEAR[rank], "bicubic"):
        options.update(align_corners=rng.random() < 0.4, antialias=rank == 2 and rng.random() < 0.5)
    if options["mode"] == "lanczos":
        options.update(antialias=True)
    if rng.random() < 0.5:
        options["size"] = [rng.choice([n, 2 * n, rng.randint(1, 3 * n + 3)]) for n in shape[2:]]
    else:
        scales = [rng.choice([0.5, 1.0, 1.02, 2.0, rng.uniform(0.1, 4)]) for _ in range(rank)]
        options["scale_factor"] = [
            max(s, 1.001 / n) for s, n in zip(scales, shape[2:], strict=True)
        ]
        options["recompute_scale_factor"] = rng.choice([None, False, True])
    return random_tensor(rng, shape, rng.choice(FLOATS)), options


def torch_interpolate(input, **options):
    """PyTorch 2.14 and older antialias wrongly to a width of 1, but not to such a height."""
    output = F.interpolate(input, **options)
    if options.get("antialias") and output.shape[-1] == 1:
        swapped = {key: options[key][::-1] for key in options.keys() & {"size", "scale_factor"}}
        output.copy_(F.interpolate(input.mT, **options | swapped).mT)
    return output


@pytest.mark.parametrize("seed", range(600))
def test_interpolate(seed):
    rng = seeded(seed)
    input, options = random_resizing(rng)
    ours = leaf(input)
    actual = vt.interpolate(ours, **options)

    # Nearest is a discrete choice, which is made in float32 for all types but float64.
    picks = options["mode"].startswith("nearest")
    wide = torch.promote_types(input.dtype, torch.float32) if picks else torch.float64
    expected = torch_interpolate(leaf(input, wide).detach(), **options)
    assert_same_layout(actual, expected)
    # Like OpenCV, PyTorch has only float32 weights for inter-area.
    narrow = input.dtype == torch.float64 and options["mode"] == "inter-area"
    assert_rounds(
        actual.float() if narrow else actual, expected.double(), magnitude=0 if picks else 8
    )

    # PyTorch's own backward is not always the adjoint of its forward, so compare with that.
    grad = random_tensor(rng, actual.shape, input.dtype)
    (gradient,) = torch.autograd.grad(actual, ours, grad)
    probe = leaf(input, wide).detach().normal_()
    products = torch_interpolate(probe, **options).double() * grad
    terms = gradient.double() * probe
    bound = (
        4
        * torch.finfo(torch.float32 if narrow else input.dtype).eps
        * (terms.norm() + products.norm())
        + 1e-12 * terms.abs().sum()
    )
    assert abs(terms.sum() - products.sum()) <= bound


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nearest_resize_picks_pytorchs_elements(mode, dtype):
    for inputs in (2, 6, 14, 46):
        row = torch.arange(inputs, dtype=dtype)
        for input in (row.view(1, 1, -1), row.view(1, 1, 1, -1)):
            for size in range(1, 200):
                assert torch.equal(
                    vt.interpolate(input, size, mode=mode), F.interpolate(input, size, mode=mode)
                )


def random_pooling(rng):
    rank = rng.choice([1, 2, 3, 3])
    shape = random_shape(rng, rank)[rng.random() < 0.2 :]
    while True:
        kernel = [rng.choice([1, 2, 2, 3, 3, 5, n]) for n in shape[-rank:]]
        options = {
            "kernel_size": kernel,
            "stride": rng.choice([None, [rng.choice([1, 2, 2, 3]) for _ in kernel]]),
            "padding": [rng.randint(0, k // 2) for k in kernel],
            "dilation": [rng.choice([1, 1, 1, 2]) if n > 2 else 1 for n in shape[-rank:]],
            "ceil_mode": rng.random() < 0.5,
        }
        sizes = zip(shape[-rank:], kernel, options["padding"], options["dilation"], strict=True)
        if all(n + 2 * p >= (k - 1) * d + 1 for n, k, p, d in sizes):
            return rank, shape, options


@pytest.mark.parametrize("seed", range(300))
def test_max_pool(seed):
    rng = seeded(seed)
    rank, shape, options = random_pooling(rng)
    values = torch.randn(shape).mul(rng.choice([1, 100])).round()
    for special in rng.sample([math.nan, -math.inf, math.inf, -0.0], rng.randint(0, 2)):
        values[torch.rand(shape) < 0.2] = special
    input = restride(rng, values.to(rng.choice(FLOATS)))
    pool, torch_pool = getattr(vt, f"max_pool{rank}d"), getattr(F, f"max_pool{rank}d")

    ours, theirs = leaf(input), input.double().contiguous().requires_grad_()
    actual, indices = pool(ours, **options, return_indices=True)
    expected, expected_indices = torch_pool(theirs, **options, return_indices=True)
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=0, equal_nan=True)
    torch.testing.assert_close(pool(input, **options), actual, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(indices, expected_indices)
    if input.dim() == rank + 2:
        assert_same_layout(
            actual, torch_pool(leaf(input, torch.float64), **options, return_indices=True)[0]
        )

    grad = random_tensor(rng, actual.shape, input.dtype)
    assert_rounds(
        *torch.autograd.grad(actual, ours, grad),
        *torch.autograd.grad(expected, theirs, grad.double().contiguous()),
    )


@pytest.mark.parametrize("seed", range(300))
def test_as_strided_copy(seed):
    rng = seeded(seed)
    rank = rng.choice([0, 1, 2, 2, 3, 3, 4, 8])
    size = [
        rng.choice([1, 2, 3] if rank > 4 else [1, 3, 5, 17, 40][: 8 - rank]) for _ in range(rank)
    ]
    stride = [rng.choice([0, 1, 1, 2, 5, 40, 700]) for _ in size]
    offset = rng.randint(0, 9)
    span = offset + 1 + sum((n - 1) * s for n, s in zip(size, stride, strict=True))
    dtype = rng.choice(
        [*FLOATS, torch.uint8, torch.int16, torch.int64, torch.complex64, torch.complex128]
    )
    differentiable = dtype.is_floating_point or dtype.is_complex
    storage = (
        torch.randn(span + 3, dtype=dtype)
        if differentiable
        else torch.randint(100, (span + 3,), dtype=dtype)
    )
    start = rng.choice([0, 0, 2])

    view = (size, stride, rng.choice([offset, None]))
    assert torch.equal(
        vt.as_strided_copy(storage[start:], *view), torch.as_strided_copy(storage[start:], *view)
    )
    if not differentiable:
        return
    ours, theirs = (
        leaf(storage),
        leaf(storage, torch.complex128 if dtype.is_complex else torch.float64),
    )
    grad = restride(rng, torch.randn(size, dtype=dtype))
    (actual,) = torch.autograd.grad(vt.as_strided_copy(ours[start:], *view), ours, grad)
    (expected,) = torch.autograd.grad(
        torch.as_strided(theirs[start:], *view), theirs, grad.to(theirs.dtype)
    )
    if dtype.is_complex:
        actual, expected = torch.view_as_real(actual), torch.view_as_real(expected)
    assert_rounds(actual, expected, magnitude=8)
