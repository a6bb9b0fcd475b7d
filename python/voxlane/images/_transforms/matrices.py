"""Matrices in plain text, and what each program means by them."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from voxlane._arrays import Array
from voxlane.images._chain import Matrix, Transform
from voxlane.images._failure import Failure, errors_about
from voxlane.images._volume import LPS, Grid

_LONGEST_MATRIX_FILE = 1 << 20
_LARGEST_ENTRY = 1e15  # Leaves room to scale it within float32.
_PLAIN = str.maketrans({",": " ", ";": " ", '"': " ", "\N{MINUS SIGN}": "-"})
#: A comma between digits, on a line whose numbers have other separators too.
_DECIMAL_COMMA = re.compile(r"(?=.*\d,\d).*\d(\s+|\s*;\s*)[-+\d]")


def number(cell: str) -> float:
    """Return the value of a word."""
    value = math.nan
    with suppress(ValueError):
        value = float(cell)
    if not math.isfinite(value):
        raise Failure(f"{cell[:20]!r} is not a finite number; a comment starts with #")
    if abs(value) > _LARGEST_ENTRY:
        raise Failure(f"{cell[:20]} is too large, expected at most {_LARGEST_ENTRY:g}")
    return value


def _parse_rows(text: str) -> Array:
    lines = [re.split("#|%|//", line)[0] for line in text.splitlines()]
    for count, line in enumerate(lines, 1):
        if _DECIMAL_COMMA.match(line):
            raise Failure(f"line {count}: its commas are ambiguous; write decimals with a point")
    lines = [line.translate(_PLAIN) for line in lines]
    if not any(map(str.strip, lines)):
        raise Failure("it has no rows of numbers")
    unread = iter(lines)
    try:
        return np.loadtxt(unread, converters=number, ndmin=2, encoding=None)
    except ValueError as error:
        count = len(lines) - len([*unread])
        counts = [len(line.split()) for line in lines[:count] if line.strip()]
        ragged = f"it has {counts[-1]} numbers, expected {counts[0]} as in the rows above"
        raise Failure(f"line {count}: {error.__cause__ or ragged}") from error


def checked(rows: Array, columns: Sequence[int] = (4,)) -> Array:
    """Return the square matrix of some rows, of which the last may be left out."""
    rank = rows.shape[1] - 1
    if rank + 1 not in columns:
        raise Failure(
            f"its rows have {rank + 1} numbers, expected {' or '.join(map(str, columns))}"
        )
    if len(rows) not in (rank, rank + 1):
        raise Failure(f"it has {len(rows)} rows of numbers, expected {rank} or {rank + 1}")
    if not (np.abs(rows) <= _LARGEST_ENTRY).all():
        raise Failure("its matrix is huge or not finite")
    matrix = np.eye(rank + 1)
    if not np.allclose(rows[rank:], matrix[rank], rtol=0, atol=1e-6):
        raise Failure(f"its last row is not {'0 ' * rank}1; is the matrix transposed?")
    matrix[:rank] = rows[:rank]
    if np.linalg.det(matrix) == 0:
        raise Failure("the matrix is singular; is a row missing?")
    return matrix


def decode(content: bytes) -> str:
    """Return a file's text, with no byte-order mark and with plain line ends."""
    return "\n".join(content.decode(json.detect_encoding(content), errors="replace").splitlines())


def read_text(path: Path) -> str:
    """Return the text of a file that is short enough to hold a few matrices."""
    with path.open("rb") as file:
        content = file.read(_LONGEST_MATRIX_FILE)
        if file.read(1):
            raise Failure("it is too long to be a matrix")
    return decode(content)


def transform_of(rows: Array, name: str, format: str | None) -> Transform:
    """Return the transform that a program means by a matrix."""
    if format == "afni" and rows.shape[1] == 12:
        if len(rows) > 1:
            raise Failure(f"it holds {len(rows)} matrices, one for each volume; expected one")
        rows = rows.reshape(3, 4)
    values = checked(rows)
    if format == "ras":
        step = Matrix(values)
    elif format in ("itk", "afni"):
        step = Matrix(LPS @ values @ LPS, "afni" if format == "afni" else "world")
    elif format and format.startswith("fsl"):  # FLIRT's leads from the input to the reference.
        step = Matrix(np.linalg.inv(values), "fsl")
    else:
        raise Failure(
            "a bare matrix does not say whose it is; give --format fsl (FLIRT), afni, "
            "itk (LPS+) or ras (RAS+, as --affine and NiftyReg)"
        )
    return Transform(name, (step,))


def read_transform(text: str, name: str, format: str | None) -> Transform:
    """Return the transform of a file that holds only numbers."""
    rows = _parse_rows(text)
    if "3dAllineate parameters" in text or (format == "afni" and rows.shape[1] in (6, 9)):
        raise Failure("it holds AFNI's parameters, expected the matrix of -1Dmatrix_save")
    return transform_of(rows, name, "afni" if "DICOM-to-DICOM" in text else format)


def read_affine(path: Path, grid: Grid) -> Transform:
    """Return the transform of --affine, which may leave out axes that `grid` lacks."""
    with errors_about(path):
        text = read_text(path)
        if "\0" in text or re.search(r"Insight Transform|nxforms", text):
            raise Failure("it is not a plain matrix; give a registration's files with -t")
        given = checked(_parse_rows(text), sorted({grid.rank + 1, 4}))
        rank = len(given) - 1
        if not np.allclose(grid.affine[rank:3, :rank] / grid.spacing[:rank], 0, atol=1e-6):
            # The matrix would lead out of the image, and leave nothing but the fill value.
            raise Failure(
                f"it moves only {' and '.join('xy'[:rank])}, but the image extends along "
                "another axis of the world; give a 4 x 4 matrix"
            )
        matrix = np.eye(4)
        axes = [*range(rank), 3]
        matrix[np.ix_(axes, axes)] = given
        return Transform(str(path), (Matrix(matrix),))
