"""Where a NIfTI header puts its voxels in the world: its sform, its qform and their unit."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header

from voxlane._arrays import Array
from voxlane.images._failure import Failure
from voxlane.images._volume import Grid, in_3d

_SPACE_UNIT_BITS = 0b111
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # By the unit's code. Any other is taken as a millimetre.
_SECONDS = {16: 1e-3, 24: 1e-6}
_FARTHEST = 1e15  # Leaves room to scale an affine within float32.
_QUATERNION = ("quatern_b", "quatern_c", "quatern_d")
#: Near a half turn, the float32 of a qform holds its angle only to about this many radians.
_QUATERNION_ERROR = 1e-3


def to_millimetres(header: Nifti1Header | None) -> Array:
    """Return the 4 x 4 map from a header's unit of length."""
    code = int(header["xyzt_units"]) & _SPACE_UNIT_BITS if header else 0
    return np.diag([*[_MILLIMETRES.get(code, 1.0)] * 3, 1.0])


def undo_rounding(header: Nifti1Header) -> None:
    """Mend a qform that rounding has spoilt for nibabel, but not for NIfTI's own library."""
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    quaternion = np.array([header[name] for name in _QUATERNION], float)
    if 1 < (norm := np.linalg.norm(quaternion)) < 1 + _QUATERNION_ERROR:
        for name, value in zip(_QUATERNION, quaternion / np.nextafter(norm, 2), strict=True):
            header[name] = value


def _require_sound(shape: Sequence[int], *affines: Array) -> None:
    if min(shape, default=0) < 1:
        raise Failure(f"its shape is {tuple(shape)}, expected at least one voxel on each axis")
    if not all(np.abs(m).max() < _FARTHEST and np.linalg.det(m) != 0 for m in affines):
        raise Failure("its affine is singular, huge or not finite")


def grid_of(header: Nifti1Header) -> Grid:
    """Return a header's grid."""
    shape = header.get_data_shape()[:3]
    affine = header.get_best_affine()
    qform = header.get_qform() if header["qform_code"] else affine
    if len(shape) < 3 and not affine[:3, 2].any():  # An image need not say how thick it is.
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    _require_sound(shape, affine, qform)
    unit = to_millimetres(header)
    return Grid(in_3d(shape), len(shape), unit @ affine, unit @ qform, header)


def grid_at(shape: Sequence[int], affine: Array) -> Grid:
    """Return the grid of another format, which has one affine: into the scanner's millimetres."""
    _require_sound(shape, affine)
    affine, header = affine.astype(float), Nifti1Header()
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    return Grid(in_3d([*map(int, shape)]), len(shape), affine, affine, header)


def header_of_series(
    step: float, is_vector: bool = False, in_seconds: bool = False
) -> Nifti1Header:
    """Return a header for what another format says of the axes that are not space."""
    header = Nifti1Header()
    header["pixdim"][4] = step
    header.set_xyzt_units(t="sec" if in_seconds else None)
    header.set_intent("vector" if is_vector else "none")
    return header


def step_of_series(header: Nifti1Header | None) -> float:
    """Return the seconds between the volumes of a series, or 0 if they are unknown."""
    if header is None:
        return 0
    unit = _SECONDS.get(int(header["xyzt_units"]) & ~_SPACE_UNIT_BITS, 1.0)
    step = float(header["pixdim"][4]) * unit
    return step if 0 < step < _FARTHEST else 0


def is_placed(header: Nifti1Header) -> bool:
    """Whether a header has an sform or a qform."""
    return bool(header["sform_code"] or header["qform_code"])


def require_orientation(grid: Grid, path: Path | str) -> None:
    """Fail unless the file says where its voxels lie in the world."""
    assert grid.header is not None
    if not is_placed(grid.header):
        raise Failure(f"{path}: its place in the world is ambiguous: it has no qform or sform")


def disagreement(grid: Grid) -> float:
    """Return how many millimetres apart the two affines put a voxel, or 0 if by rounding alone."""
    corners = np.array([*product(*[(0, size - 1) for size in grid.shape], [1])]).T
    apart = np.linalg.norm((grid.affine - grid.qform) @ corners, axis=0).max()
    rounding = _QUATERNION_ERROR * np.linalg.norm(grid.spacing * grid.shape)
    return float(apart) if apart > rounding else 0


def place(header: Nifti1Header, grid: Grid) -> None:
    """Make a header say where `grid` lies, with the codes and the unit of the grid's own header."""
    source = grid.header or Nifti1Header()
    from_millimetres = np.linalg.inv(to_millimetres(source))
    if grid.header and not is_placed(source):
        # Each program has its own idea of where such a file lies, so any affine would move it.
        header["pixdim"][1:4] = from_millimetres[:3, :3] @ grid.spacing
    else:
        header.set_qform(from_millimetres @ grid.qform, int(source["qform_code"]))  # And pixdim.
        sform_code = int(source["sform_code"]) if grid.header else "aligned"
        header.set_sform(from_millimetres @ grid.affine, sform_code)
    time_unit = int(header["xyzt_units"]) & ~_SPACE_UNIT_BITS
    header["xyzt_units"] = time_unit | int(source["xyzt_units"]) & _SPACE_UNIT_BITS
    for name in ("dim_info", "slice_code", "slice_start", "slice_end", "slice_duration"):
        header[name] = 0  # The slices are no longer those that were acquired.
