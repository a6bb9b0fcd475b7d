"""`voxlane.nnunet` beside the installed nnU-Net, on small crops of a real scan and atlas."""

import os
import subprocess
import sys
from functools import cache, partial, wraps
from pathlib import Path

import blosc2
import nibabel as nib
import numpy as np
import pytest
import torch
from batchgenerators.augmentations import utils
from batchgeneratorsv2.transforms.spatial import spatial
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from nnunetv2.inference import export_prediction
from nnunetv2.preprocessing.resampling import default_resampling
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

import voxlane
import voxlane.ndimage
import voxlane.torch
from voxlane.nnunet import accelerate

RESAMPLE = "resample_data_or_seg"
EXPORT = "convert_predicted_logits_to_segmentation_with_correct_shape"
AUGMENT = "SpatialTransform._apply_to_segmentation"
SHAPE = (12, 18, 14)
#: The old spacing, the new shape and the new spacing.
GEOMETRIES = {
    "grow": ((1.5, 1.5, 1.5), (17, 27, 19), (1, 1, 1)),
    "halve": ((1, 1, 1), (6, 9, 7), (2, 2, 2)),
    "planes": ((1, 1, 1), (12, 25, 11), (1, 0.7, 1.3)),
    "more thick slices": ((5, 1, 1), (18, 23, 19), (4, 0.8, 0.8)),
    "fewer thick slices": ((1, 1, 1), (8, 23, 10), (4, 0.8, 1.2)),
    "as many thick slices": ((5, 1, 1), (12, 23, 19), (5, 0.8, 0.8)),
    "only across slices": ((5, 1, 1), (18, 18, 14), (4, 1, 1)),
    "thick rows": ((1, 5, 1), (15, 23, 11), (1, 4, 1)),
    "thick columns": ((1, 1, 5), (15, 13, 19), (1, 1, 4)),
    "one slice": ((1, 1, 1), (1, 23, 19), (12, 1, 1)),
}
geometries = pytest.mark.parametrize("geometry", GEOMETRIES.values(), ids=GEOMETRIES)
REGIONS = {
    "labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "centre": [3]},
    "regions_class_order": [2, 1, 3],
}


@cache
def crop(name, shape=SHAPE, step=3):
    """Return two channels, in neither C nor Fortran order, as nnU-Net's transposes leave them."""
    volume = np.asarray(nib.load(f"/usr/share/mricron/templates/{name}.nii.gz").dataobj)
    box = tuple(slice(0, step * n, step) for n in shape)
    channels = [volume[start:, start:, start:][box] for start in (20, 55)]
    return np.stack([channel.T for channel in channels]).transpose(0, 3, 2, 1)


def atlas(dtype=np.int16, **options):
    labels = crop("aal", **options)
    return np.where(crop("ch2", **options) == 0, -1, labels.astype(np.int16)).astype(dtype)


def logits(classes, dtype=np.float16):
    return np.random.default_rng(classes).normal(0, 3, (classes, *SHAPE)).astype(dtype)


def dataset(classes):
    return {"labels": {str(label) if label else "background": label for label in range(classes)}}


def both(call, routed):
    """Return our result and nnU-Net's, which must be alike in all but their values."""
    expected = call()
    with accelerate() as handle:
        result = call()
    assert (set(handle.routed), handle.fallbacks) == (set(routed), {})
    for ours, theirs in zip(*map(arrays_in, (result, expected)), strict=True):
        assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
        assert np.asarray(ours).strides == np.asarray(theirs).strides
    return result, expected


def arrays_in(result):
    return result if isinstance(result, tuple) else [result]


def assert_falls_back(call, name, reason):
    expected = call()
    with accelerate() as handle:
        result = call()
    ((left, why),) = (key for key in handle.fallbacks if key[0] == name)
    assert reason in why
    assert left not in handle.routed
    np.testing.assert_array_equal(result, expected)


def resampling(data, geometry=GEOMETRIES["grow"], **options):
    old, shape, new = geometry
    options = {"force_separate_z": None, **options}
    return partial(resample_data_or_seg_to_shape, data, np.array(shape), old, new, **options)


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


def test_another_rule_for_labels_is_left_alone(monkeypatch):
    """The patch comes after the route has opened, as in any program under `voxlane run`."""
    with accelerate() as handle:
        monkeypatch.setattr(default_resampling, "resize_segmentation", lambda *_: 7)
        assert (resampling(atlas(), is_seg=True, order=1)() == 7).all()
    ((_, reason),) = handle.fallbacks
    assert reason.startswith("resize_segmentation is not that of batchgenerators 0.25.4")


def test_a_function_that_was_replaced_is_left_alone(monkeypatch):
    monkeypatch.setattr(default_resampling, RESAMPLE, lambda *_, **__: "replaced")
    with pytest.warns(RuntimeWarning, match=f"{RESAMPLE} is missing or was replaced"), accelerate():
        assert resampling(atlas())() == "replaced"


def managers(geometry, function=f"{RESAMPLE}_to_shape", **options):
    """Return plans that transpose, their configuration, and the properties of a cropped case."""
    old, shape, new = geometry
    if function == f"{RESAMPLE}_to_shape":
        options = {"is_seg": False, "order": 1, "order_z": 0, "force_separate_z": None, **options}
    plans = {"transpose_forward": [2, 0, 1], "transpose_backward": [1, 2, 0]}
    configuration = {
        "architecture": {},
        "spacing": old,
        "patch_size": [8, 8, 8],
        "resampling_fn_probabilities": function,
        "resampling_fn_probabilities_kwargs": options,
    }
    properties = {
        "spacing": [new[axis] for axis in plans["transpose_backward"]],
        "shape_after_cropping_and_before_resampling": shape,
        "shape_before_cropping": [n + 5 for n in shape],
        "bbox_used_for_cropping": [[start, start + n] for start, n in enumerate(shape)],
    }
    plans = PlansManager({**plans, "label_manager": "LabelManager"})
    return plans, ConfigurationManager(configuration), properties


def exporting(scores, labels, geometry=GEOMETRIES["grow"], *arguments, **options):
    plans, configuration, properties = managers(geometry, *arguments, **options)
    labels = labels if isinstance(labels, LabelManager) else plans.get_label_manager(labels)
    export = getattr(export_prediction, EXPORT)
    return partial(export, scores, plans, configuration, labels, properties, num_threads_torch=1)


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


def augmenting(labels, margins=(3, 3, 3), **options):
    """Return a call that turns and scales a patch so far that it reaches outside."""
    options = {"p_rotation": 1, "p_scaling": 1, "rotation": 0.4, "scaling": 1.3, **options}
    patch = [n - margin for n, margin in zip(labels.shape[1:], margins, strict=False)]
    transform = SpatialTransform(patch, 0, False, **options)
    parameters = transform.get_parameters(image=labels)
    return lambda: transform.apply({"segmentation": labels}, **parameters)["segmentation"]


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {"border_mode_seg": "constant", "padding_value_seg": -1},
        {"border_mode_seg": "zeros", "padding_value_seg": 9},
        {"border_mode_seg": "border", "align_corners": True},
        {"border_mode_seg": "reflection", "bg_style_seg_sampling": True, "scaling": 1.3137},
    ],
    ids=lambda options: options["border_mode_seg"],
)
def test_augmented_labels(rank, options):
    labels = torch.from_numpy(atlas(shape=(36, 40, 32), step=1)[1:])
    result, expected = both(augmenting(labels if rank == 3 else labels[0], **options), [AUGMENT])
    assert (result != expected).float().mean() <= 2e-4


def turning(rank, margins, angles, scaling, **options):
    """Return a call for rough labels. An odd margin puts an unturned axis on half voxels."""
    labels = torch.from_numpy(atlas(shape=(37, 41, 35), step=2)[1:] % 7)
    labels = labels if rank == 3 else labels[0, ::4]
    rotation = lambda dim, **_: angles[dim]  # noqa: E731
    return augmenting(labels, margins, rotation=rotation, scaling=scaling, **options)


@pytest.mark.parametrize(
    "arguments",
    [
        (3, (3, 4, 4), (0, 0, 0), 1),
        (3, (3, 3, 4), (0, 0, 0), 1),
        (3, (3, 3, 3), (0.3, 0, 0), 1),
        (3, (3, 3, 3), (0, 0, 0.3), 1),
        (3, (4, 4, 4), (0, 0, 0), 1.25),
        (3, (3, 3, 3), (0, 0, 0), 2 / 3),
        (2, (3, 3), (0, 0), 1),
        (2, (4, 3), (0, np.pi / 2), 1),
    ],
    ids=["one axis", "two", "first turned", "last turned", "quarters", "thirds", "2d", "2d turned"],
)
def test_augmented_labels_at_simple_fractions_of_a_voxel(arguments):
    result, expected = both(turning(*arguments), [AUGMENT])
    assert (result != expected).float().mean() <= 2e-4


def test_ties_that_only_nnunet_can_settle_are_left_to_it():
    for call, reason in [
        (turning(3, (23, 23, 23), (0, 0, 0), 1), "all three axes"),
        (turning(3, (23, 23, 23), (np.pi / 2, 0, 0), 1), "all three axes"),
        (turning(3, (24, 24, 24), (0, 0, 0), 0.5), "all three axes"),
        (turning(2, (3, 3), (0, 0), 1, border_mode_seg="reflection"), "reflected"),
    ]:
        assert_falls_back(call, AUGMENT, reason)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"seg_tiebreak": "highest"}, "seg_tiebreak is 'highest'"),
        ({"mode_seg": "bicubic"}, "mode_seg is 'bicubic'"),
        ({"border_mode_seg": "constant", "padding_value_seg": 0.5}, "cannot hold the padding 0.5"),
    ],
    ids=["ties", "cubic", "padding"],
)
def test_other_augmentation_is_left_to_nnunet(options, reason):
    assert_falls_back(augmenting(torch.from_numpy(atlas()[1, :2]), **options), AUGMENT, reason)


@pytest.mark.parametrize("options", [{"mode_seg": "nearest"}, {"p_rotation": 0, "p_scaling": 0}])
def test_augmentation_that_is_quick_already_is_not_counted(options):
    assert torch.equal(*both(augmenting(torch.from_numpy(atlas()), **options), []))


CALLS = {
    "image": (lambda: resampling(logits(1, "f4")), RESAMPLE),
    "labels": (lambda: resampling(atlas()[:1] % 3, is_seg=True, order=1), RESAMPLE),
    "nearest": (lambda: resampling(atlas(), is_seg=True, order=0), RESAMPLE),
    "export": (lambda: exporting(logits(3), dataset(3)), EXPORT),
    "augment": (lambda: augmenting(torch.from_numpy(atlas() % 3)), AUGMENT),
}


@pytest.mark.parametrize(
    ("owner", "name", "call"),
    [
        (default_resampling, "resize", "image"),
        (default_resampling, "resize", "export"),
        (default_resampling, "map_coordinates", "labels"),
        (default_resampling, "map_coordinates", "export"),
        (default_resampling, "resize_segmentation", "labels"),
        (default_resampling, "resize_segmentation", "nearest"),
        (utils, "resize", "labels"),
        (utils, "unique_labels", "labels"),
        (LabelManager, "convert_logits_to_segmentation", "export"),
        (spatial, "grid_sample", "augment"),
        (SpatialTransform, "_kernel_bound", "augment"),
    ],
)
def test_a_patch_that_looks_like_the_original_is_noticed(owner, name, call, monkeypatch):
    original, (make, route) = getattr(owner, name), CALLS[call]
    monkeypatch.setattr(owner, name, wraps(original)(lambda *a, **k: original(*a, **k)))
    assert_falls_back(make(), route, f"{name} is not that of")


def test_a_patch_of_a_functions_defaults_or_code_is_noticed(monkeypatch):
    function, call = utils.resize_segmentation, CALLS["labels"][0]()
    monkeypatch.setitem(function.__kwdefaults__, "seg_tiebreak", "lowest")
    assert_falls_back(call, RESAMPLE, "seg_tiebreak is 'lowest'")
    monkeypatch.setattr(function, "__code__", (lambda *_: 7).__code__)
    assert_falls_back(call, RESAMPLE, "resize_segmentation is not that of")


def test_our_other_routes_are_no_patches():
    with voxlane.ndimage.accelerate(), voxlane.torch.accelerate(), accelerate() as handle:
        for make, _ in CALLS.values():
            make()()
    assert (handle.routed.total(), handle.fallbacks) == (len(CALLS), {})


@pytest.mark.parametrize("path", [None, "first::last"])
def test_closing_restores_the_functions_and_the_environment(path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if path:
        monkeypatch.setenv("PYTHONPATH", path)
    function = default_resampling.resample_data_or_seg
    before = function.__code__, dict(os.environ)
    first, second = accelerate(), accelerate()
    first.close()
    assert function.__code__ is not before[0]
    assert os.environ["PYTHONPATH"].endswith(f"_startup:{path}" if path else "_startup")
    second.close()
    assert (function.__code__, dict(os.environ)) == before


def test_a_child_process_has_nnunet_routed_and_nothing_else(tmp_path, monkeypatch):
    """Small stand-ins for the packages keep this quick. `./dev test-nnunet` runs the real ones."""
    files = {
        "nnunetv2/preprocessing/resampling/default_resampling.py": f"def {RESAMPLE}(): ...",
        "scipy/ndimage.py": "",
        "scipy/__init__.py": "",
        "nnunetv2/__init__.py": "",
        "torch.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    code = f"""
import sys, scipy.ndimage, nnunetv2
assert "voxlane" not in sys.modules
from nnunetv2.preprocessing.resampling.default_resampling import {RESAMPLE} as function
print(function.__code__.co_filename)
"""
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{Path(voxlane.__file__).parents[1]}")
    with accelerate():
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{voxlane._routing.__file__}\n", "")
