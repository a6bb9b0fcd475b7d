"""nnU-Net's step from logits to labels, without the resampled logits.

nnU-Net's own functions still find the spacings, undo the crop and the transpose, and write the
files. They are handed managers whose resampling yields the labels at once.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

import voxlane
from voxlane._arrays import Array
from voxlane._core import Error
from voxlane._routing import Delegation
from voxlane.nnunet import _resampling
from voxlane.nnunet._resampling import Shape
from voxlane.nnunet._sources import expect_known

MODULE = "nnunetv2.inference.export_prediction"

#: Above this logit, float32's sigmoid exceeds one half.
_LEAST_LOGIT = 1.5 * 2.0**-24
#: The logits of regions are resampled this many at a time, so that they stay in the cache.
_SLAB_ELEMENTS = 1 << 18


class _Overlay:
    """An object with some of its attributes replaced."""

    def __init__(self, base: object, **replaced: object) -> None:
        vars(self).update(replaced, _base=base)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


def export(
    predicted_logits: Any,
    plans_manager: Any,
    configuration_manager: Any,
    label_manager: Any,
    properties_dict: dict[str, Any],
    return_probabilities: bool = False,
    num_threads_torch: int = 0,
) -> Delegation:
    """Stands in for `convert_predicted_logits_to_segmentation_with_correct_shape`."""
    expect_known(sys.modules[MODULE], "convert_predicted_logits_to_segmentation_with_correct_shape")
    shape = properties_dict["shape_after_cropping_and_before_resampling"]
    _expect_logits(predicted_logits, shape, label_manager)
    if not return_probabilities:
        configuration, labels = _fused(configuration_manager, label_manager)
        return Delegation(configuration_manager=configuration, label_manager=labels)
    # The probabilities are wanted whole, and their resampling has a route of its own.
    if label_manager.has_regions:
        return Delegation()
    return Delegation(
        label_manager=_Overlay(label_manager, convert_probabilities_to_segmentation=_most_probable)
    )


def export_for_next_stage(
    predicted: Any,
    target_shape: Sequence[int],
    output_file: str,
    plans_manager: Any,
    configuration_manager: Any,
    properties_dict: dict[str, Any],
    dataset_json_dict_or_file: dict[str, Any] | str,
    num_threads_torch: int = 0,
    dataset_class: Any = None,
) -> Delegation:
    """Stands in for the cascade's `resample_and_save`."""
    module, dataset = sys.modules[MODULE], dataset_json_dict_or_file
    expect_known(module, "resample_and_save")
    label_manager = plans_manager.get_label_manager(
        module.load_json(dataset) if isinstance(dataset, str) else dataset
    )
    _expect_logits(predicted, target_shape, label_manager)
    configuration, labels = _fused(configuration_manager, label_manager)
    plans = _Overlay(plans_manager, get_label_manager=lambda _: labels)
    return Delegation(plans_manager=plans, configuration_manager=configuration)


def _expect_logits(logits: Any, shape: Sequence[int], label_manager: Any) -> None:
    array = logits.numpy() if isinstance(logits, torch.Tensor) else logits
    _resampling.checked_shape(array, shape)
    if array.dtype not in (np.float16, np.float32, np.float64):
        raise Error(f"the logits' type is {array.dtype}")
    expect_known(label_manager, "convert_probabilities_to_segmentation")
    if len(array) != label_manager.num_segmentation_heads:
        raise Error("the logits have not one channel for each label or region")


def _fused(configuration: Any, labels: Any) -> tuple[_Overlay, _Overlay]:
    """Return managers of which the first resamples logits to labels, and the second keeps those."""
    module, resample = sys.modules[_resampling.MODULE], configuration.resampling_fn_probabilities
    if getattr(resample, "func", None) is not module.resample_data_or_seg_to_shape or resample.args:
        name = getattr(getattr(resample, "func", resample), "__name__", "a function of their own")
        raise Error(f"the plans resample with {name}")
    expect_known(module, "resample_data_or_seg_to_shape", "resample_data_or_seg")
    expect_known(module, "resize", "map_coordinates")
    expect_known(labels, "convert_logits_to_segmentation", "apply_inference_nonlin")
    options = {name: p.default for name, p in inspect.signature(resample).parameters.items()}
    if options["is_seg"] or (options["order"], options["order_z"]) != (1, 0):
        raise Error("the plans do not resample logits with order 1, and order 0 across slices")
    if labels.has_regions and labels.inference_nonlin is not torch.sigmoid:
        raise Error("the regions' nonlinearity is not the sigmoid")
    regions = [int(label) for label in labels.regions_class_order] if labels.has_regions else None
    choose = _argmax if regions is None else partial(_paint_regions, regions)

    def segment(logits: Any, new_shape: Iterable[int], old_spacing: Any, new_spacing: Any) -> Array:
        logits = np.asarray(logits)
        shape = _resampling.checked_shape(logits, new_shape)
        separate, thick = module.determine_do_sep_z_and_axis(
            options["force_separate_z"],
            old_spacing,
            new_spacing,
            options["separate_z_anisotropy_threshold"],
        )
        # Slices are picked last, as labels, since to pick those of the logits would copy them.
        labels = _resampling.resize_by_slices(choose, logits, shape, thick if separate else None)
        return labels[0]  # type: ignore[no-any-return]

    return (
        _Overlay(configuration, resampling_fn_probabilities=segment),
        _Overlay(labels, convert_logits_to_segmentation=lambda segmentation: segmentation),
    )


def _argmax(logits: Array, shape: Shape) -> Array:
    labels = np.empty((1, *shape), np.min_scalar_type(len(logits) - 1))
    voxlane.interpolate_argmax(logits[None], shape, out=labels)
    return labels


def _most_probable(probabilities: torch.Tensor) -> Array:
    return _argmax(probabilities.numpy(), tuple(probabilities.shape[1:]))[0]  # type: ignore[no-any-return]


def _paint_regions(regions: list[int], logits: Array, shape: Shape) -> Array:
    """Give each voxel the label of the last region whose probability exceeds one half."""
    labels = np.zeros(shape, np.min_scalar_type(max(regions)))
    depth = max(1, _SLAB_ELEMENTS // (len(regions) * labels[0].size))
    # In float32, logits that cancel would leave errors above the least logit.
    buffer = np.empty((len(regions), depth, *shape[1:]), np.float64)
    for first in range(0, len(labels), depth):
        slab = labels[first : first + depth]
        resampled = _resampling.zoom(logits, shape, "linear", buffer[:, : len(slab)], first)
        for label, inside in zip(regions, resampled > _LEAST_LOGIT, strict=True):
            np.copyto(slab, label, where=inside)
    return labels[None]
