"""A volume and its place in the world, whatever file it came from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from nibabel.affines import from_matvec, voxel_sizes

from voxlane.images._failure import format_sizes

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from nibabel.nifti1 import Nifti1Header

    from voxlane._arrays import Array

#: The relative error of a header's affine, which is float32.
AFFINE_ERROR = 2.0**-23
#: After a few resizes, a ratio of spacings that should be whole may miss by this much.
_HEADER_ERROR = 1e-6
#: Between NIfTI's world, RAS+, and that of ITK and DICOM, either way.
LPS = np.diag([-1.0, -1, 1, 1])


def in_3d(values: Sequence[int]) -> tuple[int, ...]:
    """Return the shape of a volume that holds an image or a line."""
    return (*values, 1, 1)[:3]


@dataclass(frozen=True)
class Grid:
    """Where voxels lie. It always has three axes, of which a file shows the first `rank`."""

    shape: tuple[int, ...]
    rank: int
    #: From voxel indices to millimetres. A grid from a .npy file counts in its own voxels.
    affine: Array = field(default_factory=lambda: np.eye(4))
    #: NIfTI's second affine, which may lead to another space, and so is carried along.
    qform: Array = field(default_factory=lambda: np.eye(4))
    #: The header that names those spaces and their unit.
    header: Nifti1Header | None = None

    @property
    def spacing(self) -> Array:
        """The size of a voxel along each axis."""
        return np.asarray(voxel_sizes(self.affine))

    @property
    def is_axial(self) -> bool:
        """Whether the first two axes keep their height, but for the rounding of headers."""
        return np.allclose(self.affine[2, :2] / self.spacing[:2], 0, atol=1e-6)

    def snapped(self, scales: Array) -> Array:
        """Return `scales`, made exact where they all but give a whole number of voxels.

        An axis that would have less than one voxel gets one, over its whole field of view.
        """
        sizes = np.maximum(self.shape * scales, 1)
        whole = np.isclose(sizes, np.rint(sizes), rtol=_HEADER_ERROR, atol=0)
        return np.where(whole, np.rint(sizes) / self.shape, scales)

    def scaled(self, scales: Array) -> Grid:
        """Return the grid from the same corner with `scales` voxels for each, as many as fit."""
        scales = self.snapped(scales)
        shape = tuple(int(size) for size in self.shape * np.nextafter(scales, np.inf))
        to_old = from_matvec(np.diag(1 / scales), (1 / scales - 1) / 2)
        return replace(self, shape=shape, affine=self.affine @ to_old, qform=self.qform @ to_old)

    def covering(self, scales: Array) -> tuple[int, ...]:
        """Return the least shape that holds the whole field of view at `scales`."""
        return tuple(math.ceil(n) for n in self.shape * np.nextafter(self.snapped(scales), 0))

    def coincides_with(self, other: Grid) -> bool:
        """Whether both have the same voxels, but for the rounding of headers."""
        apart = self.indices_of(other.affine) - np.eye(4)
        return self.shape == other.shape and bool(np.abs(apart).max() <= 1e-4)

    def indices_of(self, affine: Array) -> Array:
        """Return the map to this grid's indices from those that `affine` places in the world."""
        return np.linalg.solve(self.affine, affine)


@dataclass(frozen=True)
class Volume:
    """Voxels as they are stored, in the shape (*grid.shape, *series). Dask may hold them."""

    data: Array
    grid: Grid
    slope: float = 1.0
    intercept: float = 0.0
    #: The source of all that a NIfTI file says besides the grid.
    header: Nifti1Header | None = None
    is_labels: bool = False
    #: What another format says, for a file of the same format to repeat.
    notes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_lazy(self) -> bool:
        """Whether the data is Dask's, and so may be larger than memory."""
        return not isinstance(self.data, np.ndarray)

    def computed(self) -> Volume:
        """Return the volume with its voxels in memory."""
        return replace(self, data=np.asarray(self.data.T).T) if self.is_lazy else self

    @property
    def series(self) -> tuple[int, ...]:
        """The shape of the axes that are not space."""
        return tuple(self.data.shape[3:])

    @property
    def is_scaled(self) -> bool:
        """Whether the voxels stand for other values than they hold."""
        return (self.slope, self.intercept) != (1, 0)

    def values_of(self, voxels: Array) -> Array:
        """Return some of the voxels with slope and intercept applied."""
        if not self.is_scaled:
            return voxels
        values = voxels.astype(np.result_type(voxels.dtype, np.float32))
        values *= self.slope
        values += self.intercept
        return values

    def __str__(self) -> str:
        rank = self.grid.rank
        spacing = f" at {format_sizes(self.grid.spacing[:rank])} mm" if self.grid.header else ""
        return format_sizes((*self.grid.shape[:rank], *self.series)) + spacing


def components(array: Array) -> list[Array]:
    """Return views of the real numbers in complex or RGB voxels, or else the array itself."""
    if array.dtype.names:
        return [array[name] for name in array.dtype.names]
    return [array.real, array.imag] if array.dtype.kind == "c" else [array]


def integer_limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Return the range of an integer type, in floats that lie within it."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, math.floor(math.nextafter(limits.max + 1, 0))
