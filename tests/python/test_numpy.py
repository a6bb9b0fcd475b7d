"""The NumPy API, and what it has beyond PyTorch."""

import re
import threading
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from cases import run_python
from scipy.ndimage import map_coordinates

import voxlane
from voxlane._arrays import as_array

MODES = ["nearest", "linear", "cubic"]


def random(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize(
    ("padding", "scipy_mode", "fill"),
    [("constant", "grid-constant", -1024), ("wrap", "grid-wrap", 0), ("border", "nearest", 0)],
)
def test_pixel_coordinates_agree_with_scipy(rank, padding, scipy_mode, fill):
    volume = random(*(5, 7, 9)[:rank], dtype=np.float64)
    points = 3 + 6 * random(rank, *(40, 3, 11)[:rank], dtype=np.float64, seed=1)
    options = {"padding_mode": padding, "coords": "pixel", "indexing": "ij", "fill": fill}
    actual = voxlane.grid_sample(volume[None, None], np.moveaxis(points, 0, -1)[None], **options)
    expected = map_coordinates(volume, points, order=1, mode=scipy_mode, cval=fill)
    np.testing.assert_allclose(actual[0, 0], expected, rtol=0, atol=1e-11)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int16]
)
def test_whole_coordinates_return_the_input_exactly(mode, dtype):
    x = (1000 * random(2, 3, 4, 9, 21)).astype(dtype)
    real = np.float64 if dtype == np.float64 else np.float32
    indices = np.moveaxis(np.indices(x.shape[2:], real), 0, -1)[None]
    for options in ({"grid": indices, "indexing": "ij"}, {"grid": indices[..., ::-1]}):
        np.testing.assert_array_equal(
            voxlane.grid_sample(x, mode=mode, coords="pixel", **options), x, strict=True
        )
    np.testing.assert_array_equal(
        voxlane.grid_sample(x, 0 * indices, mode, coords="displacement"), x, strict=True
    )


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.uint16, np.int32, np.int64])
def test_nearest_copies_labels_exactly(dtype):
    labels = (
        np.frombuffer(np.random.default_rng(0).bytes(8 * 96), np.int64)
        .astype(dtype)
        .reshape(1, 1, 8, 12)
    )
    flipped = voxlane.affine_sample(
        labels, np.array([[[-1.0, 0, 0], [0, 1, 0]]]), (8, 12), "nearest"
    )
    np.testing.assert_array_equal(flipped, labels[..., ::-1], strict=True)
    doubled = voxlane.interpolate(labels, scale_factor=2)
    np.testing.assert_array_equal(doubled, labels.repeat(2, 2).repeat(2, 3), strict=True)


def test_integers_round_and_saturate():
    edge = np.array([[[0, 0, 255, 255]]], np.uint8)
    exact = voxlane.interpolate(edge.astype(np.float64), 16, mode="cubic")
    assert exact.min() < 0
    assert exact.max() > 255
    np.testing.assert_array_equal(
        voxlane.interpolate(edge, 16, mode="cubic"), exact.round().clip(0, 255)
    )


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_pixel_coordinates_may_have_an_integer_type(dtype):
    x = random(1, 2, 5, 19)
    grid = np.moveaxis(np.indices(x.shape[2:], dtype), 0, -1)[None]
    np.testing.assert_array_equal(
        voxlane.grid_sample(x, grid, "cubic", coords="pixel", indexing="ij"), x
    )
    with pytest.raises(voxlane.Error, match="only those have gradients"):
        voxlane.grid_sample_backward(x, x, grid, coords="pixel")


def test_long_sums_keep_their_precision():
    mean = voxlane.interpolate(np.full((1, 1, 3_000_000), 0.1, np.float32), 1, mode="area")
    assert mean.item() == pytest.approx(0.1, rel=2e-6)
    assert voxlane.interpolate(np.full((1, 1, 3000, 30), 65000, np.uint16), 1, mode="area") == 65000
    size = (20_000_000, 2)
    counts = voxlane.as_strided_copy_backward(
        np.broadcast_to(np.float32(1), size), (2,), size, (0, 1)
    )
    assert counts.tolist() == [20_000_000] * 2


def test_no_input_is_copied_and_no_grid_built():
    x, flow = random(1, 1, 32, 64, 64)[..., ::-1], random(1, 3, 32, 64, 64)
    tracemalloc.start()
    y = voxlane.grid_sample(x, np.moveaxis(flow, 1, -1), coords="displacement", indexing="ij")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * y.nbytes


def test_out_takes_any_strides():
    x = random(2, 3, 5, 6)
    base = np.full((6, 24, 10, 2), np.nan, np.float32)
    out = base.T[::-1, :3].transpose(0, 1, 3, 2)[..., ::2]
    assert voxlane.interpolate(x, (6, 12), mode="cubic", out=out) is out
    np.testing.assert_array_equal(out, voxlane.interpolate(x, (6, 12), mode="cubic"))
    assert np.isfinite(base).sum() == out.size


def test_gradients_are_optional():
    x, grid, dy = random(1, 2, 5, 6), random(1, 3, 4, 2), random(1, 2, 3, 4)
    dx, dgrid = voxlane.grid_sample_backward(dy, x, grid)
    only_dx, none = voxlane.grid_sample_backward(dy, x, grid, grid_grad=False)
    assert none is None
    out = np.empty_like(grid)
    assert voxlane.grid_sample_backward(dy, x, grid, input_grad=False, out=(None, out))[0] is None
    np.testing.assert_array_equal(only_dx, dx)
    np.testing.assert_array_equal(out, dgrid)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_other_kinds_of_array(tmp_path):
    x = random(1, 2, 4, 6)
    read_only = np.broadcast_to(x, x.shape)
    gradient = voxlane.interpolate_backward(x, (1, 2, 2, 3))
    expected = voxlane.max_pool(x, 2)
    np.save(tmp_path / "x.npy", x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for array in (
        np.load(tmp_path / "x.npy", mmap_mode="r"),
        read_only,
        memoryview(x),
        memoryview(read_only),
        OnlyDLPack(x),
        OnlyDLPack(read_only),
        torch.from_numpy(x),
        x.astype(">f4"),
        unaligned,
    ):
        np.testing.assert_array_equal(voxlane.max_pool(array, 2), expected, strict=True)
        np.testing.assert_array_equal(voxlane.interpolate_backward(array, (1, 2, 2, 3)), gradient)
    narrow = voxlane.max_pool(torch.from_numpy(x).bfloat16(), 2)
    np.testing.assert_array_equal(narrow, expected.astype(ml_dtypes.bfloat16), strict=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_temporary_that_dlpack_exports_lives_as_long_as_its_view(dtype):
    storages = []

    class Lazy:
        def __dlpack__(self, **options):
            temporary = torch.full((1, 1, 8), 3, dtype=dtype)
            storages.append(weakref.ref(temporary.untyped_storage()))
            return temporary.__dlpack__(**options)

    view = as_array(Lazy(), "max_pool", "input")
    assert storages[-1]() is not None
    assert voxlane.max_pool(view, 4).tolist() == voxlane.max_pool(Lazy(), 4).tolist() == [[[3, 3]]]
    del view
    assert all(storage() is None for storage in storages)


def test_a_lazily_negated_tensor_keeps_its_sign():
    x = torch.tensor([[[2j, 4j]]]).conj().imag
    assert voxlane.max_pool(x, 2).tolist() == [[[-2]]]


MASKED = np.ma.masked_equal([[[1.0, -999, 1]]], -999)


class Variable:
    """Is read as a masked array, as a netCDF file's variables are."""

    def __array__(self, *_, **__):
        return MASKED


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: voxlane.interpolate(MASKED, 5, mode="linear"), "input"),
        (lambda: voxlane.interpolate([[MASKED[0, 0]]], 5, mode="linear"), "input"),
        (lambda: voxlane.max_pool(Variable(), 2), "input"),
        (lambda: voxlane.as_strided_copy(MASKED.astype(">f8"), [2], [1]), "input"),
        (lambda: voxlane.grid_sample(MASKED.data, MASKED.reshape(1, 3, 1)), "grid"),
        (lambda: voxlane.affine_sample(MASKED.data, MASKED[..., :2], [3]), "theta"),
        (lambda: voxlane.interpolate_backward(MASKED, (1, 1, 2)), "grad_output"),
        (
            lambda: voxlane.max_pool_backward(MASKED.data, MASKED.astype(int), (1, 1, 3), 1),
            "indices",
        ),
        (lambda: voxlane.interpolate(MASKED.data, 3, out=MASKED.copy()), "out"),
    ],
)
def test_masked_elements_are_refused(call, name):
    with pytest.raises(voxlane.Error, match=f": {name} has masked elements.*np.ma.filled"):
        call()


@pytest.mark.parametrize("mask", [np.ma.nomask, False])
def test_a_masked_array_with_nothing_masked_is_taken(mask):
    x = np.ma.array([[[1.0, 5, 2, 3]]], mask=mask)
    assert voxlane.max_pool(x, 2).tolist() == [[[5, 3]]]


def test_channels_last_stays_so():
    x = np.moveaxis(random(2, 5, 6, 7), -1, 1)
    for y in (
        voxlane.interpolate(x, 9, mode="linear"),
        *voxlane.max_pool(x, 2, return_indices=True),
    ):
        assert np.moveaxis(y, 1, -1).flags.c_contiguous


X = np.zeros((1, 2, 4, 4), np.float32)
GRID = np.zeros((1, 3, 3, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: voxlane.grid_sample(X, GRID, "spline"), "grid_sample: mode is 'spline', expected"),
        (lambda: voxlane.grid_sample(X, GRID, padding_mode=None), "padding_mode is None"),
        (lambda: voxlane.grid_sample(X, GRID, align_corners="no"), "align_corners is 'no'"),
        (lambda: voxlane.grid_sample(X, GRID, fill="a"), "fill is 'a', expected a number"),
        (lambda: voxlane.grid_sample(X, GRID[..., :1]), r"grid has shape \(1, 3, 3, 1\)"),
        (lambda: voxlane.grid_sample(None, GRID), "input has type object"),
        (lambda: voxlane.grid_sample(X, GRID, out=[]), "out is a list"),
        (lambda: voxlane.grid_sample_backward(X, X, GRID, out=X), "expected a pair"),
        (lambda: voxlane.interpolate(X, 4, mode="\udc80"), "interpolate: mode is"),
        (lambda: voxlane.interpolate(X, 4, mode="nearest\0"), "interpolate: mode is"),
        (lambda: voxlane.interpolate(X[0, 0], 4, mode="bilinear"), "interpolate: input has shape"),
        (lambda: voxlane.as_strided_copy(X, [33], [1]), "as_strided_copy: the view"),
        (lambda: voxlane.as_strided_copy(X.astype(">f4")[..., ::2], [3], [1]), "byte-swapped"),
        (lambda: voxlane.interpolate(X, 2.5), "size is 2.5, expected an integer"),
        (lambda: voxlane.interpolate(X, 2**70), "expected an integer of 64 bits"),
        (lambda: voxlane.interpolate(X, 4, mode="trilinear"), "2 spatial axes"),
        (lambda: voxlane.interpolate(X, 4, out=X), "output overlaps input"),
        (lambda: voxlane.interpolate(X, 4, out=np.broadcast_to(X, X.shape)), "read-only"),
        (lambda: voxlane.max_pool(X, 1, out=X.astype(float)), "float64, expected float32"),
        (lambda: voxlane.max_pool(X, 2, padding=[(1, 1, 1)]), "pair"),
        (lambda: voxlane.max_pool(X, 2, return_indices=True, index_dtype="x"), "index_dtype"),
        (lambda: voxlane.as_strided_copy(X, [1] * 17, [0] * 17), "at most 16"),
        (lambda: voxlane.set_num_threads(0), "threads is 0"),
    ],
)
def test_bad_arguments_raise_our_error(call, message):
    with pytest.raises(voxlane.Error, match=message) as caught:
        call()
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, RuntimeError)


def test_every_thread_count_gives_the_same_bits():
    x, grid = random(1, 1, 40, 48, 56), random(1, 40, 48, 56, 3, seed=1) / 2
    before, results = voxlane.get_num_threads(), []
    for threads in (1, 2, 3, 7):
        voxlane.set_num_threads(threads)
        assert voxlane.info()["threads"] == threads
        results.append(
            [gradient.tobytes() for gradient in voxlane.grid_sample_backward(x, x, grid)]
        )
    voxlane.set_num_threads(before)
    assert all(result == results[0] for result in results)


def test_a_call_releases_the_gil():
    x, theta = random(1, 1, 64, 64, 64), np.eye(3, 4, dtype=np.float32)[None]

    def is_seen_half_written():
        out = np.full((1, 1, 64, 128, 128), np.nan, np.float32)
        worker = threading.Thread(
            target=lambda: voxlane.affine_sample(x, theta, out.shape, "cubic", out=out)
        )
        worker.start()
        seen = False
        while worker.is_alive():
            seen |= bool(not np.isnan(out.flat[0]) and np.isnan(out.flat[-1]))
        return seen

    # A busy machine may not run this thread during one call. With the GIL held, it never could.
    assert any(is_seen_half_written() for _ in range(50))


def test_the_environment_is_read():
    code = "import voxlane as v, numpy; print(v.info()); v.max_pool(numpy.ones((1, 1, 4)), 2)"
    weakest = voxlane.info()["available_isas"][0]
    result = run_python(code, VOXLANE_NUM_THREADS="3", VOXLANE_ISA="fallback", VOXLANE_VERBOSE="1")
    assert f"'isa': '{weakest}'" in result.stdout
    assert "'threads': 3" in result.stdout
    assert result.stderr.startswith("voxlane: max_pool input=float64(1, 1, 4)")
    assert result.stderr.endswith(" ms\n")
    assert "Error: voxlane: VOXLANE_ISA is 'mmx'" in run_python(code, VOXLANE_ISA="mmx").stderr


def test_a_repeated_call_follows_the_number_of_threads():
    code = """import numpy, voxlane
for threads in (1, 2, 1):
    voxlane.set_num_threads(threads)
    voxlane.interpolate(numpy.ones((1, 1, 900, 900)), 1000, mode="linear")"""
    log = run_python(code, VOXLANE_VERBOSE="1").stderr
    assert re.findall(r"threads=(\d+)", log) == ["1", "2", "1"]


def test_openmps_thread_count_is_honoured():
    code = "import voxlane; print(voxlane.get_num_threads())"
    assert run_python(code, OMP_NUM_THREADS="1", VOXLANE_NUM_THREADS="").stdout == "1\n"
    assert run_python(code, OMP_NUM_THREADS="37,2", VOXLANE_NUM_THREADS="").stdout == "37\n"
    assert run_python(code, OMP_NUM_THREADS="1", VOXLANE_NUM_THREADS="3").stdout == "3\n"


def test_importing_leaves_pytorch_alone_and_exit_is_clean():
    code = "import sys, voxlane as v, numpy; v.max_pool(numpy.ones((9, 9, 9999)), 2)\n"
    code += "assert 'torch' not in sys.modules"
    result = run_python(code, VOXLANE_NUM_THREADS="4")
    assert (result.returncode, result.stderr) == (0, "")


def test_a_point_outside_is_plus_zero_beside_any_neighbour():
    # Outside along x, at rows where cubic weights are negative. Every other point is inside.
    rows = np.linspace(-3, 9, 97, dtype=np.float32)
    grid = np.stack([np.full_like(rows, -20), rows], -1)[:, None].repeat(2, 1)
    grid[:, 1] = 3.5
    y = voxlane.grid_sample(np.ones((1, 1, 7, 7), np.float32), grid[None], "cubic", coords="pixel")
    assert not y[..., 0].any()
    assert not np.signbit(y[..., 0]).any()
