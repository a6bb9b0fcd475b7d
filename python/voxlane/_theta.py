"""The forms in which people hold an affine matrix. Plans take only (N, rank, rank + 1)."""

import operator
from collections.abc import Sequence

import numpy as np

from voxlane._arrays import Array
from voxlane._core import Error

#: Inverting a homogeneous matrix in float32 leaves less than this in its last row.
_ROUNDING = 1e-5


def form_of(subject: str, theta: Sequence[int], input: Sequence[int]) -> tuple[bool, bool]:
    """Return, given the two shapes, whether theta lacks a batch axis and whether it is square."""
    rank = len(input) - 2
    if not 1 <= rank <= 3:
        return False, False  # The plan refuses the input.
    matrix = [operator.index(size) for size in theta[-2:]]  # A tracer's sizes are tensors.
    if len(theta) > 3 or matrix not in ([rank, rank + 1], [rank + 1, rank + 1]):
        raise Error(
            f"{subject}: theta has shape {tuple(theta)}, expected (N, {rank}, {rank + 1}) or"
            f" (N, {rank + 1}, {rank + 1}), with or without N, for input of shape {tuple(input)}"
        )
    return len(theta) == 2, matrix[0] > rank


def expect_affine(subject: str, last_rows: Sequence[Sequence[float]]) -> None:
    """Refuse homogeneous matrices that are projective, or were transposed by mistake."""
    for row in last_rows:
        expected = [0] * (len(row) - 1) + [1]
        if not all(abs(a - b) <= _ROUNDING for a, b in zip(row, expected, strict=True)):
            raise Error(f"{subject}: theta has the last row {row}, expected {expected}")


def as_planned(subject: str, theta: Array, input: Sequence[int]) -> Array:
    """Return a view of theta as plans take it, for an input of this shape."""
    unbatched, square = form_of(subject, theta.shape, input)
    theta = theta[None] if unbatched else theta
    if square and np.can_cast(theta.dtype, np.float64, "same_kind"):  # Plans refuse the rest.
        expect_affine(subject, theta[:, -1].astype(np.float64).tolist())
    return theta[:, :-1] if square else theta
