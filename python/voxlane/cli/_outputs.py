"""Lets no half-written output be seen."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxlane.images import _formats
from voxlane.images._failure import Failure, errors_about
from voxlane.images._formats import itk, ome_zarr


def require_room(files: list[Path], force: bool) -> None:
    """Fail unless these files may be written."""
    for path in files:
        with errors_about(path):
            itk.require_own_voxels(path)
    for path in files:
        with errors_about(path):
            is_store = _formats.extension_of(path) == ".zarr" and ome_zarr.is_store(path)
            if path.is_dir() and not is_store:
                raise Failure("it is a folder, expected the name of a file")
            if not path.parent.is_dir():
                raise Failure(f"there is no folder {path.parent}")
            if os.path.lexists(path) and not force:
                raise Failure("it exists; give --force to replace it")


def _settle(new: Path, old: Path) -> None:
    with suppress(OSError):  # A private scan stays private. Not every file system has modes.
        shutil.copymode(old, new)
    descriptor = os.open(new, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staging(files: list[Path], force: bool) -> Iterator[Path]:
    """Yield a hidden folder. What it holds takes the place of `files` if the block succeeds."""
    require_room(files, force)
    folder = files[-1].parent / f".voxlane-{secrets.token_hex(8)}.part"
    with errors_about(files[-1]):
        folder.mkdir(0o700)
    try:
        yield folder
        with errors_about(files[-1]):
            for path in files:
                _settle(folder / path.name, path)
        require_room(files, force)  # They may have appeared meanwhile.
        with errors_about(files[-1]):
            _swap(folder, files)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _swap(folder: Path, files: list[Path]) -> None:
    """One file is replaced in one step. A pair or a store is put aside, and back on a failure."""
    if len(files) == 1 and not (folder / files[0].name).is_dir():
        (folder / files[0].name).replace(files[0])
        return
    moves = [(path, folder / f"old-{path.name}") for path in files[::-1] if os.path.lexists(path)]
    moves += [(folder / path.name, path) for path in files]
    done = []
    try:
        for source, target in moves:
            done.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(done):
            if not os.path.lexists(source):
                target.replace(source)
        raise
