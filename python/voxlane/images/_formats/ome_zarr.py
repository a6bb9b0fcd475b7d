"""OME-Zarr images of versions 0.4 and 0.5, as lazy volumes. Their x, y and z are ITK's: LPS+."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import from_matvec
from nibabel.nifti1 import Nifti1Header

import voxlane
from voxlane._arrays import Array
from voxlane.images._failure import Failure, format_sizes, optional
from voxlane.images._formats import placement
from voxlane.images._resizing import resize
from voxlane.images._volume import LPS, Grid, Volume

_MILLIMETRES = {
    None: 1.0,
    "picometer": 1e-9,
    "angstrom": 1e-7,
    "nanometer": 1e-6,
    "micrometer": 1e-3,
    "millimeter": 1.0,
    "centimeter": 10.0,
    "meter": 1e3,
}
_SECONDS = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1.0, "minute": 60.0, "hour": 3600.0}
_CHUNK_SIDE = 128


@dataclass(frozen=True)
class Store:
    """What a store says beside its finest voxels and their grid. Lists have x first."""

    axes: list[dict[str, Any]]
    #: Of the axes that are not space.
    series_scale: list[float]
    series_start: list[float]
    #: From each level of the pyramid to the next, the new voxels for each old one.
    levels: list[Array]
    attributes: dict[str, Any]
    zarr_format: int = 3
    #: Whether it has label images inside it, which are stores of their own.
    has_labels: bool = False


def _scale_and_start(transforms: list[dict[str, Any]], count: int) -> tuple[Array, Array]:
    scale, start = np.ones(count), np.zeros(count)
    for transform in transforms:
        if transform["type"] == "scale":
            scale, start = scale * transform["scale"], start * transform["scale"]
        elif transform["type"] == "translation":
            start = start + transform["translation"]
        else:
            raise Failure(f"it has a transform of the type {transform['type']}, which is not read")
    return scale[::-1], start[::-1]


class _Voxels:
    """An array of a store, which names the store if a chunk fails, whenever Dask reads it."""

    def __init__(self, array: Any, path: Path) -> None:
        self.array, self.path = array, path
        self.shape, self.ndim, self.dtype = array.shape, array.ndim, array.dtype.newbyteorder("=")

    def __getitem__(self, box: Any) -> Array:
        try:
            return np.asarray(self.array[box], self.dtype)
        except MemoryError:
            raise
        except Exception as error:  # Each codec has exceptions of its own.
            raise Failure(f"a chunk of {self.path} is damaged: {error}") from error


def is_store(path: Path) -> bool:
    """Whether a path is a group of Zarr's. One that lies inside another has no extension."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def _swapped(data: Any) -> Any:
    """Counting from x, a store has channels before time, and a volume has them after."""
    return data.swapaxes(3, 4) if data.ndim == 5 else data


def _header_of_series(store: Store) -> Nifti1Header | None:
    if (last := store.axes[-1]).get("type") != "time":
        return None
    step = store.series_scale[-1] * _SECONDS.get(last.get("unit", ""), 1)
    return placement.header_of_series(step, in_seconds=last.get("unit") in _SECONDS)


def _volume_of(group: Any, path: Path) -> Volume:
    attributes = dict(group.attrs.get("ome", group.attrs))
    if "multiscales" not in attributes:
        raise Failure("it is not an OME-Zarr image; of a plate or a collection, name one image")
    pyramid = attributes["multiscales"][0]
    axes = pyramid["axes"][::-1]
    rank = sum(axis.get("type") == "space" for axis in axes)
    if [axis["name"].lower() for axis in axes[:rank]] != [*"xyz"[: max(rank, 2)]]:
        raise Failure(f"its axes are {[a['name'] for a in axes[::-1]]}, expected z, y and x last")
    shared = pyramid.get("coordinateTransformations", [])
    levels = [
        _scale_and_start(level["coordinateTransformations"] + shared, len(axes))
        for level in pyramid["datasets"]
    ]
    scale, start = levels[0]
    finest = group[pyramid["datasets"][0]["path"]]
    voxels = _Voxels(finest, path)
    meta = np.empty((0,) * voxels.ndim, voxels.dtype)
    data = optional("dask.array").from_array(voxels, finest.chunks, name=False, meta=meta).T
    if data.ndim != len(axes):
        raise Failure(f"it names {len(axes)} axes, but its shape is {format_sizes(data.shape)}")
    unit = np.array([_MILLIMETRES[axis.get("unit")] for axis in axes[:rank]])
    affine = np.eye(4)
    affine[:rank, :rank], affine[:rank, 3] = np.diag(unit * scale[:rank]), unit * start[:rank]
    store = Store(
        axes,
        scale[rank:].tolist(),
        start[rank:].tolist(),
        [fine[:rank] / coarse[:rank] for (fine, _), (coarse, _) in pairwise(levels)],
        attributes,
        group.metadata.zarr_format,
        has_labels="labels" in group,
    )
    grid = placement.grid_at(data.shape[:rank], LPS @ affine)
    data = data[:, :, None] if rank == 2 else data
    header, is_labels = _header_of_series(store), "image-label" in attributes
    return Volume(_swapped(data), grid, header=header, is_labels=is_labels, notes={"store": store})


def read(path: Path, header_only: bool = False) -> Volume:  # noqa: ARG001 (it never reads more)
    """Return the finest level of a store."""
    zarr = optional("zarr")
    path.stat()
    try:
        return _volume_of(zarr.open_group(path, mode="r"), path)
    except Failure:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Failure(f"it is damaged, or is not OME-Zarr 0.4 or 0.5: {error!r}") from error


def store_of(volume: Volume) -> Store | None:
    """Return what the volume's store said, if it came from one."""
    store: Store | None = volume.notes.get("store")
    return store


def _along_world(grid: Grid) -> Array:
    """Return the grid's affine in LPS+. An array with no place in the world keeps its own axes."""
    affine: Array = LPS @ grid.affine if grid.header else grid.affine
    if (np.abs(affine[:3, :3] / grid.spacing) > 1e-6).sum() > 3:
        raise Failure("OME-Zarr cannot hold an oblique grid; give --like with one that is not")
    return affine


def require_capacity(volume: Volume, grid: Grid) -> None:
    """Fail unless OME-Zarr has the grid, the volume's type and its number of axes."""
    optional("zarr")
    optional("dask.array")
    _along_world(grid)
    if len(volume.series) > 2 or volume.data.dtype.names:
        raise Failure("OME-Zarr holds numbers, with at most two axes that are not space")


def _upright(volume: Volume) -> Volume:
    """Return the volume with its axes turned and flipped to run along x, y and z."""
    affine, data = _along_world(volume.grid), volume.data
    order = np.abs(affine[:3, :3]).argmax(axis=1).tolist()
    affine, data = affine[:, [*order, 3]], data.transpose(*order, *range(3, data.ndim))
    flipped = affine.diagonal()[:3] < 0
    far_corner = flipped * (np.array(data.shape[:3]) - 1)
    affine = affine @ from_matvec(np.diag(1 - 2.0 * flipped), far_corner)
    data = data[tuple(slice(None, None, -1 if flip else 1) for flip in flipped)]
    rank = 2 if volume.grid.rank < 3 and data.shape[2] == 1 and not affine[2, 3] else 3
    return replace(volume, data=data, grid=Grid(data.shape[:3], rank, affine))


def _store_for(volume: Volume) -> Store:
    rank, count = volume.grid.rank, len(volume.series)
    space = [{"name": name, "type": "space", "unit": "millimeter"} for name in "xyz"]
    if store := store_of(volume):
        own = len(store.axes) - count
        axes = [*store.axes[:own], *space[own:]][:rank] + store.axes[own:]
        return replace(store, axes=axes, levels=[np.r_[s, 1][:rank] for s in store.levels])
    series = [{"name": "c", "type": "channel"}, {"name": "t", "type": "time"}][2 - count :]
    steps = [1.0, placement.step_of_series(volume.header) or 1.0][2 - count :]
    return Store(space[:rank] + series, steps, [0.0] * count, [], {})


def _write_level(group: Any, name: str, volume: Volume, store: Store) -> tuple[Volume, Any]:
    """Return the volume as it is then read from the group, and its entry among the datasets."""
    grid, rank, da = volume.grid, volume.grid.rank, optional("dask.array")
    data = (volume.data[:, :, 0] if rank == 2 else volume.data).T
    chunks = (*[1] * len(volume.series), *[_CHUNK_SIDE if rank == 3 else 8 * _CHUNK_SIDE] * rank)
    data = da.asarray(data).rechunk(chunks)
    names = {"dimension_names": [axis["name"] for axis in store.axes[::-1]]}
    folders = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    array = group.create_array(
        name,
        shape=data.shape,
        dtype=data.dtype,
        chunks=data.chunksize,
        **(names if store.zarr_format == 3 else folders),
    )
    # Each task writes chunks of its own. After a failure, none may go on writing.
    with ThreadPoolExecutor(voxlane.get_num_threads()) as workers:
        data.store(array, lock=False, scheduler=workers)
    unit = [_MILLIMETRES[axis.get("unit")] for axis in store.axes[:rank]]
    scale = [*(grid.spacing[:rank] / unit).tolist(), *store.series_scale]
    start = [*(grid.affine[:rank, 3] / unit).tolist(), *store.series_start]
    transforms = [
        {"type": kind, kind: [float(f"{value:.14g}") for value in values[::-1]]}
        for kind, values in (("scale", scale), ("translation", start))
    ]
    data = da.from_zarr(array).T
    written = replace(volume, data=data[:, :, None] if rank == 2 else data)
    return written, {"path": name, "coordinateTransformations": transforms}


def write(path: Path, volume: Volume) -> None:
    """Write a volume's values, and as many coarser levels as its own store had."""
    volume = _upright(replace(volume, data=volume.values_of(volume.data), slope=1, intercept=0))
    store = _store_for(volume)
    volume = replace(volume, data=_swapped(volume.data))
    group = optional("zarr").open_group(path, mode="w-", zarr_format=store.zarr_format)
    modes = np.array(["nearest" if volume.is_labels else "linear"] * 3)
    datasets = []
    for level, scales in enumerate([np.ones(3), *store.levels]):
        volume = resize(volume, np.r_[scales, 1][:3], modes, modes[0] == "linear", 0)
        volume, dataset = _write_level(group, str(level), volume, store)
        datasets.append(dataset)

    attributes = store.attributes
    name = attributes.get("multiscales", [{}])[0].get("name", "image")
    pyramid = {"name": name, "axes": store.axes[::-1], "datasets": datasets}
    if store.zarr_format == 3:
        group.attrs["ome"] = attributes | {"version": "0.5", "multiscales": [pyramid]}
    else:
        group.attrs.update(attributes | {"multiscales": [pyramid | {"version": "0.4"}]})
