"""Chains of transforms, against SimpleITK, FSL's fslpy and nitransforms."""

import shlex
import tracemalloc
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from fsl.data.image import Image as FslImage
from matplotlib.image import imread
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat
from registration_cases import (  # noqa: F401
    POINTS,
    REF_SHAPE,
    SHIFTS,
    fsl_images,
    linear,
    lta_text,
    save_afni,
    save_flirt,
    save_fnirt,
    small_blocks,
    warp,
)
from scans import (  # noqa: F401
    OBLIQUE,
    OTHER,
    SHAPE,
    TURN,
    assert_shows,
    in_a_new_folder,
    run,
    save,
    save_ramp,
)

import voxlane
import voxlane.images as vi
from voxlane.cli import main

INTERPOLATORS = {
    "linear": sitk.sitkLinear,
    "nearest": sitk.sitkNearestNeighbor,
    "spline3": sitk.sitkBSpline,
    "label": sitk.sitkLabelLinear,
}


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
