"""What the command assumes or leaves out, where that is no reason to stop."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from voxlane.cli._jobs import Planner
from voxlane.images import _formats
from voxlane.images._chain import Field, Transform
from voxlane.images._formats import itk, nifti, ome_zarr, placement
from voxlane.images._transforms import fields
from voxlane.images._volume import Grid, Volume, integer_limits


def _of_placement(grid: Grid) -> Iterator[str]:
    if np.linalg.det(grid.affine) * np.linalg.det(grid.qform) < 0:
        yield "its qform mirrors its sform, which is used; check left and right"
    elif apart := placement.disagreement(grid):
        yield (
            f"its qform is up to {apart:.3g} mm from its sform, which is used; "
            "other programs may use the qform"
        )


def _of_range(volume: Volume, dtype: np.dtype[np.generic]) -> Iterator[str]:
    if dtype.kind == "f" or volume.is_lazy:
        return
    low, high = integer_limits(dtype)
    stored = np.array([np.fmin.reduce(volume.data, None), np.fmax.reduce(volume.data, None)])
    least, most = np.sort(volume.values_of(stored)).tolist()
    if least < low - 0.5 or most > high + 0.5:
        yield f"its values of {least:g} to {most:g} do not fit {dtype}, and are cut off"


def _of_direction(transform: Transform, grid: Grid) -> Iterator[str]:
    output, input = transform._grids
    if output and input and grid.coincides_with(output) and not grid.coincides_with(input):
        yield f"it has the grid that {transform._name} leads to; are -t and --inverse mixed up?"


def _of_format(source: Path, target: Path, volume: Volume, grid: Grid) -> Iterator[str]:
    if _formats.is_nifti(target):
        if stale := nifti.stale_extensions(volume, grid):
            names = ", ".join(dict.fromkeys(stale.values()))
            yield f"its header's extension for {names} describes the old grid, and is left out"
    elif not _formats.is_npy(target):
        if grid.header and not placement.is_placed(grid.header):
            yield f"it has no place in the world, so {target} gets a guess; check left and right"
        if fields.is_declared_ras(volume, str(source)):
            yield f"its vectors are in RAS+, which {target} cannot say; -t may misread them there"


def _of_input(
    planner: Planner, source: Path, target: Path, volume: Volume, grid: Grid
) -> Iterator[str]:
    args = planner.args
    yield from _of_placement(volume.grid)
    if planner.chain:
        yield from _of_direction(planner.chain[-1], volume.grid)
    if {*args.mode.split(",")} - {"nearest", "label"} and volume.is_labels:
        yield "it holds labels, which only --mode label and --mode nearest keep"
    if args.dtype:
        yield from _of_range(volume, np.dtype(args.dtype))
    yield from _of_format(source, target, volume, grid)
    if itk.has_gradients(volume):
        yield "its diffusion gradients are left out"
    if (store := ome_zarr.store_of(volume)) and store.has_labels:
        yield "its labels are left out; each is an image of its own, for --mode label"


def _lines(path: object, doubts: Iterator[str] | list[str]) -> list[str]:
    return [f"{path}: warning: {doubt}" for doubt in doubts]


def of_input(planner: Planner, source: Path, target: Path, volume: Volume, grid: Grid) -> list[str]:
    """Return a line for each doubt about putting the input, `volume`, on `grid`."""
    return _lines(source, _of_input(planner, source, target, volume, grid))


def of_shared_files(planner: Planner) -> list[str]:
    """Return a line for each doubt about the reference and the fields."""
    args = planner.args
    lines = _lines(args.like, _of_placement(planner.like)) if planner.like else []
    for transform in planner.chain:
        for step in transform._steps:
            if isinstance(step, Field):
                lines += _lines(transform._name, _of_placement(step.grid))
    if planner.assumes_ras:
        doubt = (
            "it has no intent, so its vectors are taken as millimetres in RAS+; "
            "--vectors says otherwise (VoxelMorph writes voxels, and AFNI lps)"
        )
        lines += _lines(args.displacement, [doubt])
    return list(dict.fromkeys(lines))  # A file may have two roles.
