"""What only a GPU can show: real concurrency, streams, graphs and large tensors."""

import pytest
import torch
import torch.nn.functional as F

import voxlane
import voxlane.torch as vt


def step(x, grid):
    """Return every operator's gradient, through one chain of them."""
    x, grid = x.detach().requires_grad_(), grid.detach().requires_grad_()
    y = vt.interpolate(vt.grid_sample(x, grid), scale_factor=1.5, mode="bicubic")
    y = vt.affine_sample(vt.max_pool2d(y, 3, 2), grid[:, 0, :3].mT, (40, 40))
    y = vt.as_strided_copy(y, (8, 100, 5), (0, 2, 1))
    return (y.detach(), *torch.autograd.grad(y, (x, grid), y.detach()))


def inputs():
    return torch.randn(2, 6, 32, 32, device="cuda"), torch.randn(2, 64, 64, 2, device="cuda")


def same(a, b):
    return all(torch.equal(u, v) for u, v in zip(a, b, strict=True))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("channels", [1, 3, 64])
def test_contended_gradients_repeat_and_match_pytorch(channels, dtype):
    torch.manual_seed(0)
    x = torch.randn(2, channels, 6, 7, 8, device="cuda").to(dtype)
    grid = (torch.rand(2, 32, 64, 64, 3, device="cuda") * 2.4 - 1.2).to(dtype)
    grad = torch.randn(2, channels, 32, 64, 64, device="cuda").to(dtype)

    def gradient(sample, dtype):
        leaf = x.detach().to(dtype).requires_grad_()
        y = sample(leaf, grid.to(dtype), align_corners=False)
        return torch.autograd.grad(y, leaf, grad.to(dtype))[0]

    torch.use_deterministic_algorithms(True)
    try:
        runs = [gradient(vt.grid_sample, dtype) for _ in range(10)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert same(runs[1:], runs[:-1])
    exact = gradient(F.grid_sample, torch.float64)
    assert (runs[0] - exact).norm() <= max(torch.finfo(dtype).eps * 16, 1e-13) * exact.norm()


def test_a_scans_gradient_matches_pytorch():
    torch.manual_seed(0)
    x = torch.randn(1, 4, 160, 192, 224, device="cuda", requires_grad=True)
    theta = torch.eye(3, 4, device="cuda") + 0.2 * torch.randn(1, 3, 4, device="cuda")
    grid = F.affine_grid(theta, x.shape, align_corners=True)
    grad = torch.randn_like(x)
    ours, theirs = (
        torch.autograd.grad(sample(x, grid, align_corners=True), x, grad)[0]
        for sample in (vt.grid_sample, F.grid_sample)
    )
    assert (ours - theirs).norm() <= 1e-5 * theirs.norm()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("rank", [2, 3])
def test_routed_nearest_picks_what_pytorch_picks(rank, dtype):
    x = torch.randn(1, 2, *[14, 23, 46][:rank], device="cuda").to(dtype)
    # Halving an axis puts every point on a tie.
    half = (1, 2, *[7, 46, 23][:rank])
    theta = torch.eye(rank, rank + 1, device="cuda")[None]
    grid = 3 * F.affine_grid(theta, half, align_corners=False).to(dtype)

    def picks():
        for padding in ("zeros", "border", "reflection"):
            yield F.grid_sample(x, grid, "nearest", padding, align_corners=False)
        for mode in ("nearest", "nearest-exact"):
            yield from (F.interpolate(x, size, mode=mode) for size in range(1, 100))
            yield from (F.interpolate(x, None, scale, mode=mode) for scale in (1.04, 2.04, 0.7))

    expected = list(picks())
    with vt.accelerate(cuda=True) as handle:
        assert same(list(picks()), expected)
    assert handle.routed.total() == len(expected)


def test_work_goes_to_the_current_stream():
    x, grid = inputs()
    expected = step(x, grid)
    late = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        actual = step(late.copy_(x), grid)
        assert not torch.cuda.current_stream().query(), "a call waited for the device"
    torch.cuda.synchronize()
    assert same(actual, expected)


def test_a_graph_outlives_its_plans():
    x, grid = inputs()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(x, grid)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(x, grid)
    for size in range(1, 40):  # Pushes the captured plans out of the cache.
        vt.interpolate(x, size, mode="bicubic")
    x.normal_()
    graph.replay()
    assert same(captured, step(x, grid))


def test_a_million_batch_items():
    x = torch.randn(1_000_000, 1, 2, 2, device="cuda")
    assert torch.equal(vt.max_pool2d(x, 2), x.amax((2, 3), keepdim=True))
    assert torch.equal(vt.interpolate(x, 4)[..., ::2, ::2], x)
    still = torch.zeros(1, 2, 2, 2, device="cuda")
    assert torch.equal(vt.grid_sample(x, still, coords="displacement"), x)


def test_more_than_2_to_the_31_elements():
    if torch.cuda.mem_get_info()[0] < 32 << 30:
        pytest.skip("needs 32 GiB")
    x = torch.randn(33, 1, 8192, 8192, device="cuda", dtype=torch.float16, requires_grad=True)
    grid = torch.rand(1, 64, 64, 2, device="cuda") * 2 - 1
    for function in (
        lambda x: vt.grid_sample(x, grid),
        lambda x: vt.interpolate(x, 3000, mode="bilinear"),
        lambda x: vt.max_pool2d(x, 4),
        lambda x: vt.as_strided_copy(x, (len(x), 2048, 2048), (1 << 26, 1, 8192)),
    ):
        last = x.detach()[-1:].clone().requires_grad_()
        whole, part = function(x), function(last)
        assert torch.equal(whole[-1:], part)
        (gradient,) = torch.autograd.grad(whole, x, whole.detach())
        assert torch.equal(gradient[-1:], torch.autograd.grad(part, last, part.detach())[0])


def test_devices_must_match():
    x, grid = inputs()
    with pytest.raises(voxlane.Error, match="grid is on cpu, expected it on cuda:0"):
        vt.grid_sample(x, grid.cpu())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_current():
    x, grid = inputs()
    assert same([t.to(x.device) for t in step(x.cuda(1), grid.cuda(1))], step(x, grid))
    assert torch.cuda.current_device() == 0
