"""Transforms, and how a list of them becomes one way from the output's world to the input's.

Every transform pulls: it leads from a point of the output to the point of the input that it shows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Literal

import numpy as np
from nibabel.affines import from_matvec

from voxlane.images._failure import Failure, errors_about, optional

if TYPE_CHECKING:
    from collections.abc import Sequence

    from voxlane._arrays import Array
    from voxlane.images._volume import Grid

#: FSL and AFNI place a point by the image that it lies in, where the others use RAS+.
#: A plane is ITK's world of two axes, which holds every axial slice whatever its height.
Space = Literal["world", "fsl", "afni", "plane"]


@dataclass(frozen=True)
class Matrix:
    """Leads from a point to a 4 x 4 matrix times it."""

    values: Array
    space: Space = "world"


@dataclass(frozen=True)
class Field:
    """Leads from a point to `origins` times it, plus `basis` times the vector at that point."""

    #: As they are stored, in the shape (*grid.shape, components).
    vectors: Array
    #: 3 x components.
    basis: Array
    #: 4 x 4.
    origins: Array
    grid: Grid
    #: The stored vectors beyond the field of view: no displacement, or NaN for no place at all.
    outside: float = 0
    space: Space = "world"

    @property
    def affine(self) -> Array:
        """From the field's indices to the space that it works in."""
        return from_world(self.space, self.grid) @ self.grid.affine


@dataclass(frozen=True)
class Via:
    """Moves no point, but names the image that the points have reached."""

    grid: Grid
    space: None = None


@dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """What `read_transform` returns. It may be used for any number of images."""

    _name: str
    _steps: tuple[Matrix | Field | Via, ...]
    #: The grids that it names for the output and for the input.
    _grids: tuple[Grid | None, Grid | None] = (None, None)

    def __repr__(self) -> str:
        return f"<Transform {self._name}>"


def inverse_of(transform: Transform) -> Transform:
    """Return the transform that leads back."""
    if any(isinstance(step, Field) for step in transform._steps):
        raise Failure(
            "it holds a displacement field, which cannot be inverted; "
            "give the inverse field that the registration wrote, such as 1InverseWarp.nii.gz"
        )
    steps = [
        replace(step, values=np.linalg.inv(step.values)) if isinstance(step, Matrix) else step
        for step in reversed(transform._steps)
    ]
    return Transform(transform._name, tuple(steps), transform._grids[::-1])


def from_world(space: Space, grid: Grid) -> Array:
    """Return the map from RAS+ to a program's coordinates for an image."""
    if space == "fsl":  # Voxels times their size, with the first axis flipped if it is RAS-handed.
        assert grid.header is not None
        sizes = grid.spacing
        sizes[: grid.rank] = grid.header["pixdim"][1 : 1 + grid.rank]
        scaled = np.diag([*sizes, 1])
        if np.linalg.det(grid.affine) > 0:
            scaled[0] = -sizes[0], 0, 0, sizes[0] * (grid.shape[0] - 1)
        return np.asarray(scaled @ np.linalg.inv(grid.affine))
    if space == "afni":  # It takes an oblique image for the nearest one that is not.
        still = optional("nitransforms.io.afni").AFNILinearTransform()
        return np.asarray(still.to_ras(reference=SimpleNamespace(affine=grid.affine)))
    if space == "plane":
        if grid.shape[2] > 1 or not grid.is_axial:
            raise Failure("it is for 2D images, but meets a volume or a slice that is not axial")
        return np.asarray(from_matvec(np.eye(3), [0, 0, -grid.affine[2, 3]]))
    return np.eye(4)


def output_grid(transforms: Sequence[Transform]) -> Grid | None:
    """Return the grid that the first transform names for the output, if it names one."""
    return transforms[0]._grids[0] if transforms else None


def join(transforms: Sequence[Transform], output: Grid, source: Grid) -> list[Matrix | Field]:
    """Return steps that lead from the world of `output` to that of `source`."""
    ending = Transform(transforms[-1]._name if transforms else "", (Via(source), Matrix(np.eye(4))))
    steps: list[Matrix | Field] = []
    space: Space = "world"
    here: Grid | None = output
    for transform in (*transforms, ending):
        for step in transform._steps:
            if isinstance(step, Via):
                here = step.grid
                continue
            if step.space != space:
                if not here and isinstance(step, Field) and step.space != "world":
                    here = step.grid
                if here:
                    with errors_about(transform._name):
                        new, old = from_world(step.space, here), from_world(space, here)
                    steps.append(Matrix(new @ np.linalg.inv(old)))
                elif "fsl" in (space, step.space):
                    raise Failure(
                        f"{transform._name}: FSL counts in the voxels of an image; give the one "
                        "between this transform and the last with --via, in that place"
                    )
            steps.append(step)
            space, here = step.space, None
    return steps
