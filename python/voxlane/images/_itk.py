"""Calls SimpleITK, whose faults come as long exceptions, or only as words on standard error."""

import os
import re
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from voxlane._arrays import Array
from voxlane.images._failure import Failure, optional
from voxlane.images._formats import placement
from voxlane.images._volume import LPS, Grid, Volume, components

#: Held while standard error is diverted. Whoever prints beside a thread that reads must hold it.
STANDARD_ERROR = threading.RLock()

#: By what ITK and its libraries say. Some of them then go on, with what they have.
_CAUSES = {
    "Uncompress failed": "its compressed data is damaged",
    "not read completely|fread got only|bytes but received|truncated file": "the file is truncated",
    "more than one transform": "it lists several transforms, but not as one composite",
    "Cannot open data file|couldn't open": "the file of voxels that it names is missing",
}
_UNKNOWN_KIND = re.compile(r'Could not create an instance of "?(\w+)')


def _cause(error: RuntimeError) -> str:
    if kind := _UNKNOWN_KIND.search(str(error)):
        return f"it holds a transform of an unknown kind, {kind[1]}"
    last = str(error).strip().splitlines()[-1]
    if re.search(
        "Unable to determine ImageIO|file suffix|failed to read file|File cannot be read",
        str(error),
    ):
        return "it is damaged, or is not what its name says"
    return "ITK refuses it: " + re.sub(r"^.*(\(0x\w+\): |ERROR: |\[nrrd\] \w+: )", "", last)


@contextmanager
def calling() -> Iterator[Any]:
    """Yield SimpleITK, and turn whatever it reports into one Failure."""
    sitk, failure = optional("SimpleITK"), None
    with STANDARD_ERROR, tempfile.TemporaryFile() as log:
        sys.stderr.flush()
        original = os.dup(2)
        try:
            os.dup2(log.fileno(), 2)
            yield sitk
        except RuntimeError as error:
            if isinstance(error, Failure):
                raise
            failure = error
        finally:
            os.dup2(original, 2)
            os.close(original)
        log.seek(0)
        said = f"{log.read().decode(errors='replace')} {failure}"
    for words, cause in _CAUSES.items():
        if re.search(words, said):
            raise Failure(cause) from failure
    if failure:
        raise Failure(_cause(failure)) from failure


def affine_in_ras(linear: Array, offset: Array) -> Array:
    """Return the 4 x 4 form of a map into ITK's world of two or three axes."""
    affine, rank = np.eye(4), len(offset)
    affine[:rank, :rank], affine[:rank, 3] = linear, offset
    return LPS @ affine


def grid_of(image: Any) -> Grid:
    """Return the grid of an image, or of a reader that has read a header."""
    axes = len(image.GetSize())
    rank = min(axes, 3)
    linear = np.reshape(image.GetDirection(), (axes, axes)) * image.GetSpacing()
    affine = affine_in_ras(linear[:rank, :rank], np.array(image.GetOrigin()[:rank]))
    return placement.grid_at(image.GetSize()[:rank], affine)


class _Pixels:
    """Keeps an image alive for as long as NumPy looks at its memory."""

    def __init__(self, image: Any, owner: object) -> None:
        self.owners = image, owner
        self.__array_interface__ = (
            optional("SimpleITK").GetArrayViewFromImage(image).__array_interface__
        )


def volume_of(image: Any, pixels: Array | None = None, owner: object = None) -> Volume:
    """Return an image's volume, with no copy. As in NIfTI, a vector is a series of (1, n)."""
    grid = grid_of(image)
    pixels = np.asarray(_Pixels(image, owner)) if pixels is None else pixels
    is_vector = pixels.ndim > len(image.GetSize())
    data = np.moveaxis(pixels.T, 0, -1) if is_vector else pixels.T
    series = image.GetSize()[3:]
    data = data.reshape(
        *grid.shape, *((*(series or [1]), pixels.shape[-1]) if is_vector else series)
    )
    step = image.GetSpacing()[3] if series else 0
    return Volume(data, grid, header=placement.header_of_series(step, is_vector))


def image_of(volume: Volume) -> Any:
    """Return a copy of a volume's values as SimpleITK's image."""
    grid, data = volume.grid, volume.values_of(volume.data)
    is_vector = len(volume.series) > 1
    if data.dtype.names:
        data, is_vector = np.stack(components(data), -1), True
    elif volume.series[:-1] == (1,):
        data = data[:, :, :, 0]
    # An array with no place in the world keeps its own axes.
    affine = LPS @ grid.affine if grid.header else grid.affine
    is_axial = not affine[2, [0, 1, 3]].any() and not affine[:2, 2].any()
    if grid.rank < 3 and is_axial and data.ndim == 3 + is_vector:
        data = data[:, :, 0]
    axes = data.ndim - is_vector
    pixels = np.moveaxis(data, -1, 0).T if is_vector else data.T
    image = optional("SimpleITK").GetImageFromArray(pixels, isVector=is_vector)

    rank = min(axes, 3)
    spacing, origin, direction = np.ones(axes), np.zeros(axes), np.eye(axes)
    spacing[:rank], origin[:rank] = grid.spacing[:rank], affine[:rank, 3]
    direction[:rank, :rank] = affine[:rank, :rank] / spacing[:rank]
    spacing[3:4] = placement.step_of_series(volume.header) or 1
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(origin.tolist())
    image.SetDirection((direction + 0.0).ravel().tolist())  # Adding 0 takes the sign off a zero.
    return image
