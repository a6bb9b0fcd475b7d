"""The scans and the files of transforms that the tests of registrations share."""

import nibabel as nib
import nitransforms.io
import numpy as np
import pytest
import SimpleITK as sitk
from fsl.data.image import Image as FslImage
from fsl.transform import flirt, fnirt, nonlinear
from nibabel.affines import from_matvec
from scans import OBLIQUE, OTHER, SHAPE, TURN, run, save, save_ramp, world_of

REF_SHAPE = (15, 18, 19)
POINTS = world_of(REF_SHAPE, OTHER)
SHIFTS = np.random.default_rng(0).normal(0, 1, (*REF_SHAPE, 3))
HANDS = [np.eye(4), np.diag([-1.0, 1, 1, 1])]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("voxlane.images._sampling._BLOCK_POINTS", 1000)


def warp(options):
    save_ramp()
    save("ref.nii", np.zeros(REF_SHAPE, np.uint8), OTHER)
    return run("warp", "scan.nii", *options.split())


def linear(rng, kind, rank=3):
    transform = getattr(sitk, kind)(*[rank] * (kind in ("TranslationTransform", "AffineTransform")))
    count = transform.GetNumberOfParameters()
    transform.SetParameters(transform.GetParameters() + rng.normal(0, 0.1, count))
    if kind != "TranslationTransform":
        transform.SetCenter(rng.normal(0, 5, rank))
        transform.SetTranslation(rng.normal(0, 2, rank))
    return transform


def fsl_images(flip_input, flip_reference):
    """The same field of view either way, which FSL counts from one side or the other."""
    affines = []
    for affine, shape, flip in ((OBLIQUE, SHAPE, flip_input), (OTHER, REF_SHAPE, flip_reference)):
        affines.append(affine @ from_matvec(HANDS[flip][:3, :3], [flip * (shape[0] - 1), 0, 0]))
    save("scan.nii", (world_of(SHAPE, affines[0]) @ [1.0, -2, 3]).astype("f4"), affines[0])
    save("ref.nii", np.zeros(REF_SHAPE, np.uint8), affines[1])
    return FslImage("scan.nii"), FslImage("ref.nii"), world_of(REF_SHAPE, affines[1])


def save_flirt(name, pull, source, reference):
    np.savetxt(name, flirt.toFlirt(np.linalg.inv(pull), source, reference, "world", "world"))


def save_fnirt(positions, source, reference, kind="relative", intent=2006):
    field = nonlinear.DeformationField(
        positions,
        source,
        reference,
        srcSpace="world",
        refSpace="world",
        defType="absolute",
        header=reference.header,
    )
    field = fnirt.toFnirt(field)
    vectors = field.data if field.deformationType == kind else None
    vectors = nonlinear.convertDeformationType(field, kind) if vectors is None else vectors
    save("warp.nii.gz", vectors.astype("f4"), reference.voxToWorldMat, intent_code=intent)


def lta_text(kind, push):
    """As FreeSurfer writes it. The matrix leads from the scan to the reference."""
    if kind == 0:
        push = np.linalg.inv(OTHER) @ push @ OBLIQUE
    lines = ["# transform file a.lta", "", f"type      = {kind} # LINEAR", "nxforms   = 1"]
    lines += ["mean      = 0.0000 0.0000 0.0000", "sigma     = 1.0000", "1 4 4"]
    lines += [" ".join(f"{x:.15e}" for x in row) + " " for row in push - np.diag([0, 0, 0, 1e-7])]
    for role, shape, affine in (("src", SHAPE, OBLIQUE), ("dst", REF_SHAPE, OTHER)):
        header = nib.MGHImage(np.zeros(shape, np.uint8), affine).header
        values = [shape, header["delta"], *header["Mdc"], header["Pxyz_c"]]
        keys = ["volume", "voxelsize", "xras  ", "yras  ", "zras  ", "cras  "]
        lines += [f"{role} volume info", "valid = 1  # volume info valid", f"filename = {role}.mgz"]
        lines += [f"{k} = {' '.join(map(str, v))}" for k, v in zip(keys, values, strict=True)]
    return "\n".join([*lines, "subject bert", "fscale 0.100000", ""])


def save_afni(name):
    images = [nib.Nifti1Image(np.zeros((2, 2, 2)), affine) for affine in (OBLIQUE, OTHER)]
    nitransforms.io.afni.AFNILinearTransform.from_ras(TURN, *images).to_filename(name)
