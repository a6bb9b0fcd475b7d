"""Under `accelerate`, reversing a grid's components is routed, and no other indexing changes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from cases import needs_accelerate, restride, seeded

import voxlane.torch as vt

pytestmark = needs_accelerate
ROUTED = {"index.Tensor": 1, "_index_put_impl_": 1}


def sample_a_reversed_grid(points=100):
    grid = torch.zeros(1, points, points, 2, requires_grad=True)
    F.grid_sample(torch.ones(1, 1, 2, 2), grid[..., [1, 0]], align_corners=True).sum().backward()


def in_a_registration(**options):
    handle = vt.accelerate(**options)
    sample_a_reversed_grid()
    handle.routed.clear()
    return handle


def with_gradient(grid, order, grad):
    grid = grid.detach().requires_grad_()
    result = grid[..., order]
    return result, *torch.autograd.grad(result, grid, grad)


def compare(grid, order, grad=None, **options):
    grad = torch.randn_like(grid[..., order]) if grad is None else grad
    expected = with_gradient(grid, order, grad)
    with in_a_registration(**options) as handle:
        actual = with_gradient(grid, order, grad)
    for ours, theirs in zip(actual, expected, strict=True):
        assert torch.equal(ours, theirs)
        assert ours.stride() == theirs.stride()
    assert not handle.fallbacks
    return handle.routed


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(2, 2, 70, 90), (1, 3, 20, 1, 400)])
def test_a_reversal_is_routed(shape, dtype):
    seeded(0)
    grid = torch.randn(shape, dtype=dtype).movedim(1, -1)
    order = list(range(shape[1]))[::-1]
    assert compare(grid, order) == ROUTED
    assert compare(grid.contiguous(), order, grid.new_ones(1).expand_as(grid)) == ROUTED
    assert not compare(grid, order, indexing=False)


def test_indexing_keeps_pytorchs_kernel_until_a_large_reversed_grid_is_differentiated():
    def kernels():
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in ROUTED]

    before, grid = kernels(), torch.zeros(1, 100, 100, 2, requires_grad=True)
    with vt.accelerate() as handle:
        sample_a_reversed_grid(points=10)
        F.grid_sample(torch.ones(1, 1, 2, 2), grid * 2, align_corners=True).sum().backward()
        assert kernels() == before
        sample_a_reversed_grid()
        assert (handle.routed["index.Tensor"], handle.routed["_index_put_impl_"]) == (0, 1)
        vt.accelerate(indexing=False).close()
        sample_a_reversed_grid()
        assert (handle.routed["index.Tensor"], handle.routed["_index_put_impl_"]) == (1, 2)
    with vt.accelerate():
        assert kernels() == before


def test_any_strides_give_pytorchs_result():
    for seed in range(60):
        rng = seeded(seed)
        shape = [*rng.choice([(2, 14, 15, 16), (1, 80, 1, 90), (80, 1, 90, 1)]), 3]
        axes = rng.sample(range(5), 5)
        permuted = torch.randn([shape[axis] for axis in axes]).movedim(list(range(5)), axes)
        for grid in permuted, restride(rng, torch.randn(shape)):
            grad = restride(rng, torch.randn(shape))
            assert compare(grid, [2, 1, 0], grad)["_index_put_impl_"] == 1


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 1], [2, 1], [[2, 1, 0]], [True, False, True]])
def test_other_indexing_is_left_alone(order):
    seeded(0)
    assert not compare(torch.randn(2, 14, 15, 16, 3), torch.tensor(order))


def test_assignment_and_errors_are_pytorchs():
    grid, values = torch.ones(2, 14, 15, 16, 3), torch.randn(2, 14, 15, 16, 3)
    with in_a_registration() as handle:
        grid[..., [2, 1, 0]] = values
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            grid[..., [3, 1, 0]]
    assert torch.equal(grid, values.flip(-1))
    assert not handle.routed


def test_other_threads_may_index_while_handles_open_and_close():
    x, rows = torch.randn(1000, 100), torch.randint(1000, (200,))
    expected, stop = x[rows], threading.Event()

    def index():
        while not stop.is_set():
            assert torch.equal(x[rows], expected)

    with ThreadPoolExecutor(2) as pool:
        indexers = [pool.submit(index) for _ in range(2)]
        try:
            for _ in range(100):
                with in_a_registration():
                    time.sleep(0.002)
        finally:
            stop.set()
    for indexer in indexers:
        indexer.result()
