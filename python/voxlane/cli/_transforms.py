"""Reads the matrices and displacement fields of `voxlane warp`."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxlane._arrays import Array
from voxlane.cli import _files, _nifti, _npy
from voxlane.cli._failure import Failure, blaming, spelled
from voxlane.cli._volume import Grid

_LONGEST_MATRIX_FILE = 1 << 20
_LARGEST_ENTRY = 1e15  # Leaves room to scale it within float32.
# The intents of a field that is in RAS+ millimetres: none, and "displacement vector". Tools
# disagree on the others. ITK, for one, writes LPS+ under "vector".
_PLAIN_INTENTS = (0, 1006)


def _parse_row(line: str, columns: Sequence[int]) -> list[float]:
    if re.search(r"\d,\d", line) and re.search(r"\d(\s+|\s*;\s*)[-+\d]", line):
        raise Failure("its commas are ambiguous; write decimals with a point")
    row = []
    for cell in re.findall(r"[^\s,;]+", line):
        try:
            row.append(float(cell.strip('"').replace("\N{MINUS SIGN}", "-")))
        except ValueError:
            row.append(math.nan)
        if not math.isfinite(row[-1]):
            raise Failure(f"{cell[:20]!r} is not a finite number; a comment starts with #")
        if abs(row[-1]) > _LARGEST_ENTRY:
            raise Failure(f"{cell[:20]} is too large, expected at most {_LARGEST_ENTRY:g}")
    if row and len(row) not in columns:
        raise Failure(f"it has {len(row)} numbers, expected {' or '.join(map(str, columns))}")
    return row


def _parse_matrix(text: str, columns: Sequence[int]) -> Array:
    rows = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if row := _parse_row(re.split("#|%|//", line)[0], columns):
                rows.append(row)
                columns = [len(row)]
        except Failure as error:
            raise Failure(f"line {number}: {error}") from error
    rank = columns[0] - 1
    if len(rows) not in (rank, rank + 1):
        raise Failure(f"it has {len(rows)} rows of numbers, expected {rank} or {rank + 1}")
    matrix = np.eye(rank + 1)
    if not np.allclose(rows[rank:] or matrix[rank], matrix[rank], rtol=0, atol=1e-6):
        raise Failure(f"its last row is not {'0 ' * rank}1; is the matrix transposed?")
    matrix[:rank] = rows[:rank]
    if np.linalg.det(matrix) == 0:
        raise Failure("the matrix is singular; is a row missing?")
    return matrix


def read_matrix(path: Path, grid: Grid) -> Array:
    """Return the 4 x 4 form of a file's matrix, which may leave out axes that `grid` lacks."""
    with blaming(path), path.open("rb") as file:
        content = file.read(_LONGEST_MATRIX_FILE)
        if file.read(1):
            raise Failure("it is too long to be a matrix")
        text = content.decode(json.detect_encoding(content), errors="replace")
        given = _parse_matrix(text, sorted({grid.rank + 1, 4}))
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
        return matrix


def _read_npy_field(path: Path, grid: Grid) -> Array:
    vectors = _npy.read_values(path)
    space = grid.shape[: grid.rank]
    if vectors.shape not in ((*space, grid.rank), (*grid.shape, 1, grid.rank)):
        raise Failure(
            f"{path}: its shape is {spelled(vectors.shape)},"
            f" expected {spelled((*space, grid.rank))}"
        )
    return vectors


def _read_nifti_field(path: Path, convention: str | None) -> tuple[Array, Grid]:
    field = _nifti.read(path)
    assert field.header is not None
    if field.series not in ((3,), (1, 3)) and (field.series, field.grid.shape[2]) != ((1, 2), 1):
        raise Failure(f"{path}: its shape is {spelled(field.data.shape)}, expected i x j x k x 3")
    if not convention and int(field.header["intent_code"]) not in _PLAIN_INTENTS:
        raise Failure(
            f"{path}: its vectors are ambiguous (intent {field.header['intent_code']}); "
            "give --vectors lps if ITK or ANTs wrote it, or else ras or voxels"
        )
    _nifti.require_orientation(field.grid, path)
    return field.values(), field.grid


def read_field(path: Path, convention: str | None, moving: Grid) -> tuple[Array, Array, Grid]:
    """Return a field's vectors (i, j, k, n), their 3 x n map to the world, and its grid."""
    if _files.is_npy(path):
        vectors, grid = _read_npy_field(path, moving), moving
        convention = convention or "voxels"
    else:
        vectors, grid = _read_nifti_field(path, convention)
    if vectors.dtype.kind not in "iuf":
        raise Failure(f"{path}: its type is {vectors.dtype}, expected real numbers")
    bases = {"ras": np.eye(3), "lps": np.diag([-1.0, -1, 1]), "voxels": grid.affine[:3, :3]}
    count = vectors.shape[-1]
    return vectors.reshape(*grid.shape, count), bases[convention or "ras"][:, :count], grid
