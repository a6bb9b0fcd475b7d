"""Times voxlane.dask beside dask-image in memory, and on a store larger than its workers."""

# Much of Dask has no annotations.
# mypy: allow-untyped-calls

import importlib
import importlib.util
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster
from nibabel.eulerangles import euler2mat
from scipy import ndimage  # type: ignore[import-untyped]

import voxlane
import voxlane.dask as vd
from bench.timing import race

WORKERS = 2
CHUNK = (1, 1, 128, 128, 128)
STORED_SHAPE = (1, 1, 1024, 1024, 1024)
RESIZES: dict[str, dict[str, Any]] = {
    "linear": {"scale_factor": 0.5, "mode": "linear"},
    "cubic, antialias": {"scale_factor": 0.5, "mode": "cubic", "antialias": True},
}


def race_in_memory(side: int, chunk: int) -> str:
    """Return the row of a turn about the centre of a float32 cube, graph building included."""
    data = np.random.default_rng(0).random((side,) * 3, np.float32)
    volume = da.from_array(data, chunk).persist()
    turn = euler2mat(0.2, 0.1, -0.15)
    theta = np.pad(turn[::-1, ::-1], [(0, 0), (0, 1)])[None].astype(np.float32)
    offset = (np.eye(3) - turn).sum(1) * (side - 1) / 2

    def computed(build: Callable[[], da.Array]) -> Any:
        return build().persist(scheduler="threads", num_workers=WORKERS)

    rivals = {"voxlane": lambda: vd.affine_sample(volume[None, None], theta, data.shape)}
    if importlib.util.find_spec("dask_image"):
        transform = importlib.import_module("dask_image.ndinterp").affine_transform
        rivals["dask-image"] = partial(
            transform, volume, turn, offset, data.shape, order=1, output_chunks=volume.chunksize
        )
    middle = (slice(side // 4, -side // 4),) * 3
    corner = offset + turn.sum(1) * (side // 4)
    expected = ndimage.affine_transform(data, turn, corner, data[middle].shape, order=1)
    for build in rivals.values():
        np.testing.assert_allclose(build().squeeze()[middle].compute(), expected, atol=2e-4)

    times = race({name: partial(computed, build) for name, build in rivals.items()}, seconds=0)
    ours, theirs = times["voxlane"], times.get("dask-image")
    peer = f"{theirs:.0f} | {theirs / ours:.1f}x" if theirs else "- | -"
    return f"| {side}³ in chunks of {chunk}³ | {ours:.0f} | {peer} |"


def store(array: Any, path: Path) -> None:
    """Write a Zarr store with no compression, so that its size on disk is its size."""
    layout = {"shape": array.shape, "dtype": array.dtype, "chunks": array.chunksize}
    array.store(zarr.create_array(path, **layout, compressors=None, overwrite=True), lock=False)


def peak_mebibytes() -> int:
    """Return the most memory that this process has held."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def time_on_cluster(result: da.Array, target: Path) -> str:
    """Store `result` with new workers of 512 MiB, and return the time and their peak memory."""
    with (
        dask.config.set({"temporary-directory": str(target.parent)}),
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            memory_limit="512MiB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        workers = client.run(peak_mebibytes).keys()
        start = time.perf_counter()
        store(result, target)
        seconds = time.perf_counter() - start
        peaks = client.run(peak_mebibytes)
    if peaks.keys() != workers:
        raise AssertionError("a worker was restarted")
    return f"{seconds:.1f} | {max(peaks.values())}"


def check_halving(source: Path, target: Path, options: dict[str, Any]) -> None:
    """Raise unless a box across many chunks is what NumPy gives for its part of the input."""
    around, box, inner = slice(360, 664), slice(184, 328), slice(4, -4)
    expected = voxlane.interpolate(zarr.open_array(source)[..., around, around, around], **options)
    result = zarr.open_array(target)[..., box, box, box]
    np.testing.assert_array_equal(result, expected[..., inner, inner, inner])


def resize_on_disk(folder: Path) -> None:
    """Print the rows that halve a store of 4 GiB."""
    source, target = folder / "in.zarr", folder / "out.zarr"
    store(da.random.default_rng(0).random(STORED_SHAPE, np.float32, chunks=CHUNK), source)
    volume = da.from_zarr(source)
    floor = volume.map_blocks(
        lambda chunk: chunk[..., ::2, ::2, ::2].copy(), chunks=(1, 1, 64, 64, 64)
    )
    print(f"| every second voxel, by Dask alone | {time_on_cluster(floor, target)} |", flush=True)
    for name, options in RESIZES.items():
        cells = time_on_cluster(vd.interpolate(volume, **options), target)
        check_halving(source, target, options)
        print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    """Print both tables. The store goes in the temporary folder, and is removed."""
    print("| `affine_sample` | voxlane, ms | dask-image, ms | Over dask-image |")
    print("| --- | ---: | ---: | ---: |")
    for side, chunk in [(384, 128), (256, 64)]:
        print(race_in_memory(side, chunk), flush=True)
    print("\n| Halving 4 GiB of Zarr | Seconds | A worker's peak, MiB |")
    print("| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        resize_on_disk(Path(folder))
