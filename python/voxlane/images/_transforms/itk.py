"""The transforms of ITK and ANTs, which SimpleITK reads."""

import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from voxlane.images import _itk
from voxlane.images._chain import Field, Matrix, Transform
from voxlane.images._failure import Failure
from voxlane.images._transforms import fields, matrices
from voxlane.images._volume import LPS

_HDF5_MAGIC = b"\x89HDF"
_KIND = re.compile(r"^Transform\s*:\s*(\w*)", re.MULTILINE)
#: In a .mat file, the name of the last variable. Its type stands 20 bytes before.
_CENTRE, _FLOAT32 = b"fixed\0", 10


def _steps(transform: Any, sitk: Any) -> Iterator[Matrix | Field]:
    transform = transform.Downcast()
    if transform.IsLinear():
        corners = np.eye(transform.GetDimension() + 1)[:, :-1]
        *ends, origin = np.array([transform.TransformPoint(point) for point in corners.tolist()])
        values = _itk.affine_in_ras((ends - origin).T, origin) @ LPS
        yield Matrix(matrices.checked(values), "plane" if len(origin) == 2 else "world")
    elif isinstance(transform, sitk.CompositeTransform):
        for index in reversed(range(transform.GetNumberOfTransforms())):  # The last goes first.
            yield from _steps(transform.GetNthTransform(index), sitk)
    elif isinstance(transform, sitk.DisplacementFieldTransform):
        volume = _itk.volume_of(transform.GetDisplacementField(), owner=transform)
        yield fields.field_of(volume, "itk")
    else:
        raise Failure(
            f"it holds ITK's {transform.GetName()}, which is not read; "
            "make a field of it with TransformToDisplacementField or antsApplyTransforms"
        )


def transform_of(transform: Any, name: str) -> Transform:
    """Return SimpleITK's transform as ours."""
    with _itk.calling() as sitk:
        steps = tuple(_steps(transform, sitk))
    return Transform(name, steps, (steps[0].grid if isinstance(steps[0], Field) else None, None))


def _load(suffix: str, content: bytes | Path) -> Any:
    """ITK knows a format only by the name of its file."""
    with TemporaryDirectory() as folder, _itk.calling() as sitk:
        file = Path(folder, f"transform{suffix}")
        if isinstance(content, Path):
            file.symlink_to(content.absolute())
        else:
            file.write_bytes(content)
        return sitk.ReadTransform(str(file))


def is_binary(name: str, start: bytes) -> bool:
    """Whether a file is HDF5 or MATLAB's version 4. FLIRT's .mat files are text."""
    return (
        start.startswith(_HDF5_MAGIC)
        or name.endswith((".h5", ".hdf5"))
        or re.match(rb"(?s)[\0\n]\0\0\0.{16}\w+_(double|float)_\d", start) is not None
    )


def read_binary(path: Path) -> Transform:
    """Return the transform of a .h5 or .mat file."""
    with path.open("rb") as file:
        if file.peek()[:1] not in b"\0\n":
            return transform_of(_load(".h5", path), str(path))
        content = file.read()
    transform = _load(".mat", content)
    head, _, centre = content.rpartition(_CENTRE)  # ITK would take zeros for what is cut off.
    width = 4 if head[-20:-19] == bytes([_FLOAT32]) else 8
    if not head or len(centre) != width * len(transform.GetFixedParameters()):
        raise Failure("the file is truncated, or has other bytes after its transform")
    return transform_of(transform, str(path))


def is_text(text: str) -> bool:
    """Whether a file's text is ITK's."""
    return "#Insight Transform File" in text or _KIND.search(text) is not None


def _numbers(text: str, tag: str, count: int) -> list[list[float]]:
    """ITK would keep the identity if a line were missing, and stop at what is not a number."""
    lines = re.findall(rf"^{tag}\s*:(.*)", text, re.MULTILINE)
    if len(lines) != count:
        raise Failure(f"it is damaged: a line of {tag} is missing")
    return [[*map(matrices.number, line.split())] for line in lines]


def read_text(text: str, name: str) -> Transform:
    """Return the transform of a .tfm or .txt file."""
    text = "".join(f"{line.strip()}\n" for line in text.splitlines())
    kinds = [kind for kind in _KIND.findall(text) if not kind.startswith("Composite")]
    if not kinds:
        raise Failure("it is damaged: a line of Transform is missing")
    parameters, _ = (_numbers(text, tag, len(kinds)) for tag in ("Parameters", "FixedParameters"))
    for kind, given in zip(kinds, parameters, strict=True):
        # ITK does not count them, and with too few it writes beyond its own memory.
        identity = _load(".tfm", f"Transform: {kind}\n".encode())
        if identity.IsLinear() and len(given) != (wanted := identity.GetNumberOfParameters()):
            raise Failure(f"it is damaged: it has {len(given)} parameters, expected {wanted}")
    return transform_of(_load(".tfm", text.encode()), name)
