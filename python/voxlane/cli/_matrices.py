"""Reads the matrices of `voxlane warp`."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from voxlane._arrays import Array
from voxlane.cli._failure import Failure, errors_about
from voxlane.cli._volume import Grid

_LONGEST_MATRIX_FILE = 1 << 20
_LARGEST_ENTRY = 1e15  # Leaves room to scale it within float32.
_PLAIN = str.maketrans({",": " ", ";": " ", '"': " ", "\N{MINUS SIGN}": "-"})
#: A comma between digits, on a line whose numbers have other separators too.
_DECIMAL_COMMA = re.compile(r"(?=.*\d,\d).*\d(\s+|\s*;\s*)[-+\d]")


def _entry(cell: str) -> float:
    value = math.nan
    with suppress(ValueError):
        value = float(cell)
    if not math.isfinite(value):
        raise Failure(f"{cell[:20]!r} is not a finite number; a comment starts with #")
    if abs(value) > _LARGEST_ENTRY:
        raise Failure(f"{cell[:20]} is too large, expected at most {_LARGEST_ENTRY:g}")
    return value


def _parse_matrix(text: str, columns: Sequence[int]) -> Array:
    lines = [re.split("#|%|//", line)[0] for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if _DECIMAL_COMMA.match(line):
            raise Failure(f"line {number}: its commas are ambiguous; write decimals with a point")
    lines = [line.translate(_PLAIN) for line in lines]
    if not any(map(str.strip, lines)):
        raise Failure("it has no rows of numbers")
    unread = iter(lines)
    try:
        rows = np.loadtxt(unread, converters=_entry, ndmin=2, encoding=None)
    except ValueError as error:
        number = len(lines) - len([*unread])
        counts = [len(line.split()) for line in lines[:number] if line.strip()]
        ragged = f"it has {counts[-1]} numbers, expected {counts[0]} as in the rows above"
        raise Failure(f"line {number}: {error.__cause__ or ragged}") from error
    rank = rows.shape[1] - 1
    if rank + 1 not in columns:
        raise Failure(
            f"its rows have {rank + 1} numbers, expected {' or '.join(map(str, columns))}"
        )
    if len(rows) not in (rank, rank + 1):
        raise Failure(f"it has {len(rows)} rows of numbers, expected {rank} or {rank + 1}")
    matrix = np.eye(rank + 1)
    if not np.allclose(rows[rank:], matrix[rank], rtol=0, atol=1e-6):
        raise Failure(f"its last row is not {'0 ' * rank}1; is the matrix transposed?")
    matrix[:rank] = rows[:rank]
    if np.linalg.det(matrix) == 0:
        raise Failure("the matrix is singular; is a row missing?")
    return matrix


def read_matrix(path: Path, grid: Grid) -> Array:
    """Return the 4 x 4 form of a file's matrix, which may leave out axes that `grid` lacks."""
    with errors_about(path), path.open("rb") as file:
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
