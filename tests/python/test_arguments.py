"""The samplers take points and matrices in the forms and types in which people hold them."""

import tracemalloc
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import torch
from cases import leaf, seeded
from torch.jit._trace import trace

import voxlane
import voxlane.dask as vd
import voxlane.torch as vt

MODES = ["nearest", "linear", "cubic", "spline3"]
PADDINGS = ["zeros", "border", "reflection", "wrap"]
IN_INDICES = {"coords": "pixel", "indexing": "ij"}


def data(rng, rank, dtype=np.float64):
    shape = (rng.integers(1, 3), rng.choice([1, 3, 9]), *rng.integers(1, 12, rank))
    return (100 * rng.random(shape)).astype(dtype)


def homogeneous(rng, rank, *batch):
    theta = np.tile(np.eye(rank + 1), (*batch, 1, 1))
    theta[..., :rank, :] += 0.3 * rng.standard_normal((*batch, rank, rank + 1))
    return theta


def options_of(rng):
    return {"mode": rng.choice(MODES), "padding_mode": rng.choice(PADDINGS)}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int16, np.uint8])
def test_a_float64_grid_is_rounded_as_it_is_read(dtype):
    for seed in range(30):
        rng, rank = np.random.default_rng(seed), 1 + seed % 3
        x, options = data(rng, rank, dtype), options_of(rng)
        options["coords"] = rng.choice(["normalized", "pixel", "displacement"])
        grid = rng.standard_normal((len(x), *rng.integers(1, 12, rank), rank))
        y, narrow = voxlane.grid_sample(x, grid, **options), grid.astype(np.float32)
        np.testing.assert_array_equal(y, voxlane.grid_sample(x, narrow, **options), strict=True)

        backward = partial(voxlane.grid_sample_backward, np.ones(y.shape, np.float32), x, **options)
        actual, expected = (backward(g, input_grad=x.dtype.kind == "f") for g in (grid, narrow))
        np.testing.assert_array_equal(actual[0], expected[0], strict=True)
        np.testing.assert_array_equal(actual[1], expected[1].astype(np.float64), strict=True)


def test_float64_points_copy_neither_the_data_nor_the_grid():
    x, grid = np.ones((1, 1, 40, 40, 40), np.float32), np.zeros((1, 40, 40, 40, 3))
    out = np.empty_like(x)
    tracemalloc.start()
    voxlane.grid_sample(x, grid, out=out)
    voxlane.affine_sample(x, np.eye(4), x.shape, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_every_form_of_theta_gives_the_same_bits():
    for seed in range(30):
        rng, rank = np.random.default_rng(seed), 1 + seed % 3
        x, square, options = data(rng, rank, np.float32), homogeneous(rng, rank), options_of(rng)
        size, usual = rng.integers(1, 9, rank), square[None, :rank]
        y = voxlane.affine_sample(x, usual, size, **options)
        of_input, of_usual = voxlane.affine_sample_backward(y, x, usual, **options)
        of_square = np.vstack([of_usual[0], np.zeros(rank + 1)])
        for part in np.s_[:], np.s_[None], np.s_[:rank]:
            theta, expected = square[part], (y, of_input, of_square[part])
            tensors = leaf(torch.from_numpy(x)), leaf(torch.from_numpy(theta))
            result = vt.affine_sample(*tensors, size, **options)
            out = None, np.full(theta.shape, np.nan)
            for actual in (
                (result.detach(), *torch.autograd.grad(result, tensors, result)),
                (
                    voxlane.affine_sample(x, theta.tolist(), size, **options),
                    *voxlane.affine_sample_backward(y, x, theta, **options),
                ),
                (y, voxlane.affine_sample_backward(y, x, theta, **options, out=out)[0], out[1]),
            ):
                for ours, theirs in zip(actual, expected, strict=True):
                    np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


@pytest.mark.parametrize(("mode", "order"), [("nearest", 0), ("linear", 1), ("spline3", 3)])
def test_a_matrix_in_indices_is_scipys(mode, order):
    for seed in range(12):
        rng, rank = np.random.default_rng(seed), 1 + seed % 3
        x, matrix, size = data(rng, rank), homogeneous(rng, rank), rng.integers(1, 9, rank)
        expected = scipy.ndimage.affine_transform(
            x[0, 0], matrix, output_shape=size, order=order, mode="grid-wrap"
        )
        options = {"size": size, "mode": mode, "padding_mode": "wrap", "coords": "pixel"}
        actual = voxlane.affine_sample(x, matrix, **options, indexing="ij")
        np.testing.assert_allclose(actual[0, 0], expected, atol=1e-9)
        xy = [*range(rank)[::-1], rank]
        assert np.array_equal(voxlane.affine_sample(x, matrix[np.ix_(xy, xy)], **options), actual)
        lazy = vd.affine_sample(da.from_array(x, 7), matrix, **options, indexing="ij", chunks=5)
        np.testing.assert_allclose(lazy.compute(scheduler="sync"), actual, atol=1e-9)


def test_a_matrix_of_integers_moves_elements_exactly():
    x = np.random.default_rng(0).random((1, 1, 5, 6, 7), np.float32)
    x[0, 0, 2, 3, 4] = np.nan
    turn = [[0, 1, 0, 1], [-1, 0, 0, 5], [0, 0, 1, 0]]
    actual = voxlane.affine_sample(x, turn, (6, 4, 7), **IN_INDICES)
    np.testing.assert_array_equal(actual, x[:, :, 1:, ::-1].swapaxes(2, 3))


@pytest.mark.parametrize("coords", ["normalized", "pixel"])
@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_derivatives_of_each_kind_of_matrix(coords, indexing):
    seeded(0)
    x = torch.randn(1, 2, 3, 4, dtype=torch.float64, requires_grad=True)
    theta = leaf(torch.from_numpy(homogeneous(np.random.default_rng(0), 2)))
    sample = partial(vt.affine_sample, size=(3, 2), mode="cubic", coords=coords, indexing=indexing)
    assert torch.autograd.gradcheck(sample, (x, theta), check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(sample, (x, theta), check_fwd_over_rev=True, fast_mode=True)


def test_points_may_have_other_axes_than_the_input():
    """The points' shape may decide the order of a sum, so the last bits can differ."""
    for seed in range(60):
        rng, rank = np.random.default_rng(seed), 1 + seed % 3
        x, options = data(rng, rank), options_of(rng)
        points = rng.standard_normal((len(x), *rng.integers(1, 9, rng.integers(1, 4)), rank))
        grid = points.reshape(len(x), *[1] * (rank - 1), -1, rank)
        y, expected = (voxlane.grid_sample(x, p, **options) for p in (points, grid))
        assert y.shape == (*x.shape[:2], *points.shape[1:-1])
        actual = y, *voxlane.grid_sample_backward(y, x, points, **options)
        expected = expected, *voxlane.grid_sample_backward(expected, x, grid, **options)
        for ours, theirs in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours.ravel(), theirs.ravel(), rtol=1e-12, atol=1e-8)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
@pytest.mark.parametrize("mode", ["linear", "cubic", "spline2", "spline3", "spline4", "spline5"])
def test_integers_of_32_bits_are_blended_in_float64(mode, dtype):
    rng = np.random.default_rng(0)
    x = rng.integers(2**29, 2**30, (1, 2, 5, 6, 7), dtype)
    for name, argument in {
        "grid_sample": rng.uniform(-1, 1, (1, 40, 3)),
        "affine_sample": homogeneous(rng, 3),
        "interpolate": np.array([7, 5, 9]),
    }.items():
        options = {"mode": mode} | ({"size": (4, 4, 4)} if name == "affine_sample" else {})
        exact = getattr(voxlane, name)(x.astype(np.float64), argument, **options)
        expected = exact.round().clip(np.iinfo(dtype).min).astype(dtype)
        tensors = torch.from_numpy(x), torch.from_numpy(argument)
        for actual in (
            getattr(voxlane, name)(x, argument, **options),
            getattr(vt, name)(*tensors, **options),
        ):
            np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)


class Probe(torch.nn.Module):
    def forward(self, x, theta, points):
        moved = vt.affine_sample(x, theta, x.shape[2:], **IN_INDICES)
        return vt.grid_sample(moved, points, **IN_INDICES)


def probed(size, count):
    theta = torch.from_numpy(homogeneous(np.random.default_rng(size), 3))
    x, points = torch.randn(2, 3, size, size + 1, size + 2), 4 * torch.rand(2, count, 3).double()
    return leaf(x), leaf(theta), leaf(points)


def exported(module, example):
    free = torch.export.Dim.DYNAMIC
    sizes = ({2: free, 3: free, 4: free}, None, {1: free})
    return torch.export.export(module, example, dynamic_shapes=sizes).module()


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "convert",
    [
        lambda module, _: torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager"),
        exported,
        trace,
    ],
)
def test_graphs_take_them_all_and_check_the_last_row(convert):
    seeded(0)
    graph = convert(Probe(), probed(5, 11))
    for inputs in probed(5, 11), probed(8, 20):
        actual, expected = (
            (y, *torch.autograd.grad(y.square().sum(), inputs))
            for y in (graph(*inputs), Probe()(*inputs))
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="theta has the last row"):
        graph(inputs[0], leaf(inputs[1].T.contiguous()), inputs[2])


def test_vmap_takes_a_stack_of_single_matrices():
    x, thetas = torch.randn(1, 2, 4, 5), torch.tensor(homogeneous(np.random.default_rng(0), 2, 3))
    mapped = torch.vmap(lambda theta: vt.affine_sample(x, theta, (3, 3))[0])(thetas)
    assert torch.equal(mapped, vt.affine_sample(x, thetas, (3, 3)))


@pytest.mark.parametrize(("module", "convert"), [(voxlane, np.asarray), (vt, torch.as_tensor)])
@pytest.mark.parametrize(
    ("theta", "options", "message"),
    [
        (np.eye(4), {}, r"shape \(4, 4\), expected \(N, 2, 3\) or \(N, 3, 3\), with or without"),
        (np.ones(3), {}, r"theta has shape \(3,\)"),
        (np.eye(3) + np.eye(3, k=-2), {}, r"last row \[1.0, 0.0, 1.0\], expected \[0, 0, 1\]"),
        (np.diag([1, 1, np.nan]), {}, r"last row \[0.0, 0.0, nan\]"),
        (np.eye(3, dtype=complex), {}, "theta has type complex128"),
        (np.eye(3), {"coords": "displacement"}, "coords is displacement, expected normalized or"),
        (np.eye(3), {"indexing": "zyx"}, "indexing is 'zyx'"),
    ],
)
def test_a_bad_matrix_is_refused(module, convert, theta, options, message):
    with pytest.raises(voxlane.Error, match=message):
        module.affine_sample(convert(np.ones((1, 1, 3, 3))), convert(theta), (3, 3), **options)
