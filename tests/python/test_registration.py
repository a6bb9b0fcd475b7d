"""Chains of transforms, against SimpleITK, FSL's fslpy and nitransforms."""

import shlex
import sys
import tracemalloc
from pathlib import Path

import h5py
import nibabel as nib
import nitransforms.io
import numpy as np
import pytest
import scipy.io
import SimpleITK as sitk
from fsl.data.image import Image as FslImage
from fsl.transform import flirt, fnirt, nonlinear
from matplotlib.image import imread
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from scans import (  # noqa: F401
    OBLIQUE,
    OTHER,
    SHAPE,
    TURN,
    assert_fails,
    assert_shows,
    in_a_new_folder,
    run,
    save,
    save_ramp,
    world_of,
)

import voxlane
import voxlane.images as vi
from voxlane.cli import main

REF_SHAPE = (15, 18, 19)
POINTS = world_of(REF_SHAPE, OTHER)
SHIFTS = np.random.default_rng(0).normal(0, 1, (*REF_SHAPE, 3))
SHORT_RIGID = (
    "Transform: Euler3DTransform_double_3_3\nParameters: 0 0 0 1 2\nFixedParameters: 0 0 0"
)
PLANAR = "Transform: TranslationTransform_double_2_2\nParameters: 1 2\nFixedParameters:"
INTERPOLATORS = {
    "linear": sitk.sitkLinear,
    "nearest": sitk.sitkNearestNeighbor,
    "spline3": sitk.sitkBSpline,
    "label": sitk.sitkLabelLinear,
}


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr("voxlane.images._sampling._BLOCK_POINTS", 1000)


def warp(options):
    save_ramp()
    save("ref.nii", np.zeros(REF_SHAPE, np.uint8), OTHER)
    return run("warp", "scan.nii", *options.split())


def placed(rng, pixels, is_vector=False):
    """An oblique image of about 30 mm around the origin, of either handedness."""
    image = sitk.GetImageFromArray(pixels, isVector=is_vector)
    size = np.array(image.GetSize())
    rank = len(size)
    turn = euler2mat(*rng.uniform(-3, 3, 3 if rank == 3 else 1))[:rank, :rank]
    direction, spacing = turn * rng.choice([-1, 1], rank), rng.uniform(25, 35, rank) / size
    image.SetDirection(direction.ravel())
    image.SetSpacing(spacing)
    image.SetOrigin(rng.normal(0, 2, rank) - direction @ (spacing * size / 2))
    return image


def linear(rng, kind, rank=3):
    transform = getattr(sitk, kind)(*[rank] * (kind in ("TranslationTransform", "AffineTransform")))
    count = transform.GetNumberOfParameters()
    transform.SetParameters(transform.GetParameters() + rng.normal(0, 0.1, count))
    if kind != "TranslationTransform":
        transform.SetCenter(rng.normal(0, 5, rank))
        transform.SetTranslation(rng.normal(0, 2, rank))
    return transform


def written(image, name):
    sitk.WriteImage(image, name)
    return sitk.ReadImage(name)


def as_transform(field):
    return sitk.DisplacementFieldTransform(sitk.Cast(field, sitk.sitkVectorFloat64))


def assert_resampled(ours, image, reference, transform, mode):
    theirs = sitk.Resample(image, reference, transform, INTERPOLATORS[mode], 7)
    for part in ("GetOrigin", "GetSpacing", "GetDirection"):
        np.testing.assert_allclose(getattr(ours, part)(), getattr(theirs, part)(), atol=1e-5)
    ours, theirs = sitk.GetArrayFromImage(ours), sitk.GetArrayFromImage(theirs)
    assert 0.02 < (theirs == 7).mean() < 0.9  # So the edge of the field of view is compared too.
    # ITK squares up a NIfTI file's float32 axes, which may move a point over a tie or an edge.
    assert (np.abs(ours - theirs.astype(float)) > 1e-4).sum() <= 1


@pytest.mark.parametrize("mode", INTERPOLATORS)
@pytest.mark.parametrize("seed", range(12))
def test_chains_agree_with_simpleitk(seed, mode):
    rng = np.random.default_rng(seed)
    rank, suffix = 2 if seed > 8 else 3, [".nii.gz", ".nrrd", ".mha"][seed % 3]
    pixels = rng.random(rng.integers(9, 16, rank), np.float32)
    pixels = (5 * pixels).astype(np.int16) if mode == "label" else pixels
    image = written(placed(rng, pixels), f"in{suffix}")
    shape = rng.integers(14, 20, rank)
    reference = written(placed(rng, np.zeros(shape, np.uint8)), f"ref{suffix}")
    kinds = ["AffineTransform", "TranslationTransform"]
    kinds += [f"Euler{rank}DTransform", f"Similarity{rank}DTransform"]
    chain, options = [], []
    # A field on the reference's grid, a finer one along it, one of its own; a matrix; an inverse.
    for index, step in enumerate(["RM", "IO", "MIM", "FM", "RO", "OMO", "MOIO"][seed % 7]):
        if step in "MI":
            transform = linear(rng, kinds[(seed + index) % 4], rank)
            name = f"{index}{['.mat', '.tfm', '.h5', '.txt'][rng.integers(4)]}"
            sitk.WriteTransform(transform, name)
            chain.append(transform.GetInverse() if step == "I" else transform)
        else:
            vectors = rng.normal(0, 1, (*(shape if step == "R" else shape - 4), rank))
            field = placed(rng, vectors.astype(["f4", "f8"][seed % 2]), is_vector=True)
            if step != "O":
                field.SetOrigin(reference.GetOrigin())
                field.SetDirection(reference.GetDirection())
                field.SetSpacing(np.multiply(reference.GetSpacing(), 1 if step == "R" else 0.93))
            chain.append(as_transform(written(field, name := f"{index}{suffix}")))
        options += ["--inverse" if step == "I" else "-t", name]
    composite = sitk.CompositeTransform(chain[::-1])
    sitk.WriteTransform(composite, "all.h5")

    common = ["warp", f"in{suffix}", "out.mha", "--like", f"ref{suffix}", "--mode", mode]
    for transforms in (options, ["-t", "all.h5"]):
        assert main([*common, *transforms, "--fill", "7", "--force"]) == 0
        assert_resampled(sitk.ReadImage("out.mha"), image, reference, composite, mode)
    ours = vi.warp(image, [composite], like=reference, mode=mode, fill=7)
    assert_resampled(ours, image, reference, composite, mode)


@pytest.mark.parametrize("order", [1, -1])
def test_itk_knows_no_height_of_a_2d_image(order):
    rng = np.random.default_rng(0)
    for name, height in (("in.nii", 5), ("ref.nii", -9)):
        save(name, rng.random((20, 22), "f4"), from_matvec(np.eye(3), [-9, -9, height]))
    image, reference = sitk.ReadImage("in.nii"), sitk.ReadImage("ref.nii")
    field = written(placed(rng, rng.normal(0, 1, (9, 9, 2)), is_vector=True), "field.nii")
    sitk.WriteTransform(matrix := linear(rng, "AffineTransform", 2), "a.mat")
    first, second = ["field.nii", "a.mat"][::order]
    run("warp", "in.nii", "--like", "ref.nii", "-t", first, "-t", second, "--fill", 7)
    chain = sitk.CompositeTransform([matrix, as_transform(field)][::order])
    assert_resampled(sitk.ReadImage("out.nii"), image, reference, chain, "linear")


@pytest.mark.parametrize("mode", ["linear", "label", "spline2", "spline3", "spline5"])
@pytest.mark.parametrize("padding", [None, "constant", "border", "reflection", "wrap"])
def test_blocks_change_nothing_and_a_series_is_each_volume(mode, padding, monkeypatch):
    series = np.random.default_rng(0).integers(4, size=(*SHAPE, 3)).astype(np.float32)
    field = nib.Nifti1Image(SHIFTS[:, :, :, None], TURN @ OTHER)
    options = {"mode": mode, "padding": padding, "fill": 2 if padding == "constant" else None}
    options["like"] = nib.Nifti1Image(np.zeros(REF_SHAPE), OTHER)
    result = vi.warp(nib.Nifti1Image(series, OBLIQUE), [field], **options)
    monkeypatch.setattr("voxlane.images._sampling._BLOCK_POINTS", 1 << 20)
    for index in range(3):
        one = vi.warp(nib.Nifti1Image(series[..., index], OBLIQUE), [field], **options)
        np.testing.assert_allclose(result.dataobj[..., index], one.dataobj, rtol=0, atol=1e-5)


def test_no_composed_field_is_held(monkeypatch):
    monkeypatch.setattr("voxlane.images._sampling._BLOCK_POINTS", 1 << 14)
    image = nib.Nifti1Image(np.ones((128,) * 3, np.uint8), np.eye(4))
    field = nib.Nifti1Image(np.ones((9, 9, 9, 1, 3), np.float32), TURN @ np.diag([16, 16, 16, 1]))
    tracemalloc.start()
    vi.warp(image, [field, field], like=image, mode="spline3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 128**3 * (1 + 4) + (2 << 20)  # The output, the coefficients and some blocks.


HANDS = [np.eye(4), np.diag([-1.0, 1, 1, 1])]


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


@pytest.mark.parametrize("flip_input", [0, 1])
@pytest.mark.parametrize("flip_reference", [0, 1])
def test_fsl(flip_input, flip_reference):
    source, reference, points = fsl_images(flip_input, flip_reference)

    def shown(options):
        return run("warp", "scan.nii", *options.split())

    save_flirt("a.mat", TURN, source, reference)
    assert_shows(shown("--like ref.nii -t a.mat --format fsl"), apply_affine(TURN, points))
    save_flirt("back.mat", np.linalg.inv(TURN), reference, source)
    assert_shows(
        shown("--like ref.nii --inverse back.mat --format fsl"), apply_affine(TURN, points)
    )

    for kind, name in (("relative", "fsl-rel"), ("absolute", "fsl-abs")):
        for intent, options in ((2006, ""), (0, "--format fsl"), (0, f"--format {name}")):
            save_fnirt(points + SHIFTS, source, reference, kind, intent)
            assert_shows(shown(f"-t warp.nii.gz {options}"), points + SHIFTS)

    # applywarp --premat, where the image between the two is not given.
    between = FslImage(save("t1.nii", np.zeros((7, 8, 9), "u1"), TURN @ np.diag([3, 2, 4, 1])))
    save_fnirt(points + SHIFTS, between, reference)
    save_flirt("pre.mat", TURN, source, between)
    expected = apply_affine(TURN, points + SHIFTS)
    assert_shows(shown("-t warp.nii.gz -t pre.mat --format fsl"), expected)

    save("ants.nii", SHIFTS[:, :, :, None] * [-1, -1, 1], reference.voxToWorldMat, intent_code=1007)
    assert_shows(shown("-t ants.nii --via t1.nii -t pre.mat --format fsl"), expected)
    chain = ["ants.nii", vi.read_transform("pre.mat", format="fsl", reference="t1.nii")]
    assert_shows(vi.warp(nib.load("scan.nii"), chain), expected)


def test_a_shift_in_flirts_first_axis_is_to_the_left():
    line = save("line.nii", np.arange(8, dtype="f4").reshape(8, 1, 1), np.eye(4))
    np.savetxt("a.mat", from_matvec(np.eye(3), [5, 0, 0]))
    moved = run("warp", line, "--like", line, "-t", "a.mat", "--format", "fsl")
    assert moved.get_fdata().ravel().tolist() == [5, 6, 7, 0, 0, 0, 0, 0]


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


@pytest.mark.parametrize("kind", [0, 1])
@pytest.mark.parametrize("name", ["src.mgz", "my scans/a = 1 (tête).mgz", ""])
def test_an_lta_brings_its_own_grids(kind, name, capfd):
    Path("a.lta").write_text(lta_text(kind, np.linalg.inv(TURN)).replace("src.mgz", name))
    image = warp("-t a.lta")
    np.testing.assert_allclose(image.affine, OTHER, atol=1e-5)
    assert_shows(image, apply_affine(TURN, POINTS))
    assert not capfd.readouterr().err
    np.testing.assert_allclose(warp("--inverse a.lta").affine, OBLIQUE, atol=1e-5)
    assert "are -t and --inverse mixed up?" in capfd.readouterr().err


def save_afni(name):
    images = [nib.Nifti1Image(np.zeros((2, 2, 2)), affine) for affine in (OBLIQUE, OTHER)]
    nitransforms.io.afni.AFNILinearTransform.from_ras(TURN, *images).to_filename(name)


def test_afni_takes_oblique_images_for_straight_ones():
    save_afni("a.aff12.1D")
    image = warp("--like ref.nii -t a.aff12.1D")
    np.savetxt("ras.txt", TURN)
    expected = warp("--like ref.nii -t ras.txt --format ras")
    assert_shows(expected, apply_affine(TURN, POINTS))
    assert np.percentile(np.abs(image.get_fdata() - expected.get_fdata()), 99) < 1e-3  # 6 digits.

    line = save("line.nii", np.arange(4, dtype="f4").reshape(4, 1, 1), np.eye(4))
    Path("left.1D").write_text("1 0 0 1\n0 1 0 0\n0 0 1 0\n")  # From the base, x grows to the left.
    moved = run("warp", line, "--like", line, "-t", "left.1D", "--fill", -1)
    assert moved.get_fdata().ravel().tolist() == [-1, 0, 1, 2]


@pytest.mark.parametrize(
    ("name", "vectors", "fields", "options"),
    [
        ("y_t1.nii", POINTS + SHIFTS, {"descrip": "Deformation"}, ""),
        ("renamed.nii", POINTS + SHIFTS, {"descrip": "Inverse Deformation"}, ""),
        ("iy_t1.nii", POINTS + SHIFTS, {}, ""),
        ("a.nii", POINTS + SHIFTS, {"intent_code": 1007, "intent_name": "NREG_TRANS"}, ""),
        ("a.nii", SHIFTS, {"intent_code": 1006}, "--format fsl"),
        ("y_shift.nii", SHIFTS * [-1, -1, 1], {}, "only -t"),
        ("a.nii", POINTS + SHIFTS, {}, "--format spm"),
        ("a.nii", SHIFTS @ np.linalg.inv(OTHER[:3, :3]).T, {}, "--format voxels"),
    ],
)
def test_a_field_is_read_as_its_program_means_it(name, vectors, fields, options, capfd):
    save(name, vectors[:, :, :, None], OTHER, **fields)
    assert_shows(warp(f"-t {name} {options.removeprefix('only -t')}"), POINTS + SHIFTS)
    if not options:
        assert_shows(warp(f"--displacement {name}"), POINTS + SHIFTS)
    assert not capfd.readouterr().err


def test_beyond_a_field_of_positions_is_the_fill():
    save("y_t1.nii", (POINTS + SHIFTS)[:8, :, :, None], OTHER, descrip="Deformation")
    image = warp("--like ref.nii -t y_t1.nii --fill -999")
    assert (image.get_fdata()[8:] == -999).all()
    assert_shows(image.slicer[:8], (POINTS + SHIFTS)[:8])


def test_the_released_options_take_a_reference():
    np.savetxt("a.txt", TURN)
    assert_shows(warp("--like ref.nii --affine a.txt"), apply_affine(TURN, POINTS))
    assert_shows(warp("--like ref.nii"), POINTS)
    save(
        "field.nii",
        np.broadcast_to([1.0, 2, 3], (9, 9, 9, 3)),
        from_matvec(20 * np.eye(3), [-80] * 3),
    )
    assert_shows(warp("--like ref.nii --displacement field.nii --vectors ras"), POINTS + np.r_[1:4])


@pytest.fixture
def transforms():
    warp("--like ref.nii")
    Path("out.nii").unlink()
    affine = linear(np.random.default_rng(0), "AffineTransform")
    for name in ("a.tfm", "a.mat", "a.h5"):
        sitk.WriteTransform(affine, name)
    sitk.WriteTransform(sitk.BSplineTransform(3), "spline.tfm")
    Path("a.lta").write_text(lta_text(1, TURN))
    save_afni("a.1D")
    np.savetxt("bare.mat", TURN)


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize("name", ["a.tfm", "a.lta", "a.1D", "bare.mat"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_from_windows(name, encoding):
    expected = warp(f"--like ref.nii -t {name} --format ras").get_fdata()
    Path(f"new {name}").write_text(Path(name).read_text(), encoding, newline="\r\n")
    result = run("warp", "scan.nii", "--like", "ref.nii", "-t", f"new {name}", "--format", "ras")
    assert np.array_equal(result.get_fdata(), expected)


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize("name", ["a.tfm", "a.mat", "a.h5", "a.lta", "bare.mat"])
def test_a_transform_that_is_cut_short_is_refused(name, capfd):
    content = Path(name).read_bytes()
    # What only shortens the last number of a text cannot be known.
    end = {"a.tfm": content.rfind(b" "), "a.lta": content.rfind(b"cras"), "bare.mat": 240}
    for length in np.linspace(0, end.get(name, len(content) - 1), 25, dtype=int):
        Path(f"cut-{name}").write_bytes(content[:length])
        command = f"warp scan.nii out.nii --like ref.nii -t cut-{name} --format ras"
        assert len(assert_fails(command, f"voxlane: cut-{name}: ", capfd)) < 160


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("a.tfm", lambda text: text.split("FixedP")[0], "a line of FixedParameters is missing"),
        ("a.tfm", lambda text: text.replace("Affine", "Odd"), "kind, OddTransform_double_3_3"),
        ("a.tfm", lambda text: text.replace(".", ","), "is not a finite number"),
        ("a.tfm", lambda text: text.replace("\nFixed", " 1\nFixed"), "13 parameters, expected 12"),
        ("a.tfm", lambda text: text.replace("Affine", "Euler3D"), "12 parameters, expected 6"),
        ("a.tfm", lambda _: SHORT_RIGID, "5 parameters, expected 6"),
        ("a.tfm", lambda _: PLANAR, "it is for 2D images, but meets a volume"),
        ("a.tfm", lambda text: text + text, "several transforms"),
        ("a.lta", lambda text: text.replace("= 1 # L", "= 21 # L"), "LTA of type 21"),
        ("a.1D", lambda text: text * 3, "3 matrices, one for each volume"),
        ("a.1D", lambda text: "# 3dAllineate parameters:\n" + text, "AFNI's parameters"),
        ("a.1D", lambda _: "0 0 0 1 2 3\n" * 9, "AFNI's parameters"),
        ("bare.mat", lambda text: text, "does not say whose it is; give --format fsl"),
        ("bare.mat", lambda _: "MATLAB 5.0 MAT-file", "SPM's y_*.nii"),
        ("bare.mat", lambda _: "MNI Transform File\n", "lta_convert"),
        ("bare.mat", lambda _: "\x7fELF\0\0\1", "no transform of a known kind"),
        ("spline.tfm", lambda text: text, "ITK's BSplineTransform"),
    ],
)
def test_a_bad_transform_is_named(name, edit, message, capfd):
    Path(name).write_text(edit(Path(name).read_text()))
    line = assert_fails(f"warp scan.nii out.nii --like ref.nii -t {name}", message, capfd)
    assert line.startswith(f"voxlane: {name}: ")


def write_rigid(name, parameters, fixed):
    """Write an identity with these counts. A .h5 file has it second in a composite."""
    kind = "Euler3DTransform_double_3_3"
    if name.endswith(".mat"):
        variables = {kind: np.zeros((parameters, 1)), "fixed": np.zeros((fixed, 1))}
        scipy.io.savemat(name, variables, format="4")
        return
    both = [sitk.AffineTransform(3), sitk.Euler3DTransform()]
    sitk.WriteTransform(sitk.CompositeTransform(both), name)
    with h5py.File(name, "r+") as file:
        for part, count in ("Parameters", parameters), ("FixedParameters", fixed):
            del file[f"TransformGroup/2/Transform{part}"]
            file[f"TransformGroup/2/Transform{part}"] = np.zeros(count)


@pytest.mark.parametrize("name", ["a.mat", "a.h5"])
def test_the_parameters_of_a_binary_transform_are_counted(name):
    for counts, message in [
        ((5, 4), "5 parameters, expected 6 for Euler3D"),
        ((12, 3), "12 parameters, expected 6 for Euler3D"),
        ((6, 5), "5 fixed parameters, expected 4"),
        ((6, 2), "fixed parameters"),
    ]:
        write_rigid(name, *counts)
        with pytest.raises(voxlane.Error, match=f"{name}: .*{message}"):
            vi.read_transform(name)
    write_rigid(name, 6, 3)  # As ITK wrote it before the order of the angles became a parameter.
    assert_shows(warp(f"--like ref.nii -t {name}"), POINTS)


def test_they_are_counted_in_a_file_that_is_open():
    write_rigid("a.h5", 12, 3)
    with h5py.File("a.h5"), pytest.raises(voxlane.Error, match="12 parameters, expected 6"):
        vi.read_transform("a.h5")


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--like ref.nii --inverse field.nii", "field.nii: it holds a displacement field, which"),
        ("--like ref.nii -t plain.nii", "plain.nii: its header does not say whose field it is"),
        ("--like ref.nii -t splines.nii", "FSL's cubic spline coefficients"),
        ("--like ref.nii -t ref.nii", "ref.nii: its shape is 15 x 18 x 19, expected"),
        ("--like ref.nii -t gone.mat", "gone.mat: No such file"),
        ("-t a.mat", "a.mat: it names no grid for the output; give --like"),
        ("-t field.nii -t bare.mat --format fsl", "bare.mat: FSL counts in the voxels of an image"),
        ("--affine a.mat", "a.mat: it is not a plain matrix; give a registration's files with -t"),
        ("--affine bare.mat -t a.mat", "stand alone"),
        ("--affine bare.mat --format fsl", "--format goes with -t"),
        ("-t field.nii --vectors lps", "--vectors goes with --displacement"),
        ("", "is required"),
        ("--like ref.nii -t [a.mat,1]", "give --inverse FILE"),
        ("--like ref.nii -t [a.mat,0]", "give -t FILE"),
    ],
)
def test_a_bad_chain(options, message, capfd):
    save("field.nii", SHIFTS[:, :, :, None], OTHER, intent_code=1007)
    save("plain.nii", SHIFTS, OTHER)
    save("splines.nii", SHIFTS, OTHER, intent_code=2007)
    assert_fails(f"warp scan.nii out.nii {options}", message, capfd)


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize(
    ("module", "command"),
    [
        ("SimpleITK", "warp scan.nii out.nii --like ref.nii -t a.mat"),
        ("h5py", "warp scan.nii out.nii --like ref.nii -t a.h5"),
        ("SimpleITK", "resize scan.nii out.nrrd --size 2"),
        ("nitransforms.io.lta", "warp scan.nii out.nii -t a.lta"),
        ("nitransforms.io.afni", "warp scan.nii out.nii --like ref.nii -t a.1D"),
        ("zarr", "resize a.zarr out.nii --size 2"),
    ],
)
def test_a_missing_library_gives_the_line_to_install(module, command, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, module, None)
    extra = "zarr" if module == "zarr" else "formats"
    assert_fails(command, f"is missing; run: pip install 'voxlane[{extra}]'", capfd)


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image, nib.Nifti1Pair, nib.MGHImage])
def test_the_function_returns_the_kind_that_it_got(kind):
    data = np.asarray(nib.load(save_ramp()).dataobj)
    image, reference = kind(data, OBLIQUE), nib.Nifti1Image(np.zeros(REF_SHAPE), OTHER)
    result = vi.warp(image, [vi.read_transform(TURN, format="ras")], like=reference)
    assert (type(result), result.get_data_dtype().char) == (kind, "f")
    np.testing.assert_allclose(result.affine, OTHER, atol=1e-5)
    assert_shows(result, apply_affine(TURN, POINTS))
    assert np.array_equal(image.affine, OBLIQUE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": np.zeros(3)}, "image: it is a ndarray, expected a volume of nibabel"),
        ({"transforms": "a.mat"}, "transforms is a str, expected a list"),
        ({"transforms": [np.eye(4)]}, "does not say whose it is"),
        ({"like": None}, "like is missing"),
        ({"like": "gone.nii"}, "gone.nii: No such file"),
        ({"mode": "bspline"}, "mode is 'bspline', expected one of"),
        ({"dtype": "complex64"}, "dtype is 'complex64'"),
        ({"fill": 1, "padding": "wrap"}, "fill goes with"),
    ],
)
def test_bad_arguments_of_the_function(arguments, message):
    image = nib.load(save_ramp())
    with pytest.raises(voxlane.Error, match=message):
        vi.warp(**{"image": image, "like": image} | arguments)


def test_the_preview_outlines_the_reference():
    save("ball.nii", (np.linalg.norm(POINTS - POINTS[7, 9, 9], axis=-1) < 8).astype("u1"), OTHER)
    save_ramp()
    assert main(shlex.split("warp scan.nii out.nii --like ball.nii --preview p.png")) == 0
    picture = imread("p.png")
    before, after = np.array_split(picture[..., 0] - picture[..., 1] > 0.3, 2)
    assert not before.any()
    assert all(panel.sum() > 200 for panel in np.array_split(after, 3, 1))
