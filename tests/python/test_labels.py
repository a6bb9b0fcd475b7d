"""The label mode, the fused argmax and a mode for each axis, through every front end."""

import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from scans import OBLIQUE, in_a_new_folder, run, save  # noqa: F401
from scipy import ndimage

import voxlane
import voxlane.dask as vd
import voxlane.torch as vt

THETA = np.array([[[0.9, 0.31, -0.2, 0.05], [-0.3, 1.1, 0.13, 0.1], [0.17, -0.1, 0.95, -0.2]]])


@pytest.fixture(scope="module")
def atlas():
    regions = nib.load("/usr/share/mricron/templates/aal.nii.gz").dataobj[
        60:120:2, 60:130:2, 50:130:2
    ]
    assert len(np.unique(regions)) > 30
    return np.ascontiguousarray(regions)[None, None]


def vote_by_scipy(labels, size):
    """One float64 zoom for each label."""

    def zoom(values, order):
        factors = np.divide(size, labels.shape)
        return ndimage.zoom(values, factors, order=order, mode="nearest", grid_mode=True)

    names, nearest = np.unique(labels), zoom(labels, 0)
    shares = np.stack([zoom((labels == name).astype(float), 1) for name in names])
    own = np.take_along_axis(shares, np.searchsorted(names, nearest)[None], 0)[0]
    return np.where(own == shares.max(0), nearest, names[shares.argmax(0)])


@pytest.mark.parametrize("size", [(15, 14, 20), (24, 28, 32), (45, 35, 50), (20, 21, 13)])
def test_a_resize_settles_near_ties_as_scipy_does(atlas, size):
    expected = vote_by_scipy(atlas[0, 0], size)
    for labels in (atlas, np.asfortranarray(atlas), atlas.astype(np.float32)):
        np.testing.assert_array_equal(
            voxlane.interpolate(labels, size, mode="label")[0, 0], expected
        )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("size", [(35, 8, 4), (75, 20, 20)])
def test_the_last_bits_of_positions_and_sums_are_those_of_scipy(size, order):
    # From 45 to 35, two positions fall a rounding short of an element.
    labels = np.random.default_rng(0).integers(0, 3, (45, 8, 8)).copy(order)
    out = np.empty(size, labels.dtype, order)
    voxlane.interpolate(labels[None, None], size, mode="label", out=out[None, None])
    np.testing.assert_array_equal(out, vote_by_scipy(labels, size))


def test_a_point_map_gives_what_itk_does(atlas):
    matrix, start = THETA[0, :, :3], np.array([1.373, -2.217, 3.111])
    image = SimpleITK.GetImageFromArray(atlas[0, 0])
    turn = SimpleITK.AffineTransform(matrix[::-1, ::-1].ravel(), start[::-1])
    expected = SimpleITK.GetArrayFromImage(
        SimpleITK.Resample(image, turn, SimpleITK.sitkLabelLinear)
    )
    no_field = np.empty((1, *atlas.shape[2:], 0))
    options = {"per_index": matrix, "start": start, "mode": "label", "boundary": "fill_past_edge"}
    ours = voxlane.mapped_sample(atlas, no_field, **options)[0, 0]
    # ITK has its own rule for ties.
    shares = [
        voxlane.mapped_sample(1.0 * (atlas == name), no_field, **options | {"mode": "linear"})[0, 0]
        for name in np.unique(atlas)
    ]
    second, first = np.sort(shares, axis=0)[-2:]
    clear = (first - second > 1e-5) | (first == 0)
    assert clear.mean() > 0.99
    np.testing.assert_array_equal(ours[clear], expected[clear])


@pytest.mark.parametrize(
    "rename",
    [
        lambda x: x.astype(np.int64) + 2**62 + 1,
        lambda x: x.astype(np.int64) * 2**32 - 2**62,
        lambda x: x.astype(np.uint64) + np.uint64(2**63 - 50),
        lambda x: x.astype(np.int8) - np.int8(60),
        lambda x: x.astype(np.float16) / 8 - 5,
        lambda x: (x.astype(">i4") - 60).astype(">i4"),
    ],
)
def test_labels_of_any_type_are_kept_exactly(atlas, rename):
    def halve(x):
        return voxlane.interpolate(x, scale_factor=0.5, mode="label")

    def turn(x):
        return voxlane.affine_sample(x, THETA.astype(np.float32), (20, 20, 20), "label", "border")

    for resample in (halve, turn):
        np.testing.assert_array_equal(resample(rename(atlas)), rename(resample(atlas)))


def test_ties():
    def centre(*labels):
        cube = np.array(labels).reshape(1, 1, 2, 2, 2)
        return voxlane.interpolate(cube, 1, mode="label").item()

    assert centre(1, 1, 1, 1, 2, 2, 2, 2) == 2
    assert centre(2, 2, 2, 2, 1, 1, 1, 1) == 1
    assert centre(5, 5, 5, -4, -4, -4, 9, 9) == -4
    assert centre(0.0, 0.0, -0.0, -0.0, 1.0, 1.0, 1.0, 7.0) == 0


def test_the_fill_takes_part_in_the_vote():
    def at(*point):
        image, grid = np.array([[[[3, 3], [8, 3]]]]), np.array([[[point]]], np.float32)
        options = {"coords": "pixel", "indexing": "ij", "fill": 8}
        return voxlane.grid_sample(image, grid, "label", "constant", **options).item()

    assert at(0.3, 0) == at(0, -0.3) == 3
    assert at(0.3, -0.3) == at(np.nan, 0) == at(40, 0) == 8


@pytest.mark.parametrize("within", ["label", "spline3", "linear", "area"])
@pytest.mark.parametrize("across", range(3))
def test_a_mode_for_each_axis(atlas, within, across):
    volume, size = atlas.astype(float), [20, 47, 33]
    modes = [within] * 3
    modes[across] = "nearest-exact"
    slices = [volume.shape[2 + axis] if axis == across else n for axis, n in enumerate(size)]
    in_plane = voxlane.interpolate(volume, slices, mode=within)
    expected = voxlane.interpolate(in_plane, size, mode="nearest-exact")
    tensor = torch.from_numpy(volume).requires_grad_()
    result = vt.interpolate(tensor, size, mode=modes)
    lazy = vd.interpolate(da.from_array(volume, (1, 1, 16, 20, 25)), size, mode=modes)
    for each in (voxlane.interpolate(volume, size, mode=modes), result.detach(), lazy.compute()):
        np.testing.assert_allclose(each, expected, atol=1e-9)
    assert result.requires_grad == (within != "label")
    if result.requires_grad:
        [gradient] = torch.autograd.grad(result, tensor, result.detach())
        assert (gradient * tensor).sum().item() == pytest.approx((expected**2).sum())


def test_sampling_in_pytorch_and_dask(atlas):
    size, theta = (25, 30, 35), torch.tensor(THETA, dtype=torch.float32, requires_grad=True)
    expected = voxlane.affine_sample(atlas, theta.detach().numpy(), size, "label")
    labels = torch.from_numpy(atlas).half().requires_grad_()
    with torch.autocast("cpu"):
        turned = vt.affine_sample(labels, theta, size, "label")
    grid = torch.nn.functional.affine_grid(theta, [1, 1, *size], align_corners=False)
    sampled = vt.grid_sample(labels, grid, "label")
    assert (turned.dtype, turned.requires_grad, sampled.requires_grad) == (torch.half, False, False)
    np.testing.assert_array_equal(turned, expected)
    assert (sampled.numpy() != expected).mean() < 1e-3
    lazy = vd.affine_sample(da.from_array(atlas, 16), theta.detach().numpy(), size, "label")
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_the_command_line(atlas):
    labels = atlas[0, 0].astype(np.int64) + 2**60
    save("labels.nii", labels)
    resized = run("resize", "labels.nii", "--size", 45, 28, 20, "--mode", "label")
    expected = voxlane.interpolate(labels[None, None], (45, 28, 20), mode="label")[0, 0]
    assert (np.asarray(resized.dataobj) != expected).mean() < 1e-3
    moved = OBLIQUE @ nib.affines.from_matvec(np.eye(3), [0.4, 0.4, 0.4])
    save("reference.nii", labels, moved)
    like = run("resize", "labels.nii", "--like", "reference.nii", "--mode", "label")
    shifts = np.full((1, *labels.shape, 3), 0.4, np.float32)
    shifted = voxlane.grid_sample(
        labels[None, None], shifts, "label", "border", coords="displacement"
    )
    assert (np.asarray(like.dataobj) != shifted[0, 0]).mean() < 1e-3
    assert (shifted[0, 0] != labels).mean() > 1e-2


def test_the_command_line_votes_once(atlas):
    save("labels.nii", atlas[0, 0])
    resized = run("resize", "labels.nii", "--scale", 1.02, 1.02, 0.5, "--mode", "label")
    like = run("resize", "labels.nii", "--like", "out.nii", "--mode", "label", output="like.nii")
    assert (np.asarray(resized.dataobj) != like.dataobj).mean() < 1e-3


@pytest.mark.parametrize("within", ["label", "spline3"])
def test_the_command_line_takes_a_mode_for_each_axis(atlas, within):
    np.save("in.npy", atlas[0, 0].astype(float))
    options = ["--size", 40, 70, 25, "--mode", f"{within},nearest,{within}"]
    modes = (within, "nearest-exact", within)
    expected = voxlane.interpolate(atlas.astype(float), (40, 70, 25), mode=modes)[0, 0]
    np.testing.assert_allclose(
        run("resize", "in.npy", *options, output="out.npy"), expected, atol=1e-9
    )


def test_argmax_in_dask():
    scores = np.random.default_rng(0).normal(size=(2, 5, 9, 12, 7)).astype(np.float16)
    options = {"size": (13, 8, 20), "mode": ("linear", "linear", "nearest"), "dtype": np.uint8}
    lazy = vd.interpolate_argmax(da.from_array(scores, (1, 2, 4, 5, 7)), **options)
    assert lazy.dtype == np.uint8
    assert min(lazy.numblocks[:3]) > 1
    np.testing.assert_array_equal(lazy, voxlane.interpolate_argmax(scores, **options))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
def test_argmax_is_that_of_interpolate(atlas, dtype, layout):
    one_hot = torch.from_numpy(atlas % 20) == torch.arange(20).view(-1, 1, 1, 1)
    noise = torch.rand(one_hot.shape, generator=torch.manual_seed(0))
    for scores in (1000 + 9 * one_hot + noise, 300 + noise):
        scores = scores.to(dtype, memory_format=layout)
        if dtype.is_floating_point:
            scores[0, 7, 3, 4, 5], scores[0, 9, 3, 4, 5:7] = torch.nan, -torch.inf
        for size in [(45, 35, 61), (14, 20, 19)]:
            expected = vt.interpolate(scores, size, mode="linear").argmax(1)
            assert torch.equal(vt.interpolate_argmax(scores, size), expected)


def test_argmax_of_many_classes_into_a_view():
    scores = np.random.default_rng(0).normal(size=(1, 2500, 5, 6)).astype(np.float32)
    expected = voxlane.interpolate(scores, (7, 9), mode="linear").argmax(1)
    volume = np.zeros((1, 11, 9), np.uint16)
    view = volume[:, 1:10, 8:1:-1].transpose(0, 2, 1)
    assert voxlane.interpolate_argmax(scores, (7, 9), out=view) is view
    np.testing.assert_array_equal(view, expected)
    assert volume.sum() == expected.sum()


def test_argmax_is_traced():
    def segment(scores, out):
        vt.interpolate_argmax(scores, scale_factor=2, out=out[:, 1:])
        return vt.interpolate_argmax(scores, 5, mode=("nearest-exact", "linear"), dtype=torch.uint8)

    scores = torch.randn(2, 4, 3, 6, generator=torch.manual_seed(0), requires_grad=True)
    outs = torch.zeros(2, 2, 7, 12, dtype=torch.int32)
    compiled = torch.compile(segment, backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(scores, outs[0]), segment(scores, outs[1]))
    assert torch.equal(*outs)
    assert torch.equal(outs[0, :, 1:], vt.interpolate(scores, None, 2, "linear").argmax(1))
    mapped = torch.vmap(vt.interpolate_argmax, in_dims=(0, None))(scores[:, None], 5)
    assert torch.equal(mapped[:, 0], vt.interpolate_argmax(scores, 5))


IMAGE, GRID = np.zeros((1, 300, 4, 4), np.float32), np.zeros((1, 2, 2, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: voxlane.interpolate(IMAGE, 2, mode=("label", "linear")), "beside label"),
        (lambda: voxlane.interpolate(IMAGE, 2, mode=["linear"] * 3), "mode has 3 values"),
        (lambda: voxlane.interpolate(IMAGE, 2, mode=("linear", "lable")), "'lable'"),
        (lambda: voxlane.interpolate(IMAGE, 2, mode=()), r"mode is \(\)"),
        (lambda: voxlane.interpolate(IMAGE, 2, mode="label", antialias=True), "antialias"),
        (lambda: voxlane.interpolate(IMAGE, 2, mode="label", dtype="u1"), "expected float32"),
        (lambda: voxlane.interpolate(IMAGE.astype("c8"), 2, mode="label"), "complex64"),
        (lambda: voxlane.grid_sample(IMAGE, GRID, "label", dtype="u1"), "expected float32"),
        (lambda: voxlane.axis_sample(IMAGE, 2, mode="label"), "mode is 'label'"),
        (
            lambda: voxlane.mapped_sample(IMAGE.astype("u1"), GRID, mode="label", fill=-1),
            "fill is -1",
        ),
        (lambda: voxlane.interpolate_backward(IMAGE, IMAGE.shape, mode="label"), "no derivative"),
        (
            lambda: voxlane.grid_sample_backward(IMAGE[..., :2, :2], IMAGE, GRID, "label"),
            "no deriv",
        ),
        (lambda: voxlane.interpolate_argmax(IMAGE, 2, dtype="u1"), "holds 299"),
        (lambda: voxlane.interpolate_argmax(IMAGE, 2, dtype="f4"), "expected an integer"),
        (lambda: voxlane.interpolate_argmax(IMAGE, 2, mode="cubic"), "mode is cubic"),
        (lambda: voxlane.interpolate_argmax(IMAGE[:, :0], 2), "0 channels"),
        (lambda: voxlane.interpolate_argmax(IMAGE, 2, out=np.zeros((1, 1, 2, 2), "i8")), "shape"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(voxlane.Error, match=message):
        call()
