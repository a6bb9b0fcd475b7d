"""`voxlane.nnunet` beside nnU-Net's resampling of images, logits and labels."""

import numpy as np
import pytest
import torch
from nnunet_cases import (
    GEOMETRIES,
    RESAMPLE,
    SHAPE,
    assert_falls_back,
    atlas,
    both,
    crop,
    geometries,
    logits,
    resampling,
)
from nnunetv2.preprocessing.resampling import default_resampling

from voxlane.nnunet import accelerate


def assert_images_agree(call):
    result, expected = both(call, [RESAMPLE])
    for ours, theirs, source in zip(result, expected, call.args[0], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5 * np.ptp(np.asarray(source)))
        assert source.min() <= ours.min() <= ours.max() <= source.max()


@geometries
@pytest.mark.parametrize("order", [0, 1, 3])
def test_images(geometry, order):
    assert_images_agree(resampling(crop("ch2").astype(np.float32), geometry, order=order))


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 0), ("f4", 5000), ("f8", -1e6)])
def test_images_of_any_order_and_far_from_zero(order, dtype, offset):
    assert_images_agree(resampling(crop("ch2").astype(dtype) + offset, order=order))


@pytest.mark.parametrize("order", [1, 3])
def test_an_image_whose_range_is_tiny_beside_its_values(order):
    """A step of float32 is more than 1e-5 of this range, so only a midpoint may round otherwise."""
    image = 1000 + crop("ch2").astype(np.float32) / 64
    assert_images_agree(resampling(image, ((1, 1, 1), (17, 23, 19), (1, 1, 1)), order=order))
    result, expected = both(resampling(image + logits(2, "f4") / 9, order=order), [RESAMPLE])
    assert (np.abs(result - expected) <= np.spacing(expected)).all()


def test_an_image_may_be_a_tensor_or_constant():
    assert_images_agree(resampling(torch.from_numpy(crop("ch2").astype(np.float32))))
    assert_images_agree(resampling(np.full((1, *SHAPE), 0.1, np.float32)))


@geometries
def test_logits_of_float16_differ_in_their_last_bit_at_most(geometry):
    result, expected = both(resampling(logits(3), geometry, order=1), [RESAMPLE])
    assert (np.abs(result - expected) <= np.maximum(np.spacing(np.abs(expected)), 1e-6)).all()


@geometries
@pytest.mark.parametrize(("dtype", "order"), [("i2", 1), ("i1", 1), ("f4", 1), ("i2", 0)])
def test_labels(geometry, dtype, order):
    call = resampling(atlas(dtype), geometry, is_seg=True, order=order)
    np.testing.assert_array_equal(*both(call, [RESAMPLE]))


def test_ties_across_slices_go_as_in_scipy():
    """From an even number to an odd one, a new slice lies halfway between two, but for rounding."""
    with accelerate():
        calls = [
            resampling(np.arange(old).reshape(1, -1, 1, 1), ((5, 1, 1), (new, 1, 1), (5, 1, 1)))
            for old in range(2, 40, 6)
            for new in range(1, 60, 2)
        ]
        results = [call(is_seg=True, order=1) for call in calls]
    for call, result in zip(calls, results, strict=True):
        np.testing.assert_array_equal(result, call(is_seg=True, order=0))


def test_data_of_the_right_shape_is_returned_as_it_is():
    data = atlas()
    with accelerate() as handle:
        assert resampling(data, ((1, 1, 1), SHAPE, (1, 1, 1)), is_seg=True)() is data
    assert not handle.routed + handle.fallbacks


@pytest.mark.filterwarnings("ignore:All-NaN slice")
@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        (atlas, {"is_seg": True, "order": 3}, "the order for labels is 3"),
        (lambda: logits(1, "f4"), {"order_z": 1}, "the order across slices is 1"),
        (lambda: crop("ch2"), {}, "the image's type is uint8"),
        (lambda: np.where(atlas() > 0, 1.0, np.nan), {"order": 1}, "the image is not finite"),
        (lambda: np.where(atlas() > 0, logits(2), -np.inf), {"order": 1}, "is not finite"),
        (lambda: np.where(atlas() > 0, logits(2), np.inf), {"order": 1}, "is not finite"),
    ],
    ids=["cubic labels", "linear across", "integers", "nan", "-inf in float16", "inf in float16"],
)
def test_other_resampling_is_left_to_nnunet(data, options, reason):
    call = resampling(data()[1:] if data is atlas else data(), GEOMETRIES["thick rows"], **options)
    assert_falls_back(call, RESAMPLE, reason)


def test_a_bad_call_raises_nnunets_own_error():
    with accelerate(), pytest.raises(AssertionError, match="data must be"):
        default_resampling.resample_data_or_seg(np.ones(SHAPE), SHAPE)
