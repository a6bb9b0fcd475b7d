"""`voxlane.nnunet` beside nnU-Net's export of a prediction."""

from functools import partial

import blosc2
import numpy as np
import pytest
import torch
from nnunet_cases import (
    EXPORT,
    GEOMETRIES,
    RESAMPLE,
    SHAPE,
    assert_falls_back,
    both,
    dataset,
    exporting,
    geometries,
    logits,
    managers,
    resampling,
)
from nnunetv2.inference import export_prediction
from nnunetv2.utilities.label_handling.label_handling import LabelManager

import voxlane
from voxlane.nnunet import accelerate

REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "centre": [3]},
    "regions_class_order": [2, 1, 3],
}


@geometries
@pytest.mark.parametrize("labels", [dataset(7), REGIONS], ids=["labels", "regions"])
def test_export(geometry, labels):
    scores = logits(3 if labels is REGIONS else 7)
    np.testing.assert_array_equal(*both(exporting(scores, labels, geometry), [EXPORT]))


@pytest.mark.parametrize(
    ("scores", "geometry"),
    [
        (torch.from_numpy(logits(5)), GEOMETRIES["grow"]),
        (logits(5, np.float32), GEOMETRIES["grow"]),
        (logits(300), GEOMETRIES["halve"]),
        (logits(5), ((1, 1, 1), SHAPE, (1, 1, 1))),
        (logits(5), ((1, 1), (12, 23, 19), (5, 0.8, 0.8))),
        (np.sign(logits(5)), GEOMETRIES["halve"]),
    ],
    ids=["tensor", "float32", "300 classes", "same shape", "2d", "ties"],
)
def test_export_of_other_logits(scores, geometry):
    threads = torch.get_num_threads()
    call = exporting(scores, dataset(len(scores)), geometry)
    np.testing.assert_array_equal(*both(call, [EXPORT]))
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("slices", "exact"), [(60, False), (48, False), (80, True)])
def test_export_at_a_simple_ratio_differs_only_where_a_blend_is_a_midpoint(slices, exact):
    scores = np.random.default_rng(0).normal(8, 1, (6, 40, 24, 24)).astype(np.float16)
    geometry = (1, 1, 1), (slices, 24, 24), (1, 1, 1)
    ours, theirs = both(resampling(scores, geometry, order=1), [RESAMPLE])
    blends = resampling(scores.astype(np.float64), geometry, order=1)()
    differ = ours != theirs
    assert not (exact and differ.any())
    np.testing.assert_allclose((ours + theirs.astype(float))[differ] / 2, blends[differ], 1e-12)
    labels = both(exporting(scores, dataset(6), geometry), [EXPORT])
    for exported, resampled in zip(labels, (ours, theirs), strict=True):
        cropped = exported.transpose(2, 0, 1)[:slices, 1:25, 2:26]
        np.testing.assert_array_equal(cropped, resampled.argmax(0))


def test_the_lowest_finite_logit_masks_a_class():
    scores = logits(4)
    scores[3, :5] = np.finfo(np.float16).min
    np.testing.assert_array_equal(*both(exporting(scores, dataset(4)), [EXPORT]))


def test_regions_whose_logits_cancel_and_span_several_slabs(monkeypatch):
    monkeypatch.setattr(voxlane.nnunet._export, "_SLAB_ELEMENTS", 8000)
    call = exporting(5 * np.sign(logits(3)), REGIONS)
    np.testing.assert_array_equal(*both(call, [EXPORT]))


@pytest.mark.parametrize("geometry", ["grow", "more thick slices"])
@pytest.mark.parametrize("labels", [dataset(3), REGIONS], ids=["labels", "regions"])
def test_export_with_probabilities(geometry, labels):
    call = exporting(logits(3, np.float32), labels, GEOMETRIES[geometry])
    routed = [RESAMPLE] if labels is REGIONS else [RESAMPLE, EXPORT]
    result, expected = both(partial(call, return_probabilities=True), routed)
    np.testing.assert_array_equal(result[0], expected[0])
    np.testing.assert_allclose(result[1], expected[1], rtol=0, atol=1e-5)


@pytest.mark.parametrize("labels", [dataset(3), REGIONS], ids=["labels", "regions"])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (5, 1, 1)], ids=["even", "thick"])
def test_the_cascade_saves_the_same_labels(labels, spacing, tmp_path):
    shape = [18, 27, 19]
    plans, configuration, properties = managers((spacing, shape, spacing))

    def saved():
        export_prediction.resample_and_save(
            logits(3), shape, str(tmp_path / "case"), plans, configuration, properties, labels, 1
        )
        file = tmp_path / "case.b2nd"
        segmentation = blosc2.open(file)[:]
        file.unlink()
        return segmentation

    np.testing.assert_array_equal(*both(saved, ["resample_and_save"]))


class Argmin(LabelManager):
    def convert_logits_to_segmentation(self, predicted_logits):
        return predicted_logits.argmin(0)


def test_other_exports_are_left_to_nnunet():
    scores, grow = logits(3, np.float32), GEOMETRIES["grow"]
    tanh = LabelManager(*REGIONS.values(), inference_nonlin=torch.tanh)
    for call, reason in [
        (exporting(scores, dataset(3), grow, "resample_torch_fornnunet"), "resample_torch"),
        (exporting(scores, dataset(3), grow, order=3), "with order 1"),
        (exporting(scores, Argmin(dataset(3)["labels"], None)), "convert_logits_to_segmentation"),
        (exporting(scores, tanh), "not the sigmoid"),
    ]:
        assert_falls_back(call, EXPORT, reason)
    with accelerate(), pytest.raises(AssertionError, match="unexpected number of channels"):
        exporting(scores, dataset(4))()
