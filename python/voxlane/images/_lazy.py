"""Resizes and transforms volumes that Dask holds, with `voxlane.dask`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from nibabel.affines import from_matvec

from voxlane._arrays import Array
from voxlane.images._failure import Failure, optional
from voxlane.images._resampling import DType
from voxlane.images._volume import Grid, Volume


def _through(operator: Callable[[Any], Any], volume: Volume, grid: Grid) -> Volume:
    """`operator` sees (N, C, z, y, x), as a store has them."""
    if len(volume.series) > 2:
        raise Failure("it has more than two axes that are not space")
    missing = 2 - len(volume.series)
    result = operator(volume.data.T[(None,) * missing])
    return replace(volume, data=result[(0,) * missing].T, grid=grid)


def interpolate(
    volume: Volume, grid: Grid, scales: Array, mode: str, antialias: bool, dtype: DType
) -> Volume:
    """Return the volume on `grid`, which has `scales` voxels for each of its own."""
    import voxlane.dask as vd  # noqa: PLC0415 (Dask is optional)

    factors, mode = scales[::-1].tolist(), "nearest-exact" if mode == "nearest" else mode
    return _through(
        lambda data: vd.interpolate(data, None, factors, mode, antialias=antialias, dtype=dtype),
        volume,
        grid,
    )


def _normalizing(shape: tuple[int, ...]) -> Array:
    """Return the map from indices to coordinates that are -1 and 1 at the outer edges."""
    sizes = np.array(shape, float)
    return np.asarray(from_matvec(np.diag(2 / sizes), 1 / sizes - 1))


def transform(
    volume: Volume,
    grid: Grid,
    rows: Array,
    mode: str,
    padding: str | None,
    fill: float,
    dtype: DType,
) -> Volume:
    """Return the volume on `grid`, from whose indices `rows` lead to its own."""
    import voxlane.dask as vd  # noqa: PLC0415 (Dask is optional)

    da, old = optional("dask.array"), volume.grid.shape
    theta = (_normalizing(old) @ rows @ np.linalg.inv(_normalizing(grid.shape)))[None, :3]
    padding = "constant" if padding == "zeros" else padding

    def operator(data: Any) -> Any:
        size, value = grid.shape[::-1], fill if padding == "constant" else 0
        result = vd.affine_sample(
            data, theta, size, mode, padding or "border", False, fill=value, dtype=dtype
        )
        if padding:
            return result
        voxel = da.ones((1,) * 5, dtype=np.uint8)  # One that covers the whole field of view.
        chunks = (1, 1, *result.chunks[2:])
        inside = vd.affine_sample(voxel, theta, size, "nearest", "zeros", False, chunks=chunks)
        return da.where(inside, result, result.dtype.type(fill))

    return _through(operator, volume, grid)
