"""The transforms of ITK and ANTs, which SimpleITK reads."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from voxlane.images import _itk
from voxlane.images._chain import Field, Matrix, Transform
from voxlane.images._failure import Failure, optional
from voxlane.images._transforms import fields, matrices
from voxlane.images._volume import LPS

_HDF5_MAGIC = b"\x89HDF"
_KIND = re.compile(r"^Transform\s*:\s*(\w*)", re.MULTILINE)
#: What starts a variable of a .mat file: its type, rows, columns, 0 and the length of its name.
_MATLAB_HEADER = struct.Struct("<5I")
_MATLAB_FLOAT32 = 10
#: For each transform of a file: its kind, and its numbers of parameters and of fixed ones.
_Counts = list[tuple[str, int, int]]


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


def _expect_counts(kind: str, parameters: int, fixed: int) -> None:
    """ITK does not count parameters, and with too few it writes beyond its own memory."""
    identity = _load(".tfm", f"Transform: {kind}\n".encode())
    if not identity.IsLinear():
        return
    if parameters != (wanted := identity.GetNumberOfParameters()):
        raise Failure(
            f"it is damaged: it has {parameters} parameters, expected {wanted} for {kind}"
        )
    # ITK itself refuses a centre that is too short, and reads none where a kind has no centre.
    if fixed > (most := identity.GetNumberOfFixedParameters()) > 0:
        raise Failure(f"it is damaged: it has {fixed} fixed parameters, expected {most} for {kind}")


def _matlab_counts(content: bytes) -> _Counts:
    """A transform is two variables: its parameters, named for its kind, and its fixed ones."""
    names, sizes, end = [], [], 0
    while (start := end + _MATLAB_HEADER.size) <= len(content):
        code, rows, columns, _, length = _MATLAB_HEADER.unpack_from(content, end)
        names.append(content[start : start + length - 1].decode("latin-1"))
        sizes.append(rows * columns)
        end = start + length + sizes[-1] * (4 if code == _MATLAB_FLOAT32 else 8)
    if end != len(content) or not names or len(names) % 2:  # ITK would take zeros for what is cut.
        raise Failure("the file is truncated, or has other bytes after its transform")
    return [*zip(names[::2], sizes[::2], sizes[1::2], strict=True)]


def _hdf5_counts(path: Path) -> _Counts:
    h5py, counts = optional("h5py"), []
    # ITK names any other damage, for which h5py has many kinds of error. Given the path, h5py
    # would also fail on a file that is locked, or that it has open already.
    with path.open("rb") as stream, suppress(Exception), h5py.File(stream) as file:
        for group in file["TransformGroup"].values():
            kind = np.ravel(group["TransformType"])[0].decode("latin-1")
            # Older files spell it "Tranform".
            sizes = {name.partition("form")[2]: data.size for name, data in group.items()}
            counts.append((kind, sizes.get("Parameters", 0), sizes.get("FixedParameters", 0)))
    return counts


def _read(suffix: str, content: bytes | Path, counts: _Counts, name: str) -> Transform:
    for kind, parameters, fixed in counts:
        if not kind.startswith("Composite"):
            _expect_counts(kind, parameters, fixed)
    return transform_of(_load(suffix, content), name)


def read_binary(path: Path) -> Transform:
    """Return the transform of a .h5 or .mat file."""
    with path.open("rb") as file:
        if file.peek()[:1] not in b"\0\n":
            return _read(".h5", path, _hdf5_counts(path), str(path))
        content = file.read()
    return _read(".mat", content, _matlab_counts(content), str(path))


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
    lines = (_numbers(text, tag, len(kinds)) for tag in ("Parameters", "FixedParameters"))
    counts = [
        (kind, len(free), len(fixed)) for kind, free, fixed in zip(kinds, *lines, strict=True)
    ]
    return _read(".tfm", text.encode(), counts, name)
