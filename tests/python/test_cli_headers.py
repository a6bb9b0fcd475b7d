"""What the `voxlane` command makes of other programs' NIfTI headers, and what it writes in them."""

import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from nibabel.nifti1 import Nifti1Extension
from scans import (  # noqa: F401
    OBLIQUE,
    OTHER,
    SHAPE,
    assert_shows,
    in_a_new_folder,
    run,
    save,
    save_ramp,
    world_of,
)

from voxlane.cli import main

NIFTYREG = {"intent_code": 1007, "intent_name": "NREG_TRANS"}
FIELD_SHAPE = (15, 18, 19)
SHIFTS = np.random.default_rng(0).normal(0, 2, (*FIELD_SHAPE, 3))
POINTS = world_of(FIELD_SHAPE, OTHER) + SHIFTS


def save_field(vectors, **fields):
    return save("field.nii", vectors[:, :, :, None], OTHER, **fields)


def patch(name, **fields):
    """Changes a header behind the back of nibabel, which would mend it."""
    content, kind = Path(name).read_bytes(), type(nib.load(name).header)
    header = kind(content[: kind.sizeof_hdr])
    for field, value in fields.items():
        header[field] = value
    Path(name).write_bytes(header.binaryblock + content[kind.sizeof_hdr :])
    return name


@pytest.mark.parametrize(
    ("vectors", "fields", "options"),
    [
        (POINTS, {**NIFTYREG, "intent_p1": 0}, ""),
        (SHIFTS, {**NIFTYREG, "intent_p1": 1}, ""),
        (SHIFTS, {**NIFTYREG, "intent_p1": 1}, "--vectors ras"),
        (POINTS, {"intent_code": 1007, "intent_name": "Mapping"}, ""),
        (SHIFTS, {"intent_code": 1006}, ""),
        (SHIFTS, {"intent_code": 1006, "intent_name": "NREG_TRANS"}, ""),
        (SHIFTS, {"intent_code": 0, "intent_name": "Mapping"}, "--vectors ras"),
        ((SHIFTS - 3) / 2, {"intent_code": 1006, "scl_slope": 2, "scl_inter": 3}, ""),
    ],
)
def test_a_field_is_read_as_its_header_says(vectors, fields, options, capfd):
    field = save_field(vectors, **fields)
    assert_shows(run("warp", save_ramp(), "--displacement", field, *options.split()), POINTS)
    assert not capfd.readouterr().err


def test_positions_in_an_image_stay_in_its_plane():
    data, affine = (
        np.arange(20, dtype=np.float32).reshape(4, 5),
        from_matvec(2 * np.eye(3), [1, 2, 30]),
    )
    save("field.nii", world_of((4, 5, 1), affine)[::-1, :, :, None, :2], affine, **NIFTYREG)
    image = run("warp", save("in.nii", data, affine), "--displacement", "field.nii")
    assert np.array_equal(np.squeeze(image.dataobj), data[::-1])


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        (NIFTYREG, "--vectors ras", "NiftyReg's positions in RAS+; leave out --vectors"),
        (NIFTYREG, "--vectors lps", "or clear its intent if it was converted"),
        ({**NIFTYREG, "intent_p1": 1}, "--vectors lps", "NiftyReg's displacements in RAS+"),
        *[({**NIFTYREG, "intent_p1": p}, "", "reg_transform -def") for p in range(2, 7)],
        *[
            ({"intent_code": code}, options, "it holds FSL's")
            for code in (2006, 2007, 2008, 2009, 2016)
            for options in ("", "--vectors ras")
        ],
    ],
)
def test_a_field_that_would_be_misread_is_refused_by_name(fields, options, message, capfd):
    field = save_field(SHIFTS, **fields)
    assert main(["warp", save_ramp(), "out.nii", "--displacement", field, *options.split()]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert not Path("out.nii").exists()


def test_what_is_assumed_of_a_field_is_said(capfd):
    assert_shows(run("warp", save_ramp(), "--displacement", save_field(SHIFTS)), POINTS)
    (line,) = capfd.readouterr().err.splitlines()
    assert "field.nii: warning: it has no intent, so its vectors are taken as millimetres" in line
    run("warp", "scan.nii", "--displacement", "field.nii", "--vectors", "ras")
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "resize two.nii --spacing 2",
        "resize two.nii --like two.nii",
        "resize scan.nii --like two.nii",
        "warp scan.nii --displacement two.nii --vectors ras",
    ],
)
def test_affines_that_disagree_get_a_warning(command, capfd):
    save_ramp()
    image = nib.Nifti1Image(np.zeros((*SHAPE, 3), np.float32), OBLIQUE)
    for shift in (0, 10):
        image.header.set_qform(from_matvec(np.eye(3), [0, shift, 0]) @ OBLIQUE, "scanner")
        nib.save(image, "two.nii")
        run(*command.split())
    (line,) = capfd.readouterr().err.splitlines()
    assert "two.nii: warning: its qform is up to 10 mm from its sform, which is used" in line


def test_a_file_with_no_affine_gains_none():
    image = nib.Nifti1Image(np.zeros(SHAPE, np.uint8), None)
    image.header.set_zooms((1, 2, 3))
    nib.save(image, "in.nii")
    header = run("resize", "in.nii", "--scale", 0.5).header
    assert (header["sform_code"], header["qform_code"], header["pixdim"][0]) == (0, 0, 1)
    assert header.get_zooms() == (2, 4, 6)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("sform_code", [0, 1])
@pytest.mark.parametrize("qfac", [1, -1, -0.9999999])
def test_rounding_in_a_qform_is_forgiven(kind, sform_code, qfac, capfd):
    affine = np.diag([-1, -1, np.sign(qfac), 1])
    nib.save(kind(np.zeros(SHAPE, np.uint8), affine), "in.nii")
    pixdim = [qfac, *[1] * 7]
    patch(
        "in.nii",
        qform_code=1,
        sform_code=sform_code,
        quatern_b=0,
        quatern_c=0,
        quatern_d=1.0000003,
        pixdim=pixdim,
    )
    image = run("resize", "in.nii", "--scale", 1)
    np.testing.assert_allclose([image.affine, image.get_qform()], [affine] * 2, atol=1e-6)
    assert not capfd.readouterr().err


def test_a_quaternion_far_from_a_rotation_is_damage(capfd):
    assert (
        main(["resize", patch(save_ramp(), qform_code=1, quatern_d=2), "out.nii", "--scale", "1"])
        == 1
    )
    assert "its header is damaged" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("command", "codes"),
    [
        ("resize in.nii --scale 2", [6, 20]),
        ("resize in.nii --like moved.nii", [6, 20]),
        ("resize in.nii --like in.nii", [4, 6, 0, 20]),
        ("warp in.nii --affine shift.txt", [4, 6, 0, 20]),
    ],
)
def test_extensions_that_describe_the_grid_go_with_it(command, codes, capfd):
    image = nib.Nifti1Image(np.zeros(SHAPE, np.uint8), OBLIQUE)
    image.header.extensions += [
        Nifti1Extension("afni", b'<AFNI_attributes NIfTI_nums="20,24,16,1,1,2"/>'),
        Nifti1Extension("comment", b"a head"),
        Nifti1Extension("ignore", json.dumps({"dcmmeta_shape": SHAPE}).encode()),
        Nifti1Extension(20, np.float32(1000).tobytes()),  # A diffusion b-value.
    ]
    nib.save(image, "in.nii")
    save("moved.nii", np.zeros(SHAPE, np.uint8), OTHER)
    np.savetxt("shift.txt", from_matvec(np.eye(3), [1, 0, 0]))
    assert run(*command.split()).header.extensions.get_codes() == codes
    assert ("extension for AFNI, dcmstack" in capfd.readouterr().err) == (4 not in codes)
