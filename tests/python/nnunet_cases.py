"""Calls of the installed nnU-Net, on small crops of a real scan and atlas."""

from functools import cache, partial

import nibabel as nib
import numpy as np
import pytest
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from nnunetv2.inference import export_prediction
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape
from nnunetv2.utilities.label_handling.label_handling import LabelManager
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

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


def augmenting(labels, margins=(3, 3, 3), **options):
    """Return a call that turns and scales a patch so far that it reaches outside."""
    options = {"p_rotation": 1, "p_scaling": 1, "rotation": 0.4, "scaling": 1.3, **options}
    patch = [n - margin for n, margin in zip(labels.shape[1:], margins, strict=False)]
    transform = SpatialTransform(patch, 0, False, **options)
    parameters = transform.get_parameters(image=labels)
    return lambda: transform.apply({"segmentation": labels}, **parameters)["segmentation"]
