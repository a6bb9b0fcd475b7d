"""Reads the fields of `voxlane warp`, and knows what each program means by its vectors."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header

from voxlane._arrays import Array
from voxlane.cli import _files, _nifti, _npy, _placement
from voxlane.cli._failure import Failure, errors_about, format_sizes
from voxlane.cli._memory import require_memory
from voxlane.cli._volume import Grid, Volume

_NO_INTENT, _DISPLACEMENT_INTENT = 0, 1006

# FSL counts along the axes of both images, mirrored by their handedness, and its header does not
# say whether a field holds positions or displacements.
_FSL_INTENTS = {
    2006: "FSL's FNIRT field",
    2007: "FSL's cubic spline coefficients",
    2008: "FSL's DCT coefficients",
    2009: "FSL's quadratic spline coefficients",
    2016: "FSL's TOPUP cubic spline coefficients",
    2017: "FSL's TOPUP quadratic spline coefficients",
    2018: "FSL's TOPUP field",
}
# By intent_p1. The others are control points of splines, or velocities.
_NIFTYREG_KINDS = {0: "positions", 1: "displacements"}


@dataclass(frozen=True)
class Field:
    """Leads from a voxel of `grid` to `origins` times its indices plus `basis` times its vector."""

    #: As they are stored, in the shape (*grid.shape, components).
    vectors: Array
    #: 3 x components.
    basis: Array
    #: 4 x 4.
    origins: Array
    grid: Grid


def _intent_name(header: Nifti1Header) -> str:
    return bytes(header["intent_name"].item()).partition(b"\0")[0].decode("latin-1")


def _declared_kind(header: Nifti1Header) -> tuple[str, str] | None:
    """Return the program that a header names, and what its vectors are, in RAS+."""
    intent, name = int(header["intent_code"]), _intent_name(header)
    if intent in _FSL_INTENTS:
        raise Failure(f"it holds {_FSL_INTENTS[intent]} (intent {intent}); apply it with FSL")
    if intent in (_NO_INTENT, _DISPLACEMENT_INTENT):
        return None  # Neither program writes these, so a name is left over from a conversion.
    if name == "NREG_TRANS" and (kind := _NIFTYREG_KINDS.get(header["intent_p1"].item())):
        return "NiftyReg", kind
    if name.startswith("NREG_"):
        raise Failure(
            f"it holds NiftyReg's control points or velocities ({name}); "
            "make a field of it with reg_transform -def"
        )
    return ("SPM", "positions") if name == "Mapping" else None


def is_undeclared(header: Nifti1Header) -> bool:
    """Whether a field's header says nothing of its vectors."""
    return int(header["intent_code"]) == _NO_INTENT


def _convention_of(header: Nifti1Header, given: str | None) -> str:
    if declared := _declared_kind(header):
        program, kind = declared
        if given and (given, kind) != ("ras", "displacements"):
            raise Failure(
                f"it holds {program}'s {kind} in RAS+; leave out --vectors {given}, "
                "or clear its intent if it was converted"
            )
        return kind
    # Tools disagree on the other intents. ITK, for one, writes LPS+ under "vector".
    if not given and int(header["intent_code"]) not in (_NO_INTENT, _DISPLACEMENT_INTENT):
        raise Failure(
            f"its vectors are ambiguous (intent {header['intent_code']}); "
            "give --vectors lps if ITK or ANTs wrote it, or else ras or voxels"
        )
    return given or "ras"


def _read_npy_field(path: Path, grid: Grid) -> Volume:
    vectors = _npy.read_values(path)
    space = grid.shape[: grid.rank]
    if vectors.shape not in ((*space, grid.rank), (*grid.shape, 1, grid.rank)):
        raise Failure(
            f"{path}: its shape is {format_sizes(vectors.shape)},"
            f" expected {format_sizes((*space, grid.rank))}"
        )
    return Volume(vectors.reshape(*grid.shape, grid.rank), grid)


def _read_nifti_field(path: Path, given: str | None) -> tuple[Volume, str]:
    field = _nifti.read(path)
    assert field.header is not None
    with errors_about(path):
        _declared_kind(field.header)  # A program's name says more than a wrong shape.
        flat = (field.series, field.grid.shape[2]) == ((1, 2), 1)
        if field.series not in ((3,), (1, 3)) and not flat:
            raise Failure(f"its shape is {format_sizes(field.data.shape)}, expected i x j x k x 3")
        convention = _convention_of(field.header, given)
    _placement.require_orientation(field.grid, path)
    return field, convention


def read_field(path: Path, convention: str | None, moving: Grid) -> Field:
    """Return a file's field. `convention` is the value of --vectors."""
    if _files.is_npy(path):
        field, convention = _read_npy_field(path, moving), convention or "voxels"
    else:
        field, convention = _read_nifti_field(path, convention)
    grid, count = field.grid, field.series[-1]
    vectors = field.data.reshape(*grid.shape, count)
    if vectors.dtype.kind not in "iuf":
        raise Failure(f"{path}: its type is {vectors.dtype}, expected real numbers")
    if vectors.dtype in (np.uint32, np.uint64) or vectors.itemsize > 8:  # No grid has these.
        require_memory("the field as float64", 8 * vectors.size)
        vectors = vectors.astype(np.float64)

    unit = _placement.to_millimetres(field.header)[:3, :3]
    basis = {
        "ras": np.eye(3),
        "lps": np.diag([-1.0, -1, 1]),
        "voxels": grid.affine[:3, :3],
        "positions": unit,
        "displacements": unit,
    }[convention][:, :count]
    origins = grid.affine.copy()
    if convention == "positions":
        origins[:count] = 0
    origins[:3, 3] += basis.sum(axis=1) * field.intercept
    return Field(vectors, basis * field.slope, origins, grid)
