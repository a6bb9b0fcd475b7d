"""voxlane.dask gives the NumPy functions' bits, and reads no more than it needs."""

import itertools

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster

import voxlane
import voxlane.dask as vd

BLENDABLE = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.uint8, np.int16, ">f4"]
MOVABLE = [*BLENDABLE, bool, np.int32, np.int64]
TRIALS = 25


@pytest.fixture(autouse=True)
def _one_task_at_a_time():
    with dask.config.set(scheduler="synchronous"):
        yield


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_sizes(rng, rank):
    return [int(size) for size in rng.integers(1, [200, 48, 20][rank - 1], rank, endpoint=True)]


def random_input(rng, rank, mode):
    dtype = np.dtype(pick(rng, MOVABLE if mode.startswith("nearest") else BLENDABLE))
    shape = [pick(rng, [1, 1, 2]), pick(rng, [1, 1, 2, 9]), *random_sizes(rng, rank)]
    data = rng.uniform(0, 100, shape)
    if dtype.kind == "f":
        data.flat[rng.integers(data.size, size=2)] = np.inf, np.nan
    return data > 50 if dtype.kind == "b" else data.astype(dtype)


def random_chunks(rng, shape):
    """Up to three uneven chunks an axis, of which some are empty."""
    cuts = [sorted(rng.integers(0, size + 1, rng.integers(3))) for size in shape]
    return tuple(
        tuple(np.diff([0, *at, size]).tolist()) for at, size in zip(cuts, shape, strict=True)
    )


def random_theta(rng, batch, rank):
    theta = np.eye(rank, rank + 1) + rng.normal(
        0, pick(rng, [0, 0.05, 0.5]), (batch, rank, rank + 1)
    )
    theta[..., -1] += pick(rng, [0, 0, 1, -2, 7.5, 1e5])
    if rng.random() < 0.2:
        theta.flat[rng.integers(theta.size)] = pick(rng, [np.nan, np.inf, -np.inf, 1e30, -1e7, 0])
    return theta


def assert_same_bits(lazy, expected):
    assert isinstance(lazy, da.Array)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    result = lazy.compute()
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.tobytes() == expected.tobytes()


def check_any_chunking(rng, name, data, *args, **options):
    expected = getattr(voxlane, name)(data, *args, **options)
    chunks = pick(rng, [None, *[random_chunks(rng, expected.shape)] * 3])
    array = da.from_array(data, random_chunks(rng, data.shape))
    assert_same_bits(getattr(vd, name)(array, *args, **options, chunks=chunks), expected)


@pytest.mark.parametrize(
    "mode", ["nearest", "nearest-exact", "linear", "cubic", "lanczos", "area", "inter-area"]
)
def test_interpolate_whatever_the_chunking(mode):
    for seed in range(TRIALS):
        rng, rank = np.random.default_rng([seed, *mode.encode()]), 1 + seed % 3
        data = random_input(rng, rank, mode)
        sizes = random_sizes(rng, rank)
        scales = ((np.array(sizes) + rng.uniform(0.01, 0.99, rank)) / data.shape[2:]).tolist()
        options = pick(
            rng,
            [
                {"size": sizes},
                {"size": [*data.shape[2:-1], sizes[-1]]},
                {"scale_factor": 2},
                {"scale_factor": scales, "recompute_scale_factor": pick(rng, [None, True])},
            ],
        )
        if mode in ("linear", "cubic"):
            options["align_corners"] = pick(rng, [False, True])
        if mode in ("linear", "cubic", "lanczos"):
            options["antialias"] = pick(rng, [False, True])
        check_any_chunking(rng, "interpolate", data, mode=mode, **options)


@pytest.mark.parametrize("padding", ["zeros", "constant", "border", "reflection", "wrap"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_affine_sample_whatever_the_chunking(mode, padding):
    for seed in range(TRIALS // 2):
        rng, rank = np.random.default_rng([seed, *(mode + padding).encode()]), 1 + seed % 3
        data = random_input(rng, rank, mode)
        theta = random_theta(rng, pick(rng, [1, 2]), rank)
        theta = theta.astype(np.float64 if data.dtype == np.float64 else np.float32)
        size = pick(rng, [data.shape[2:], random_sizes(rng, rank)])
        options = (mode, padding, pick(rng, [False, True]))
        fill = 0 if padding == "zeros" else 1
        check_any_chunking(rng, "affine_sample", data, theta, size, *options, fill=fill)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-11), (np.float32, 4e-6)])
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_splines_agree_to_within_rounding(order, dtype, error):
    data = np.random.default_rng(order).uniform(-1, 1, (1, 2, 260, 40)).astype(dtype)
    array, mode = da.from_array(data, (1, 2, 50, 25)), f"spline{order}"
    theta = np.array([[[1.1, 0.05, 0.1], [-0.02, 1.05, -0.1]]], dtype)
    calls = [("interpolate", (333, 31), None, mode, corners) for corners in (False, True)]
    calls += [
        ("affine_sample", theta, (200, 30), mode, padding)
        for padding in ("zeros", "border", "reflection", "wrap")
    ]
    for (name, *args), prefilter in itertools.product(calls, (True, False)):
        result = getattr(vd, name)(array, *args, prefilter=prefilter, chunks=(1, 2, 70, 31))
        expected = getattr(voxlane, name)(data, *args, prefilter=prefilter)
        np.testing.assert_allclose(result.compute(), expected, rtol=0, atol=error * prefilter)


@pytest.mark.parametrize("mode", ["nearest", "linear", "spline3"])
@pytest.mark.parametrize(("given", "dtype"), [("i2", "f4"), ("u1", "f8"), ("f8", "i2")])
def test_a_result_of_another_type(given, dtype, mode):
    data = np.random.default_rng(0).uniform(0, 200, (1, 2, 30, 20)).astype(given)
    theta = np.array([[[1.1, 0.05, 0.1], [-0.02, 1.05, -0.1]]])
    for name, *args in [("interpolate", (41, 13), None), ("affine_sample", theta, (25, 25))]:
        result = getattr(vd, name)(da.from_array(data, 16), *args, mode, dtype=dtype)
        expected = getattr(voxlane, name)(data, *args, mode, dtype=dtype)
        assert result.dtype == result.compute().dtype == dtype
        np.testing.assert_allclose(result, expected, rtol=0, atol=200 * 4e-6 * (mode == "spline3"))


def test_a_splines_margin_is_narrow():
    def chunk(block_id):
        read.append(block_id[2])
        return np.ones((1, 1, 100))

    read = []
    array = da.map_blocks(chunk, chunks=(1, 1, (100,) * 9), dtype=float, meta=np.ones((0, 0, 0)))
    vd.interpolate(array, 1800, mode="spline5", chunks=200).blocks[0, 0, 4].compute()
    assert sorted(read) == [3, 4, 5]


class WatchedStore(zarr.storage.WrapperStore):
    """Notes each chunk that is read."""

    def __init__(self, store):
        super().__init__(store)
        self.read = []

    async def get(self, key, *args, **kwargs):
        if key.startswith("c/"):
            self.read.append(tuple(map(int, key.split("/")[3:])))
        return await super().get(key, *args, **kwargs)


def shifted_by(x):
    return np.array([[[1, 0, 0, x], [0, 1, 0, 0], [0, 0, 1, 0]]], np.float32)


@pytest.mark.parametrize(
    ("name", "args", "touched"),
    [
        ("interpolate", (16, None, "linear"), [[1], [1], [1]]),
        ("interpolate", ((32, 32, 64), None, "cubic"), [[1], [1], [0, 1, 2]]),
        ("affine_sample", (shifted_by(0.75), (16, 16, 16)), [[1], [1], [2, 3]]),
    ],
)
def test_a_chunk_reads_only_its_window_of_a_zarr_array(name, args, touched):
    data = np.random.default_rng(0).random((1, 1, 32, 32, 32), np.float32)
    store = WatchedStore(zarr.storage.MemoryStore())
    stored = zarr.create_array(store, data=data, chunks=(1, 1, 8, 8, 8))
    store.read.clear()
    lazy = getattr(vd, name)(da.from_zarr(stored), *args)
    assert not store.read
    lazy.blocks[0, 0, 1, 1, 1].compute()
    assert sorted(store.read) == list(itertools.product(*touched))

    store.read.clear()
    assert_same_bits(lazy, getattr(voxlane, name)(data, *args))
    assert len(store.read) == len(set(store.read))


def test_two_worker_processes_from_zarr_to_zarr(tmp_path):
    rng = np.random.default_rng(0)
    data = rng.random((1, 2, 40, 50, 60), np.float32)
    theta = (np.eye(3, 4) + rng.normal(0, 0.2, (1, 3, 4))).astype(np.float32)
    zarr.create_array(tmp_path / "in.zarr", data=data, chunks=(1, 1, 16, 25, 32))

    def pipeline(module, volume):
        small = module.interpolate(volume, scale_factor=0.7, mode="cubic", antialias=True)
        return module.affine_sample(small, theta, (30, 31, 32), padding_mode="reflection")

    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        pipeline(vd, da.from_zarr(tmp_path / "in.zarr")).to_zarr(tmp_path / "out.zarr")
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(done) == 2
    assert all(done.values())
    assert zarr.open_array(tmp_path / "out.zarr")[:].tobytes() == pipeline(voxlane, data).tobytes()


def test_default_chunks_follow_the_input_and_stay_small():
    volume = da.zeros((1, 1, 512, 512, 512), chunks=(1, 1, 128, 128, 128), dtype=np.float32)
    assert vd.interpolate(volume, scale_factor=0.5).chunksize == (1, 1, 64, 64, 64)
    assert vd.affine_sample(volume, shifted_by(0.1), volume.shape).chunks == volume.chunks
    enlarged = vd.interpolate(volume.blocks[0, 0, 0, 0, 0], scale_factor=8)
    assert enlarged.blocks[0, 0, 0, 0, 0].nbytes == 32 << 20
    assert vd.interpolate(volume, 256, chunks={-1: -1}).chunksize == (1, 1, 64, 64, 256)


def test_the_graph_has_at_most_two_tasks_a_chunk():
    volume = da.zeros((1, 1, 256, 256, 256), chunks=(1, 1, 64, 64, 64), dtype=np.float32)
    lazy = vd.interpolate(volume, scale_factor=0.5, mode="cubic", antialias=True)
    assert len(lazy.dask) - len(volume.dask) <= 2 * volume.npartitions


TILT = np.array([[[1, 0, 0, 0], [0, 0.985, -0.174, 0], [0, 0.174, 0.985, 0]]], np.float32)
SWAP = np.array([[[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0]]], np.float32)


@pytest.mark.parametrize("theta", [TILT, SWAP], ids=["tilt", "swap"])
@pytest.mark.parametrize("chunks", [None, (1, 1, 1, -1, -1)])
def test_the_graph_of_a_turned_stack_grows_as_its_slices_do(theta, chunks):
    edges = []
    for slices in (200, 1000):
        stack = da.zeros((1, 1, slices, 512, 512), chunks=(1, 1, 1, -1, -1), dtype=np.float32)
        turned = vd.affine_sample(stack, theta, stack.shape, chunks=chunks)
        edges.append(sum(map(len, turned.dask.get_all_dependencies().values())) / slices)
        assert np.prod(turned.chunksize) * turned.itemsize <= 32 << 20
        assert chunks is None or turned.chunks == stack.chunks
    assert edges[1] < 1.5 * edges[0]


@pytest.mark.parametrize("padding", ["zeros", "reflection", "wrap"])
@pytest.mark.parametrize("chunks", [None, (1, 1, 1, -1, -1)])
def test_a_regrouped_stack_has_the_same_bits(padding, chunks, monkeypatch):
    monkeypatch.setattr("voxlane.dask._chunks._AMPLE_BYTES", 1 << 18)
    data = np.random.default_rng(0).random((1, 2, 150, 40, 30), np.float32)
    options = (TILT, data.shape, "cubic", padding)
    lazy = vd.affine_sample(da.from_array(data, (1, 1, 1, -1, -1)), *options, chunks=chunks)
    assert any(name.startswith("rechunk") for name in lazy.dask.layers)
    assert_same_bits(lazy, voxlane.affine_sample(data, *options))


def test_a_volume_of_terabytes_is_lazy():
    volume = da.ones((1, 1, *[2**14] * 3), chunks=(1, 1, *[2**12] * 3), dtype=np.float32)
    assert vd.interpolate(volume, scale_factor=0.5).shape == (1, 1, *[2**13] * 3)
    assert vd.affine_sample(volume, shifted_by(0), volume.shape).shape == volume.shape


def test_results_are_named_by_their_arguments():
    volume = da.from_array(np.arange(8, dtype=np.float32).reshape(1, 1, 2, 2, 2))
    theta = shifted_by(0)
    same = vd.affine_sample(volume, theta, volume.shape)
    assert same.name == vd.affine_sample(volume, da.from_array(theta), volume.shape).name
    theta[0, 0, 3] = 1  # The lazy result above must not see this.
    moved = vd.affine_sample(volume, theta, volume.shape)
    both = da.stack([same, moved]).compute()
    assert both.reshape(2, 8).tolist() == [list(range(8)), [1, 0, 3, 0, 5, 0, 7, 0]]


def test_a_lazy_result_keeps_its_own_copy_of_a_list():
    volume, size = np.arange(8, dtype=np.float32).reshape(1, 1, 8), [4]
    lazy = vd.interpolate(da.from_array(volume), size)
    size[0] = 5
    assert_same_bits(lazy, volume[..., ::2])


def test_empty_batch():
    volume = da.zeros((0, 2, 4, 4, 4), dtype=np.float32)
    assert_same_bits(vd.interpolate(volume, 3), np.zeros((0, 2, 3, 3, 3), np.float32))
    lazy = vd.affine_sample(volume, shifted_by(0), (3, 3, 3))
    assert_same_bits(lazy, np.zeros((0, 2, 3, 3, 3), np.float32))


@pytest.mark.parametrize("chunks", [None, 1, 3])
def test_masked_elements_are_refused(chunks):
    def lazy(mask):
        x = np.ma.array([[[1.0, -999, 1]]], mask=[[[0, mask, 0]]])
        return x if chunks is None else da.from_array(x, chunks)

    with pytest.raises(voxlane.Error, match="interpolate: input has masked elements"):
        vd.interpolate(lazy(True), 2, mode="linear").compute()
    with pytest.raises(voxlane.Error, match="affine_sample: theta has masked elements"):
        vd.affine_sample(lazy(False), lazy(True)[..., :2], (3,))
    assert vd.interpolate(lazy(False), 2, mode="linear").compute().tolist() == [[[-249, -249]]]


def test_bad_arguments_are_refused_before_computing():
    volume = da.zeros((1, 1, 4, 4, 4), chunks=2, dtype=np.float32)
    with pytest.raises(voxlane.Error, match="mode"):
        vd.interpolate(volume, 3, mode="quintic")
    with pytest.raises(voxlane.Error, match=r"input has shape \(4, 4\)"):
        vd.interpolate(volume[0, 0, 0], 3)
    with pytest.raises(voxlane.Error, match=r"input of shape \(4, 4, 4\)"):
        vd.interpolate(volume[0, 0], (3, 3, 3))
    with pytest.raises(voxlane.Error, match="theta has type complex128"):
        vd.affine_sample(volume, np.eye(3, 4, dtype=complex)[None], volume.shape)
    with pytest.raises(voxlane.Error, match="compute_chunk_sizes"):
        vd.interpolate(volume[volume.sum((1, 2, 3, 4)) > 0], 3)
