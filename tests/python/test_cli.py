"""The `voxlane` command's results, on made-up volumes and on real scans."""

import gzip
from importlib import resources
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from matplotlib.image import imread
from nibabel.affines import apply_affine, from_matvec
from nibabel.processing import resample_from_to
from scans import (  # noqa: F401
    OBLIQUE,
    OTHER,
    SHAPE,
    TURN,
    assert_shows,
    in_a_new_folder,
    inside,
    run,
    save,
    save_ramp,
    world_of,
)

import voxlane
from voxlane.cli import main

SHIPPED = Path(str(resources.files("nibabel"))) / "tests/data"
TEMPLATES = Path("/usr/share/mricron/templates")
needs_templates = pytest.mark.skipif(not TEMPLATES.exists(), reason="needs Debian's mricron-data")


@pytest.fixture
def scan():
    return save_ramp()


@pytest.mark.parametrize(
    ("options", "shape", "spacing"),
    [
        ("--size 31 17 16", (31, 17, 16), (20 / 31, 30 / 17, 2)),
        ("--size 10", (10, 10, 10), (2, 3, 3.2)),
        ("--scale 2", (40, 48, 32), (0.5, 0.625, 1)),
        ("--scale 0.7 1 1.3", (14, 24, 20), (1 / 0.7, 1.25, 2 / 1.3)),
        ("--spacing 1", (20, 30, 32), (1, 1, 1)),
        ("--spacing 1.5", (13, 20, 21), (1.5, 1.5, 1.5)),
        ("--spacing 0.97 1.5 1.95", (20, 20, 16), (0.97, 1.5, 1.95)),
    ],
)
def test_resize_keeps_the_anatomy_in_place(scan, options, shape, spacing):
    image = run("resize", scan, *options.split())
    assert image.shape == shape
    np.testing.assert_allclose(image.header.get_zooms(), spacing, rtol=1e-5)
    assert_shows(image, world_of(shape, image.affine))


def test_no_size_is_lost_to_rounding():
    np.save("in.npy", np.zeros(49, np.uint8))  # 49 * (1 / 49) < 1
    for size in (1, 2, 4, 8, 27, 32, 54):
        assert run("resize", "in.npy", "--size", size, output="out.npy").shape == (size,)
    scan = save("in.nii", np.zeros((10, 10, 10), np.uint8), np.diag([0.7, 0.8, 0.9, 1]))
    assert run("resize", scan, "--spacing", 1).shape == (7, 8, 9)


def test_both_affines_and_their_codes_are_carried():
    image = nib.Nifti1Image(np.zeros(SHAPE, np.uint8), None)
    image.set_sform(OBLIQUE, "mni")
    image.set_qform(OBLIQUE @ from_matvec(np.eye(3), [3, 4, 5]), "scanner")
    nib.save(image, "in.nii")
    header = run("resize", "in.nii", "--scale", 0.5).header
    halving = from_matvec(2 * np.eye(3), [0.5] * 3)
    np.testing.assert_allclose(header.get_sform(), image.get_sform() @ halving, atol=1e-5)
    np.testing.assert_allclose(header.get_qform(), image.get_qform() @ halving, atol=1e-5)
    assert (header["sform_code"], header["qform_code"]) == (4, 1)


def test_like_converts_units(scan):
    in_microns = np.diag([1000, 1000, 1000, 1]) @ OTHER
    reference = save("ref.nii", np.zeros((15, 18, 19, 2), np.uint8), in_microns, xyzt_units=3)
    image = run("resize", scan, "--like", reference)
    assert (image.shape, image.header.get_xyzt_units()[0]) == ((15, 18, 19), "micron")
    np.testing.assert_allclose(image.affine, in_microns, rtol=1e-6)
    assert_shows(image, world_of(image.shape, OTHER))


@pytest.mark.parametrize(
    ("source", "reference"),
    [
        (SHIPPED / "anatomical.nii", SHIPPED / "functional.nii"),
        (SHIPPED / "example4d.nii.gz", SHIPPED / "example_nifti2.nii.gz"),
        (SHIPPED / "functional.nii", SHIPPED / "anatomical.nii"),
        (SHIPPED / "example4d.nii.gz", SHIPPED / "reoriented_anat_moved.nii"),
        pytest.param(TEMPLATES / "ch2.nii.gz", SHIPPED / "example4d.nii.gz", marks=needs_templates),
    ],
    ids=lambda path: path.name,
)
def test_like_agrees_with_nibabel(source, reference):
    before, grid = nib.load(source), nib.load(reference)
    after = run("resize", source, "--like", reference)
    assert after.shape == (*grid.shape[:3], *before.shape[3:])
    assert after.get_data_dtype() == before.get_data_dtype()
    np.testing.assert_allclose(after.affine, grid.affine, atol=1e-5)

    last = (..., -1) if before.ndim == 4 else ...
    exact = nib.Nifti1Image(before.get_fdata()[last], before.affine)
    expected = resample_from_to(exact, (grid.shape[:3], grid.affine), order=1).get_fdata()
    mask = inside(world_of(grid.shape, grid.affine), before.shape, before.affine)
    # Half a step of the integer type, and the effect of float32 coordinates.
    bound = 0.5 * before.dataobj.slope + 5e-5 * np.ptp(exact.dataobj)
    assert np.abs(after.get_fdata()[last] - expected)[mask].max() <= bound


@needs_templates
def test_an_atlas_keeps_its_labels():
    atlas = nib.load(TEMPLATES / "aal.nii.gz")
    run(
        "resize", TEMPLATES / "aal.nii.gz", "--spacing", 0.7, "--mode", "nearest", output="fine.nii"
    )
    back = run("resize", "fine.nii", "--like", TEMPLATES / "aal.nii.gz", "--mode", "nearest")
    assert np.array_equal(back.dataobj, atlas.dataobj)
    assert back.header.get_intent()[0] == "label"


def test_nearest_ties_all_go_one_way():
    labels = save("labels.nii", np.arange(100, dtype=np.uint8).reshape(100, 1, 1), np.eye(4))
    fine = save("fine.nii", np.zeros((199, 1, 1), np.uint8), np.diag([0.5, 1, 1, 1]))
    image = run("resize", labels, "--like", fine, "--mode", "nearest")
    assert image.get_fdata().ravel().tolist() == [(index + 1) // 2 for index in range(199)]


@pytest.mark.parametrize("options", ["--spacing 3", "--like coarse.nii"])
def test_antialias_removes_stripes(options):
    stripes = save("in.nii", (np.indices((30, 30, 30))[0] % 2).astype(np.float32), np.eye(4))
    save("coarse.nii", np.zeros((10, 10, 10), np.uint8), from_matvec(3 * np.eye(3), [1, 1, 1]))
    assert np.ptp(run("resize", stripes, *options.split()).get_fdata()) > 0.99
    assert np.ptp(run("resize", stripes, *options.split(), "--antialias").get_fdata()) < 0.2


@pytest.mark.parametrize(
    "text",
    [
        "{} {} {} {}\n" * 4,
        "{}\t{}\t{}\t{}\r\n" * 3,
        "\N{ZERO WIDTH NO-BREAK SPACE}" + "{},{},{},{}\r\n" * 4,
        "# from é to è\n\n" + "  {}, {}, {}, {}  # a row\n\n" * 4,
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_affine_pulls_in_the_world(scan, text, encoding):
    Path("matrix.txt").write_bytes(text.format(*TURN.flat).encode(encoding))
    image = run("warp", scan, "--affine", "matrix.txt")
    np.testing.assert_allclose(image.affine, OBLIQUE, atol=1e-5)
    assert_shows(image, apply_affine(TURN, world_of(SHAPE, OBLIQUE)))


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ("", [3, 4, 0, 0]),
        ("--fill -1024", [3, 4, -1024, -1024]),
        ("--padding border", [3, 4, 4, 4]),
        ("--padding reflection --mode nearest", [3, 4, 4, 3]),
        ("--padding wrap --mode cubic", [3, 4, 1, 2]),
    ],
)
def test_both_transforms_of_an_image_in_voxels(options, row):
    np.save("in.npy", np.array([[1, 2, 3, 4]] * 2, np.int16))
    np.savetxt("matrix.txt", [[1, 0, 0], [0, 1, 2]])
    np.save("field.npy", np.broadcast_to([0, 2], (2, 4, 2)))
    for transform in (["--affine", "matrix.txt"], ["--displacement", "field.npy"]):
        result = run("warp", "in.npy", *transform, *options.split(), output="out.npy")
        assert result.tolist() == [row] * 2


@pytest.mark.parametrize(("shape", "affine"), [(SHAPE, OBLIQUE), ((15, 18, 19), OTHER)])
@pytest.mark.parametrize("vectors", [None, "lps", "voxels"])
def test_displacement_pulls_in_the_world(scan, shape, affine, vectors):
    shifts = np.random.default_rng(0).normal(0, 2, (*shape, 3))
    if vectors == "lps":
        save("field.nii.gz", (shifts * [-1, -1, 1])[:, :, :, None], affine, intent_code=1007)
    else:
        save(
            "field.nii.gz", shifts @ np.linalg.inv(affine[:3, :3]).T if vectors else shifts, affine
        )
    options = ["--vectors", vectors] if vectors else []
    image = run("warp", scan, "--displacement", "field.nii.gz", *options)
    np.testing.assert_allclose(image.affine, affine, atol=1e-5)
    assert_shows(image, world_of(shape, affine) + shifts)


def test_a_npy_field_is_in_the_voxels_of_a_nifti_scan(scan):
    shifts = np.random.default_rng(0).normal(0, 1, (*SHAPE, 3))
    np.save("field.npy", shifts)
    image = run("warp", scan, "--displacement", "field.npy")
    assert_shows(image, world_of(SHAPE, OBLIQUE) + shifts @ OBLIQUE[:3, :3].T)


@pytest.mark.parametrize("dtype", ["u1", "i2", ">u4", "i8", "u8", "f2", ">f4", "f8", "g"])
@pytest.mark.parametrize("order", "CF")
def test_a_field_of_whole_voxels_moves_them_exactly(dtype, order):
    rng = np.random.default_rng(0)
    data = rng.choice([1.1, 2.2, np.inf, np.nan], (9, 10, 11)).astype("f4", order)
    shifts = rng.integers(2, size=(*data.shape, 3))
    np.save("in.npy", data)
    np.save("field.npy", shifts.astype(dtype))
    result = run("warp", "in.npy", "--displacement", "field.npy", output="out.npy")
    sources = np.indices(data.shape) + np.moveaxis(shifts, -1, 0)
    np.testing.assert_array_equal(result, np.pad(data, (0, 1))[tuple(sources)])


@pytest.mark.parametrize(("padding", "row"), [("border", [4, 1, 4, 0]), ("wrap", [0, 0, 1, 0])])
def test_only_border_clamps_a_vector_that_is_not_finite(padding, row):
    np.save("in.npy", np.array([[1, 2, 3, 4]] * 2, np.float32))
    np.save("field.npy", np.array([[[0, np.inf], [0, -np.inf], [0, 1e300], [0, np.nan]]] * 2))
    options = ["--displacement", "field.npy", "--padding", padding]
    assert run("warp", "in.npy", *options, output="out.npy").tolist() == [row] * 2


@pytest.mark.parametrize(
    "dtype", ["?", "u1", "i1", ">i2", "u2", "i4", ">u4", "i8", "u8", "f2", ">f4", "f8", "c8"]
)
@pytest.mark.parametrize("order", "CF")
def test_the_type_is_kept(dtype, order):
    data = np.random.default_rng(0).integers(2, size=(4, 5, 6)) * 64
    data = np.asarray(data * (1 - 2j) if dtype == "c8" else data, dtype, order)
    np.save("in.npy", data)
    result = run("resize", "in.npy", "--size", 4, 5, 3, output="out.npy")
    assert result.dtype == data.dtype.newbyteorder("=")
    means = (data[..., ::2].astype(complex) + data[..., 1::2]) / 2
    assert np.array_equal(result, np.rint(means))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_wide_integers_stay_exact_or_saturate(dtype):
    top = np.iinfo(dtype).max
    labels = (top - np.arange(24, dtype=dtype)).reshape(2, 3, 4)
    image = run("resize", save("in.nii", labels), "--scale", 2, "--mode", "nearest")
    assert image.get_data_dtype() == dtype
    assert np.array_equal(image.dataobj, labels.repeat(2, 0).repeat(2, 1).repeat(2, 2))
    assert np.array_equal(
        run("resize", "out.nii", "--like", "in.nii", "--mode", "nearest").dataobj, labels
    )

    np.save("edge.npy", np.array([0, 0, top, top], dtype))
    overshot = run("resize", "edge.npy", "--scale", 4, "--mode", "cubic", output="out.npy")
    assert overshot[10:].min() > 0.99 * top


def test_colours_are_resampled_apart():
    colours = np.array([(0, 10, 200), (100, 20, 0)], [(name, "u1") for name in "RGB"])
    image = run(
        "resize", save("in.nii", colours.reshape(2, 1, 1)), "--size", 1, "--preview", "p.png"
    )
    assert np.asarray(image.dataobj).item() == (50, 15, 100)


def test_slope_and_intercept():
    stored = np.arange(4, dtype=np.uint16).reshape(4, 1, 1) * 100
    save("ct.nii", stored, np.eye(4), scl_slope=2, scl_inter=-1024)
    np.savetxt("matrix.txt", from_matvec(np.eye(3), [1, 0, 0]))
    image = run("warp", "ct.nii", "--affine", "matrix.txt", "--fill", -1000)
    assert (image.get_data_dtype(), image.dataobj.slope, image.dataobj.inter) == ("u2", 2, -1024)
    assert image.get_fdata().ravel().tolist() == [-824, -624, -424, -1000]
    values = run("warp", "ct.nii", "--affine", "matrix.txt", "--padding", "zeros", output="out.npy")
    assert values.ravel().tolist() == [-824, -624, -424, 0]


@pytest.mark.parametrize("series", [(5,), (1,), (2, 3)])
def test_each_volume_of_a_series_is_resampled_alike(series, monkeypatch):
    monkeypatch.setattr("voxlane.images._resampling._BATCH_VOXELS", 2 * 7**3)
    data = np.random.default_rng(0).random((4, 5, 6, *series))
    ends = range(-len(series), 0), range(len(series))
    first = np.moveaxis(data, *ends)
    expected = voxlane.interpolate(first.reshape(1, -1, 4, 5, 6), 7, mode="linear")
    expected = expected.reshape(*series, 7, 7, 7)
    np.save("first.npy", first)
    np.save("last.npy", data)
    save("in.nii", data, pixdim=[1, 1, 1.25, 2, 0.72, 1, 1, 1], xyzt_units=10)

    result = run("resize", "first.npy", "--size", 7, "--series", "first", output="out.npy")
    np.testing.assert_allclose(result, expected)
    result = run("resize", "last.npy", "--size", 7, "--series", "last", output="out.npy")
    np.testing.assert_allclose(np.moveaxis(result, *ends), expected)
    image = run("resize", "in.nii", "--size", 7)
    np.testing.assert_allclose(np.moveaxis(image.get_fdata(), *ends), expected)
    assert image.header.get_zooms()[3] == np.float32(0.72)
    assert image.header.get_xyzt_units() == ("mm", "sec")


@pytest.mark.parametrize(
    "name",
    [
        "anatomical.nii",
        "example4d.nii.gz",
        "example_nifti2.nii.gz",
        "functional.nii",
        "standard.nii.gz",
    ],
)
def test_a_scale_of_one_changes_nothing(name):
    before = nib.load(SHIPPED / name)
    after = run("resize", SHIPPED / name, "--scale", 1, output="out.nii.gz")
    assert (type(after), after.get_data_dtype()) == (type(before), before.get_data_dtype())
    assert after.header.extensions == before.header.extensions
    assert np.array_equal(after.get_fdata(), before.get_fdata())
    assert np.array_equal(after.affine, before.affine)


def test_names_and_compression(scan):
    Path(scan).rename("tête à l'envers.NII")
    for name in ("grand été.NII.GZ", "plain.nii"):
        assert main(["resize", "tête à l'envers.NII", name, "--scale", "7"]) == 0
    plain = Path("plain.nii").read_bytes()
    assert len(plain) > 8 << 20  # Many pieces, which are compressed apart.
    assert gzip.decompress(Path("grand été.NII.GZ").read_bytes()) == plain
    Path("plain.nii").rename("unpacked.nii.gz")
    results = [
        run("resize", name, "--size", 5).get_fdata()
        for name in ("unpacked.nii.gz", "grand été.NII.GZ")
    ]
    assert np.array_equal(*results)


def test_the_preview_shows_before_and_after():
    data = np.zeros(SHAPE, np.uint8)
    data[5:15, 6:18, 4:12] = 200
    np.savetxt("away.txt", from_matvec(np.eye(3), [1000, 0, 0]))
    run("warp", save("in.nii", data), "--affine", "away.txt", "--preview", "slices.PNG")
    before, after = np.array_split(imread("slices.PNG")[..., 0], 2)
    for panel, emptied in zip(
        np.array_split(before, 3, 1), np.array_split(after, 3, 1), strict=True
    ):
        assert 1.2 * (panel == 0).sum() < (emptied == 0).sum() < 1.5 * (panel == 0).sum()


def test_info(capsys):
    assert main(["info"]) == 0
    lines = dict(line.split(": ", 1) for line in capsys.readouterr().out.splitlines())
    assert list(lines) == list(voxlane.info())
    assert (lines["version"], lines["threads"]) == (
        voxlane.__version__,
        str(voxlane.get_num_threads()),
    )
