"""Where the `voxlane` command samples: at the edges of a scan, on its voxels and between them."""

from fractions import Fraction

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scans import OBLIQUE, SHAPE, TURN, in_a_new_folder, run, save  # noqa: F401

MODES = ["nearest", "linear", "cubic"]


def finer(affine, scales):
    """The grid over the same field of view with `scales` voxels for each."""
    steps = 1 / np.broadcast_to(scales, 3)
    return affine @ from_matvec(np.diag(steps), (steps - 1) / 2)


def save_grid(shape, affine):
    return save("ref.nii", np.zeros(shape, np.uint8), affine)


def spotted(shape=SHAPE):
    return np.random.default_rng(0).choice([1.1, -2.3, 1e6, np.inf, np.nan], shape).astype("f4")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "i4"])
@pytest.mark.parametrize("size", [2, 6])
def test_like_keeps_the_outer_voxels(mode, dtype, size):
    save("ct.nii", np.full((size,) * 3, -1000, dtype))
    fine = run(
        "resize", "ct.nii", "--like", save_grid((2 * size,) * 3, finer(OBLIQUE, 2)), "--mode", mode
    )
    np.testing.assert_allclose(fine.get_fdata(), -1000, rtol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_like_over_the_same_field_of_view_is_a_resize(mode):
    save("in.nii", np.random.default_rng(0).random(SHAPE))
    expected = run("resize", "in.nii", "--size", 31, 17, 40, "--mode", mode, output="ref.nii")
    image = run("resize", "in.nii", "--like", "ref.nii", "--mode", mode)
    np.testing.assert_allclose(image.get_fdata(), expected.get_fdata(), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ("", [0, 8, 8, 8, 10, 12, 14, 16, 16, 0, 0]),  # As in ITK.
        ("--fill -8", [-8, 8, 8, 8, 10, 12, 14, 16, 16, -8, -8]),
        ("--mode nearest --fill -8", [-8, 8, 8, 8, 8, 16, 16, 16, 16, -8, -8]),
        ("--mode cubic --fill -8", [-8, 7, 7, 8, 10, 12, 14, 16, 17, -8, -8]),
        ("--padding zeros", [2, 4, 6, 8, 10, 12, 14, 16, 12, 8, 4]),
        ("--padding constant --fill -8", [-4, 0, 4, 8, 10, 12, 14, 16, 10, 4, -2]),
    ],
)
@pytest.mark.parametrize("dtype", ["i2", "i8"])
def test_the_field_of_view_ends_half_a_voxel_out(options, row, dtype):
    save("in.nii", np.array([8, 16], dtype).reshape(2, 1, 1))
    affine = OBLIQUE @ from_matvec(np.diag([0.25, 1, 1]), [-0.75, 0, 0])
    save("field.nii", np.zeros((11, 1, 1, 3), np.float32), affine)
    for command, option in [("resize", "--like"), ("warp", "--displacement")]:
        image = run(command, "in.nii", option, "field.nii", *options.split())
        assert image.get_fdata().ravel().tolist() == row


@pytest.mark.parametrize("mode", MODES)
def test_a_warp_keeps_the_outer_voxels(mode):
    np.save("in.npy", np.full((5, 6, 7), 100, np.uint8))
    np.savetxt("matrix.txt", from_matvec(np.eye(3), [0.4, -0.4, 0.6]))
    result = run("warp", "in.npy", "--affine", "matrix.txt", "--mode", mode, output="out.npy")
    assert result.tolist() == [[[100] * 6 + [0]] * 6] * 5


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding", ["", "--padding zeros", "--padding border"])
def test_voxels_that_coincide_are_copied(mode, padding):
    data, far = spotted(), TURN @ OBLIQUE + from_matvec(np.zeros((3, 3)), [90, -126, 72])
    far[3, 3] = 1
    save("in.nii", data, far)

    def result(command, *options):
        return run(command, "in.nii", *options, "--mode", mode, *padding.split()).dataobj

    np.testing.assert_array_equal(result("resize", "--like", "in.nii"), data)
    np.savetxt("identity.txt", np.eye(4))
    np.testing.assert_array_equal(result("warp", "--affine", "identity.txt"), data)

    part = nib.load("in.nii").slicer[17:2:-1, 3:, ::2]
    np.testing.assert_array_equal(
        result("resize", "--like", save_grid(part.shape, part.affine)), data[17:2:-1, 3:, ::2]
    )
    thirds = save_grid(np.multiply(SHAPE, 3), finer(far, 3))
    np.testing.assert_array_equal(result("resize", "--like", thirds)[1::3, 1::3, 1::3], data)

    save("field.nii", np.broadcast_to(far[:3, 1], (*SHAPE, 3)).astype("f4"), far)
    np.testing.assert_array_equal(
        result("warp", "--displacement", "field.nii")[:, :-1], data[:, 1:]
    )


@pytest.mark.parametrize("options", ["--like in.nii", "--scale 1"])
def test_a_copy_keeps_integers_that_float64_cannot(options):
    data = 2**62 + np.arange(24).reshape(2, 3, 4)
    assert np.array_equal(run("resize", save("in.nii", data), *options.split()).dataobj, data)


def under_centres(outputs, scale):
    return (2 * np.arange(outputs) + 1) * scale.denominator // (2 * scale.numerator)


def test_nearest_is_exact_for_every_size():
    rng = np.random.default_rng(0)
    pairs = [(30, 29), (2000, 1999), (3001, 30000), *rng.integers(1, 60, (25, 2)).tolist()]
    for inputs, outputs in pairs:
        save("in.nii", np.arange(inputs, dtype=np.int16).reshape(1, 1, -1))
        expected = under_centres(outputs, Fraction(outputs, inputs)).tolist()
        image = run(
            "resize", "in.nii", "--size", 1, 1, outputs, "--mode", "nearest", output="ref.nii"
        )
        assert image.get_fdata().ravel().tolist() == expected
        image = run("resize", "in.nii", "--like", "ref.nii", "--mode", "nearest")
        assert image.get_fdata().ravel().tolist() == expected


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ("--scale 0.7", "7/10"),
        ("--scale 1.1", "11/10"),
        ("--spacing 1.6", "1/2"),
        ("--spacing 0.96", "5/6"),
    ],
)
def test_nearest_is_exact_for_every_step(options, scale):
    line = np.arange(181, dtype=np.uint8).reshape(-1, 1, 1)
    save("in.nii", line, np.diag([0.8, 1.6, 1.6, 1]))
    result = run("resize", "in.nii", *options.split(), "--mode", "nearest").get_fdata()
    assert result.ravel().tolist() == under_centres(len(result), Fraction(scale)).tolist()


def test_nearest_is_exact_on_a_long_line():
    line = np.arange(3_000_000, dtype=np.int32)
    np.save("in.npy", line)
    result = run("resize", "in.npy", "--size", 2_999_999, "--mode", "nearest", output="out.npy")
    assert np.array_equal(result, under_centres(2_999_999, Fraction(2_999_999, 3_000_000)))
    for shift, first in [(0.499, 0), (0.5, 1)]:
        np.savetxt("matrix.txt", [[1, shift]])
        result = run(
            "warp", "in.npy", "--affine", "matrix.txt", "--mode", "nearest", output="out.npy"
        )
        assert np.array_equal(result[:-1], line[:-1] + first)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("options", ["--spacing 2", "--scale 0.5", "--spacing 2 2 50"])
def test_an_axis_keeps_one_voxel_in_its_place(options, mode):
    data = np.arange(6, dtype=np.float32).reshape(2, 3, 1)
    save("in.nii", data.repeat(2, 0).repeat(2, 1), np.eye(4))
    image = run("resize", "in.nii", *options.split(), "--mode", mode)
    assert image.shape == (2, 3, 1)
    np.testing.assert_allclose(image.affine, finer(np.eye(4), [0.5, 0.5, 1]))
    assert mode == "cubic" or np.array_equal(image.dataobj, data)
