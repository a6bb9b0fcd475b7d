"""FreeSurfer's linear transforms, which nitransforms reads."""

import re
import warnings
from typing import Any

import numpy as np

from voxlane.images._chain import Matrix, Transform
from voxlane.images._failure import Failure, optional
from voxlane.images._formats import placement
from voxlane.images._transforms import matrices
from voxlane.images._volume import Grid

_VOXELS, _WORLD = 0, 1


def is_text(text: str) -> bool:
    """Whether a file's text is an LTA."""
    return re.search(r"^nxforms\s*=", text, re.MULTILINE) is not None


def _plain(text: str) -> str:
    """The reader takes only single spaces, and no name of a file that holds any."""
    return re.sub(r"(?m)^(filename =|subject).*", r"\1 unused", re.sub(r"[^\S\n]+", " ", text))


def _grid_of(volume: Any) -> Grid | None:
    if not volume["valid"]:
        return None
    return placement.grid_at(volume["volume"].tolist(), volume.as_affine())


def read_text(text: str, name: str) -> Transform:
    """Return an LTA's transform. Its matrix leads from its source to its destination."""
    reader = optional("nitransforms.io.lta").FSLinearTransformArray
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = reader.from_string(_plain(text)).xforms
    except (AssertionError, IndexError, OSError, ValueError) as error:
        raise Failure("it is a damaged or truncated LTA file") from error
    if len(found) != 1:
        raise Failure(f"it holds {len(found)} transforms, expected one")
    kind, values = int(found[0]["type"]), matrices.checked(np.array(found[0]["m_L"]))
    source, destination = _grid_of(found[0]["src"]), _grid_of(found[0]["dst"])
    if kind not in (_VOXELS, _WORLD):
        raise Failure(f"it is an LTA of type {kind}; make it RAS to RAS with lta_convert")
    if kind == _VOXELS:
        if not (source and destination):
            raise Failure("it leads from voxels to voxels, but does not describe both volumes")
        values = destination.affine @ values @ np.linalg.inv(source.affine)
    return Transform(name, (Matrix(np.linalg.inv(values)),), (destination, source))
