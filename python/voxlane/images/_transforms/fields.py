"""Fields of vectors, and what each program means by them."""

import re
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Header

from voxlane._arrays import Array
from voxlane.images import _formats
from voxlane.images._chain import Field, Space, Transform, from_world
from voxlane.images._failure import Failure, errors_about, format_sizes
from voxlane.images._formats import npy, placement
from voxlane.images._memory import require_memory
from voxlane.images._volume import LPS, Grid, Volume

_NO_INTENT, _DISPLACEMENT_INTENT, _FNIRT_INTENT = 0, 1006, 2006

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
#: What SPM's segmentation writes in place of an intent.
_SPM_DESCRIPTION = re.compile("(?i)(inverse )?deformation( field)?")
#: This many vectors along each axis are enough to tell positions from displacements.
_PROBES = 24


def _text(header: Nifti1Header, key: str) -> str:
    return bytes(header[key].item()).partition(b"\0")[0].decode("latin-1")


def _declared_kind(header: Nifti1Header) -> tuple[str, str] | None:
    """Return the program that a header names, and what its vectors are, in RAS+."""
    intent, name = int(header["intent_code"]), _text(header, "intent_name")
    if intent in _FSL_INTENTS:
        advice = "give it with -t" if intent == _FNIRT_INTENT else "make a field with convertwarp"
        raise Failure(f"it holds {_FSL_INTENTS[intent]} (intent {intent}); {advice}")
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


def _holds_positions(vectors: Array, affine: Array) -> bool:
    """Whether the vectors keep a grid's lengths better as positions than as displacements."""
    strides = [-(-size // _PROBES) for size in vectors.shape[:3]]
    probes = vectors[:: strides[0], :: strides[1], :: strides[2]].astype(float)
    strain = np.zeros(2)
    for axis, stride in enumerate(strides):
        with np.errstate(all="ignore"):
            steps = np.diff(probes, axis=axis).reshape(-1, probes.shape[3]) / stride
            if len(steps := steps[np.isfinite(steps).all(axis=1)]):
                step, own = steps.mean(axis=0), affine[: probes.shape[3], axis]
                strain += np.abs(
                    np.log(np.linalg.norm([step, step + own], axis=1) / np.linalg.norm(own))
                )
    return bool(strain[0] < strain[1])


def _is_spms(field: Volume, name: str) -> bool:
    if not field.header or field.header["intent_code"] != _NO_INTENT or field.series != (1, 3):
        return False
    return _SPM_DESCRIPTION.fullmatch(_text(field.header, "descrip").strip()) is not None or (
        Path(name).name.startswith(("y_", "iy_"))
        and _holds_positions(field.data[:, :, :, 0], field.grid.affine)
    )


def is_declared_ras(volume: Volume, name: str) -> bool:
    """Whether a header says that its volume holds vectors in RAS+."""
    if not volume.header or volume.series != (1, 3):
        return False
    return (
        volume.header["intent_code"] == _DISPLACEMENT_INTENT
        or _text(volume.header, "intent_name") in ("NREG_TRANS", "Mapping")
        or _is_spms(volume, name)
    )


def field_of(volume: Volume, convention: str) -> Field:
    """Return the field of a volume whose vectors follow a convention."""
    grid, count = volume.grid, volume.series[-1]
    vectors = volume.computed().data.reshape(*grid.shape, count)
    if vectors.dtype.kind not in "iuf":
        raise Failure(f"its type is {vectors.dtype}, expected real numbers")
    if vectors.dtype in (np.uint32, np.uint64) or vectors.itemsize > 8:  # No grid has these.
        require_memory("the field as float64", 8 * vectors.size)
        vectors = vectors.astype(np.float64)

    space: Space = "fsl" if "fsl" in convention else "afni" if convention == "afni" else "world"
    if convention == "itk" and count == 2:
        space = "plane"
    is_absolute = convention in ("positions", "fsl-abs")
    if convention == "fsl":
        is_absolute = _holds_positions(
            vectors, from_world(space, grid) @ grid.affine / volume.slope
        )
    unit = placement.to_millimetres(volume.header)
    bases = {
        "lps": LPS,
        "itk": LPS,
        "afni": LPS,
        "voxels": grid.affine,
        "positions": unit,
        "displacements": unit,
    }
    basis = bases.get(convention, np.eye(4))[:3, :count]
    origins = np.eye(4)
    origins[:count] *= not is_absolute
    origins[:3, 3] += basis.sum(axis=1) * volume.intercept
    # FNIRT's displacements include its matrix, so there too a zero would lead to a wrong place.
    outside = np.nan if is_absolute or space == "fsl" else -volume.intercept / volume.slope
    return Field(vectors, basis * volume.slope, origins, grid, outside, space)


def _transform(field: Volume, convention: str, name: str) -> Transform:
    return Transform(name, (field_of(field, convention),), (field.grid, None))


def _require_vectors(field: Volume, name: str) -> None:
    flat = (field.series, field.grid.shape[2]) == ((1, 2), 1)
    if field.series not in ((3,), (1, 3)) and not flat:
        raise Failure(f"its shape is {format_sizes(field.data.shape)}, expected i x j x k x 3")
    placement.require_orientation(field.grid, name)


def transform_of(field: Volume, name: str, format: str | None) -> Transform:
    """Return a field's transform. `format` counts only if its header does not say whose it is."""
    header = field.header or Nifti1Header()
    intent = int(header["intent_code"])
    declared = None if intent == _FNIRT_INTENT else _declared_kind(header)
    _require_vectors(field, name)
    if declared:
        convention = declared[1]
    elif intent == _FNIRT_INTENT:
        convention = format if format and format.startswith("fsl") else "fsl"
    elif intent != _NO_INTENT:  # As ITK reads them.
        convention = "ras" if intent == _DISPLACEMENT_INTENT else "itk"
    elif _is_spms(field, name):
        convention = "positions"
    elif len(field.series) == 2 and format not in ("afni", "ras", "spm", "voxels"):
        convention = "itk"  # FSL writes no such shape, so its name is meant for another file.
    elif format:
        convention = "positions" if format == "spm" else format
    else:
        raise Failure(
            "its header does not say whose field it is; "
            "give --format fsl, itk, afni, ras, spm (positions) or voxels (VoxelMorph)"
        )
    return _transform(field, convention, name)


def read_transform(path: Path, format: str | None) -> Transform:
    """Return the transform of a file of vectors."""
    if _formats.is_npy(path):
        raise Failure("a .npy file has no place in the world; give it with --displacement")
    return transform_of(_formats.read(path), str(path), format)


def read_npy_displacement(path: Path, given: str | None, grid: Grid) -> Transform:
    """Return the transform of --displacement and --vectors, for a .npy file on the input's grid."""
    vectors, space = npy.read_values(path), grid.shape[: grid.rank]
    with errors_about(path):
        if vectors.shape not in ((*space, grid.rank), (*grid.shape, 1, grid.rank)):
            raise Failure(
                f"its shape is {format_sizes(vectors.shape)},"
                f" expected {format_sizes((*space, grid.rank))}"
            )
        field = Volume(vectors.reshape(*grid.shape, grid.rank), grid)
        return _transform(field, given or "voxels", str(path))


def read_displacement(path: Path, given: str | None) -> tuple[Transform, bool]:
    """Return the transform of --displacement and --vectors, and whether RAS+ was only assumed."""
    name = str(path)
    with errors_about(path):
        field = _formats.read(path)
        header = field.header or Nifti1Header()
        declared = _declared_kind(header)  # A program's name says more than a wrong shape.
        _require_vectors(field, name)
        intent = int(header["intent_code"])
        if not given and _is_spms(field, name):
            declared = "SPM", "positions"
        if declared and given and (given, declared[1]) != ("ras", "displacements"):
            raise Failure(
                f"it holds {declared[0]}'s {declared[1]} in RAS+; leave out --vectors {given}, "
                "or clear its intent if it was converted"
            )
        # Tools disagree on the other intents. ITK, for one, writes LPS+ under "vector".
        if not (declared or given or intent in (_NO_INTENT, _DISPLACEMENT_INTENT)):
            raise Failure(
                f"its vectors are ambiguous (intent {intent}); "
                "give --vectors lps if ITK or ANTs wrote it, or else ras or voxels"
            )
        convention = declared[1] if declared else given or "ras"
        return _transform(field, convention, name), not (declared or given or intent)
