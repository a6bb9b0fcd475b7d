"""Turns the options of `resize` and `warp` into a job for each input."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from voxlane import images
from voxlane._arrays import Array
from voxlane.images import Transform, _chain, _formats
from voxlane.images._failure import Failure
from voxlane.images._formats import placement
from voxlane.images._resizing import cropped, extended, resize, smoothed_for
from voxlane.images._transforms import fields, matrices
from voxlane.images._volume import AFFINE_ERROR, Grid, Volume


@dataclass(frozen=True)
class Job:
    """The output's grid, and the step that puts the input on it."""

    grid: Grid
    run: Callable[[Volume], Volume]


def _require_affine(path: Path, option: str) -> None:
    if _formats.is_npy(path):
        raise Failure(f"{path}: a .npy file has no affine, which {option} needs")


def _require_world(path: Path, grid: Grid, option: str) -> None:
    _require_affine(path, option)
    placement.require_orientation(grid, path)


def _read_grid(path: Path, option: str) -> Grid:
    _require_affine(path, option)
    grid = _formats.read_grid(path)
    placement.require_orientation(grid, path)
    return grid


def _read_link(option: str, path: Path, format: str | None) -> Transform:
    if option == "--via":
        return Transform(str(path), (_chain.Via(_read_grid(path, option)),))
    return images.read_transform(path, inverse=option == "--inverse", format=format)


def _for_each_axis(option: str, values: Sequence[Any], path: Path, grid: Grid) -> Array:
    if len(values) not in (1, grid.rank):
        raise Failure(f"--{option} has {len(values)} values, expected 1 or {grid.rank} for {path}")
    return np.broadcast_to(values, grid.rank)


class Planner:
    """Reads once the files that all inputs share: the reference and the transforms."""

    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.dtype = np.dtype(args.dtype) if args.dtype else None
        #: Whether the vectors of --displacement were taken as RAS+ for want of any word on them.
        self.assumes_ras = False
        with ThreadPoolExecutor() as readers:  # Unpacking a field is most of a command's time.
            links = [
                readers.submit(_read_link, option, path, args.format) for option, path in args.chain
            ]
            self.like = _read_grid(args.like, "--like") if args.like else None
            self.chain = [link.result() for link in links]
        if args.displacement and not _formats.is_npy(args.displacement):
            field, self.assumes_ras = fields.read_displacement(args.displacement, args.vectors)
            self.chain = [field]
        if args.chain:
            grid = self.like or _chain.output_grid(self.chain)
            if not grid:
                raise Failure(
                    f"{args.chain[0][1]}: it names no grid for the output; "
                    "give --like with the image that the registration was to"
                )
            _chain.join(self.chain, grid, grid)  # What fails for every input fails once.

    def plan(self, path: Path, source: Grid) -> Job:
        """Return the job for an input on the grid `source`."""
        is_along_axes = self.args.command == "resize" and not self.like
        return self._resize(path, source) if is_along_axes else self._warp(path, source)

    def _scales(self, path: Path, grid: Grid) -> Array:
        args, rank, scales = self.args, grid.rank, np.ones(3)
        option = next(name for name in ("size", "scale", "spacing") if getattr(args, name))
        values = _for_each_axis(option, getattr(args, option), path, grid).astype(float)
        if args.size:
            scales[:rank] = values / grid.shape[:rank]
        else:
            scales[:rank] = grid.spacing[:rank] / values if args.spacing else values
        return scales

    def _resize(self, path: Path, source: Grid) -> Job:
        args = self.args
        if args.spacing:
            _require_affine(path, "--spacing")
        scales = self._scales(path, source)
        modes = _for_each_axis("mode", args.mode.split(","), path, source)
        error = AFFINE_ERROR if args.spacing else 0
        run = partial(resize, modes=modes, antialias=args.antialias, error=error, dtype=self.dtype)
        grid = source.scaled(scales)
        if not args.cover:
            return Job(grid, partial(run, scales=scales))
        grid, scales = replace(grid, shape=source.covering(scales)), source.snapped(scales)
        return Job(grid, lambda volume: cropped(run(extended(volume, scales), scales), grid))

    def _warp(self, path: Path, source: Grid) -> Job:
        args, chain = self.args, self.chain
        if self.like or chain or args.vectors in ("ras", "lps"):
            _require_world(path, source, "--like" if self.like else "a transform in the world")
        if args.affine:
            if source.header:
                placement.require_orientation(source, path)
            chain = [matrices.read_affine(args.affine, source)]
        elif args.displacement and not chain:
            chain = [fields.read_npy_displacement(args.displacement, args.vectors, source)]
        grid = self.like or _chain.output_grid(chain) or source

        def run(volume: Volume) -> Volume:
            if args.antialias:
                volume = smoothed_for(volume, grid, args.mode, self.dtype)
            options = {"mode": args.mode, "padding": args.padding, "fill": args.fill}
            return images.warp(volume, chain, like=grid, dtype=self.dtype, **options)

        return Job(grid, run)
