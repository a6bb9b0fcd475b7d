"""Reads the matrices of `voxlane warp`."""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voxlane._arrays import Array
from voxlane.cli._failure import Failure, blaming
from voxlane.cli._volume import Grid

_LONGEST_MATRIX_FILE = 1 << 20
_LARGEST_ENTRY = 1e15  # Leaves room to scale it within float32.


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
