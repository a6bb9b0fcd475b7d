"""What the command assumes or leaves out, where that is no reason to stop."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from voxlane.cli import _fields, _files, _nifti, _placement
from voxlane.cli._failure import print_message
from voxlane.cli._volume import Grid, Volume


def _of_placement(grid: Grid) -> Iterator[str]:
    if np.linalg.det(grid.affine) * np.linalg.det(grid.qform) < 0:
        yield "its qform mirrors its sform, which is used; check left and right"
    elif apart := _placement.disagreement(grid):
        yield (
            f"its qform is up to {apart:.3g} mm from its sform, which is used; "
            "other programs may use the qform"
        )


def _of_input(args: Namespace, volume: Volume, grid: Grid) -> Iterator[str]:
    yield from _of_placement(volume.grid)
    if {*args.mode.split(",")} - {"nearest", "label"} and _nifti.holds_labels(volume):
        yield "it holds labels, which only --mode label and --mode nearest keep"
    if not _files.is_npy(args.output) and (stale := _nifti.stale_extensions(volume, grid)):
        names = ", ".join(dict.fromkeys(stale.values()))
        yield f"its header's extension for {names} describes the old grid, and is left out"


def _of_field(args: Namespace, grid: Grid) -> Iterator[str]:
    assert grid.header is not None
    yield from _of_placement(grid)
    if not args.vectors and _fields.is_undeclared(grid.header):
        yield (
            "it has no intent, so its vectors are taken as millimetres in RAS+; "
            "--vectors says otherwise (VoxelMorph writes voxels, and AFNI lps)"
        )


def warn(args: Namespace, volume: Volume, grid: Grid) -> None:
    """Print a line for each doubt about putting the input, `volume`, on `grid`."""
    doubts: list[tuple[Path, Iterator[str]]] = [(args.input, _of_input(args, volume, grid))]
    if args.command == "resize" and args.like:
        doubts.append((args.like, _of_placement(grid)))
    if args.command == "warp" and args.displacement and not _files.is_npy(args.displacement):
        doubts.append((args.displacement, _of_field(args, grid)))
    lines = [f"{path}: warning: {doubt}" for path, each in doubts for doubt in each]
    for line in dict.fromkeys(lines):  # A file may have two roles.
        print_message(line)
