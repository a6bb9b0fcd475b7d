"""`voxlane resize` and `voxlane warp`, from their options to their files."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from voxlane._arrays import Array
from voxlane.cli import _files, _nifti, _placement
from voxlane.cli._failure import Failure, errors_about
from voxlane.cli._fields import read_field
from voxlane.cli._matrices import read_matrix
from voxlane.cli._resampling import require_output_memory
from voxlane.cli._resizing import regrid, resize
from voxlane.cli._sampling import Sampling, displace, transform
from voxlane.cli._streams import replacing
from voxlane.cli._volume import AFFINE_ERROR, Grid, Volume
from voxlane.cli._warnings import warn

Job = Callable[[Volume], Volume]


def _sampling(args: Namespace) -> Sampling:
    return Sampling(args.mode, args.padding, args.fill)


def _require_nifti(path: Path, option: str) -> None:
    if _files.is_npy(path):
        raise Failure(f"{path}: a .npy file has no affine, which {option} needs")


def _for_each_axis(args: Namespace, option: str, values: Sequence[Any], grid: Grid) -> Array:
    if len(values) not in (1, grid.rank):
        raise Failure(
            f"--{option} has {len(values)} values, expected 1 or {grid.rank} for {args.input}"
        )
    return np.broadcast_to(values, grid.rank)


def _scales(args: Namespace, grid: Grid) -> Array:
    option = next(name for name in ("size", "scale", "spacing") if getattr(args, name))
    values = _for_each_axis(args, option, getattr(args, option), grid).astype(float)
    rank = grid.rank
    scales = np.ones(3)
    if args.size:
        scales[:rank] = values / grid.shape[:rank]
    else:
        scales[:rank] = grid.spacing[:rank] / values if args.spacing else values
    return scales


def _require_world(path: Path, grid: Grid, option: str) -> None:
    _require_nifti(path, option)
    _placement.require_orientation(grid, path)


def _plan_resize(args: Namespace, source: Grid) -> tuple[Grid, Job]:
    if args.like:
        _require_world(args.input, source, "--like")
        _require_nifti(args.like, "--like")
        grid = _nifti.read_grid(args.like)
        _placement.require_orientation(grid, args.like)
        return grid, lambda volume: regrid(volume, grid, _sampling(args), args.antialias)
    if args.spacing:
        _require_nifti(args.input, "--spacing")
    scales = _scales(args, source)
    grid = source.scaled(scales)
    modes = _for_each_axis(args, "mode", args.mode.split(","), source)
    error = AFFINE_ERROR if args.spacing else 0
    return grid, lambda volume: resize(volume, scales, modes, args.antialias, error)


def _plan_warp(args: Namespace, source: Grid) -> tuple[Grid, Job]:
    if args.affine:
        if source.header:
            _placement.require_orientation(source, args.input)
        matrix = read_matrix(args.affine, source)
        return source, lambda volume: transform(volume, source, matrix, _sampling(args))
    if not _files.is_npy(args.displacement) or args.vectors in ("ras", "lps"):
        _require_world(args.input, source, "a field in the world")
    field = read_field(args.displacement, args.vectors, source)
    return field.grid, lambda volume: displace(volume, field, _sampling(args))


def plan(args: Namespace, source: Grid) -> tuple[Grid, Job]:
    """Return the output's grid, and the step that resamples a volume on `source`."""
    return _plan_resize(args, source) if args.command == "resize" else _plan_warp(args, source)


def run(args: Namespace) -> None:
    """Run either command. Whatever can be checked is checked before the voxels are read."""
    extensions = [_files.extension_of(path) for path in (args.input, args.output)]
    if args.series and ".npy" not in extensions:
        raise Failure("--series is for .npy files; a NIfTI file has its series last")
    with ExitStack() as outputs:
        if args.preview:
            from voxlane.cli._preview import draw  # noqa: PLC0415 (matplotlib is slow to import)

            picture = outputs.enter_context(replacing(args.preview, args.force))
        file = outputs.enter_context(replacing(args.output, args.force))
        outline = _files.read(args.input, args.series, header_only=True)
        grid, job = plan(args, outline.grid)
        require_output_memory(outline, grid, unread=True)
        _files.require_capacity(args.output, outline, grid)

        before = _files.read(args.input, args.series)
        warn(args, before, grid)
        after = job(before)
        _files.write(args.output, file, after, args.series)
        if args.preview:
            with errors_about(args.preview):
                draw(picture, before, after)
