"""Times nnU-Net's own functions on a real scan and atlas, with and without `accelerate`."""

import importlib
import importlib.metadata
import re
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import nibabel
import numpy as np
import torch

import voxlane
import voxlane.nnunet
from bench import report
from bench.memory import peak_bytes
from bench.timing import race
from bench.volumes import SCANS, THREADS
from voxlane._arrays import Array

resampling, exporting, plans_handler, spatial = map(
    importlib.import_module,
    [
        "nnunetv2.preprocessing.resampling.default_resampling",
        "nnunetv2.inference.export_prediction",
        "nnunetv2.utilities.plans_handling.plans_handler",
        "batchgeneratorsv2.transforms.spatial.spatial",
    ],
)
Call = Callable[..., Any]
Spacing = tuple[float, float, float]

#: Millimetres between voxels. The files have the first.
FILE: Spacing = (1, 1, 1)
COARSE: Spacing = (1.5, 1.5, 1.5)
FINE: Spacing = (0.8, 0.8, 0.8)
THICK: Spacing = (5, 1, 1)
THICK_PLAN: Spacing = (4, 0.8, 0.8)


@cache
def volume(name: str) -> Array:
    """Return a volume of 181 x 217 x 181 voxels as nnU-Net reads it, with the slices first."""
    return np.asarray(nibabel.Nifti1Image.from_filename(SCANS / f"{name}.nii.gz").dataobj).T


def shape_at(spacing: Spacing) -> tuple[int, ...]:
    return tuple(round(n / step) for n, step in zip(volume("ch2").shape, spacing, strict=True))


def head(spacing: Spacing) -> Array:
    """Return a normalized T1 scan."""
    scan = voxlane.interpolate(volume("ch2")[None, None], shape_at(spacing), mode="nearest-exact")[
        0
    ]
    return np.ascontiguousarray((scan - scan.mean()) / scan.std(), np.float32)


def atlas(spacing: Spacing) -> Array:
    """Return Brodmann's areas, numbered from 0 for the background to 41."""
    areas = np.unique(volume("brodmann"), return_inverse=True)[1].astype(np.int16)
    labels = voxlane.interpolate(areas[None, None], shape_at(spacing), mode="nearest-exact")[0]
    return np.ascontiguousarray(labels)


def logits_of(masks: Array) -> Array:
    """Return what a trained network might: about 6 inside each mask and -6 outside, with noise."""
    noise = np.random.default_rng(0).standard_normal(masks.shape, np.float32)
    steps = np.float32(12) * masks - 6 + 3 * noise
    return voxlane.gaussian_filter(steps[None], 1, dtype=np.float16)[0]  # type: ignore[no-any-return]


def preprocess(data: Array, old: Spacing, new: Spacing) -> Call:
    is_seg = data.dtype.kind == "i"
    options = {"is_seg": is_seg, "order": 1 if is_seg else 3, "force_separate_z": None}
    resample = resampling.resample_data_or_seg_to_shape
    return partial(resample, data, shape_at(new), old, new, **options)


def export(logits: Array, old: Spacing, new: Spacing, dataset: dict[str, Any]) -> Call:
    options = {"is_seg": False, "order": 1, "order_z": 0, "force_separate_z": None}
    configuration = {
        "architecture": {},
        "spacing": old,
        "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
        "resampling_fn_probabilities_kwargs": options,
    }
    axes = dict.fromkeys(["transpose_forward", "transpose_backward"], (0, 1, 2))
    plans = plans_handler.PlansManager({"label_manager": "LabelManager", **axes})
    properties = {
        "spacing": new,
        "shape_before_cropping": shape_at(new),
        "shape_after_cropping_and_before_resampling": shape_at(new),
        "bbox_used_for_cropping": [[0, n] for n in shape_at(new)],
    }
    return partial(
        exporting.convert_predicted_logits_to_segmentation_with_correct_shape,
        logits,
        plans,
        plans_handler.ConfigurationManager(configuration),
        plans.get_label_manager(dataset),
        properties,
        num_threads_torch=max(THREADS),
    )


def export_classes(old: Spacing, new: Spacing, trained: bool = True) -> Call:
    labels = atlas(old)
    classes = range(labels.max() + 1)
    masks = np.concatenate([(labels == label) & trained for label in classes])
    names = {str(label) if label else "background": label for label in classes}
    return export(logits_of(masks), old, new, {"labels": names})


def export_with_probabilities(old: Spacing, new: Spacing) -> Call:
    call = partial(export_classes(old, new), return_probabilities=True)
    return lambda: call()[0]


def export_regions(old: Spacing, new: Spacing) -> Call:
    masks = np.concatenate([atlas(old) >= least for least in (1, 15, 30)])
    names = {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "centre": [3]}
    return export(logits_of(masks), old, new, {"labels": names, "regions_class_order": [1, 2, 3]})


def augment() -> Call:
    """Turn and scale a patch of 205 voxels a side to 128, with the options of nnU-Net's trainer."""
    margins = [(0, 0), (12, 12), (0, 0), (12, 12)]
    patch = torch.from_numpy(np.pad(atlas(FILE)[:, :, 6:211], margins, constant_values=-1))
    transform = spatial.SpatialTransform(
        (128, 128, 128),
        patch_center_dist_from_border=0,
        random_crop=False,
        p_rotation=1,
        rotation=0.3,
        p_scaling=1,
        scaling=1.1,
        border_mode_seg="constant",
        padding_value_seg=-1,
    )
    parameters = transform.get_parameters(image=patch)
    return lambda: transform.apply({"segmentation": patch}, **parameters)["segmentation"].numpy()


#: Each row's call, and how far the results may differ: a share of the range, or of the voxels.
ROWS: dict[str, tuple[Callable[[], Call], float]] = {
    "image_shrink": (lambda: preprocess(head(FILE), FILE, COARSE), 1e-5),
    "image_grow": (lambda: preprocess(head(FILE), FILE, FINE), 1e-5),
    "image_thick": (lambda: preprocess(head(THICK), THICK, THICK_PLAN), 1e-5),
    "labels_shrink": (lambda: preprocess(atlas(FILE), FILE, COARSE), 1e-5),
    "labels_grow": (lambda: preprocess(atlas(FILE), FILE, FINE), 1e-5),
    "labels_thick": (lambda: preprocess(atlas(THICK), THICK, THICK_PLAN), 1e-5),
    "export": (lambda: export_classes(COARSE, FILE), 1e-5),
    "export_noise": (lambda: export_classes(COARSE, FILE, trained=False), 1e-5),
    "export_thick": (lambda: export_classes(THICK_PLAN, THICK), 1e-5),
    "export_regions": (lambda: export_regions(COARSE, FILE), 1e-5),
    "export_probabilities": (lambda: export_with_probabilities(COARSE, FILE), 1e-5),
    "augment": (augment, 2e-4),
}


def difference(result: Array, expected: Array) -> float:
    """Return the largest error as a share of the range, or the share of labels that differ."""
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        raise AssertionError(f"the result is {result.shape} of {result.dtype}")
    if expected.dtype.kind == "f":
        return float(np.abs(result - expected).max() / np.ptp(expected))
    return float(np.mean(result != expected))


def measure(make: Callable[[], Call], bound: float) -> list[str]:
    """Check a row's result, and return its cells. nnU-Net's call is too slow to repeat."""
    call = make()

    def timed() -> tuple[Array, float]:
        start = time.perf_counter()
        return call(), 1e3 * (time.perf_counter() - start)

    (expected, theirs), their_bytes = peak_bytes(timed)
    with voxlane.nnunet.accelerate() as handle:
        ours = race({"": call}, 1)[""]
        result, our_bytes = peak_bytes(call)
    if handle.fallbacks or not handle.routed:
        raise AssertionError(handle)
    error = difference(result, expected)
    if not error <= bound:
        raise AssertionError(f"the results differ by {error}, expected at most {bound}")
    memory = f"{their_bytes / 2**20:.0f} / {our_bytes / 2**20:.0f}"
    return [f"{theirs:.0f}", f"{ours:.1f}", f"{theirs / ours:.0f}x", memory, f"{error:.1g}"]


def main(only: str) -> None:
    """Print the table."""
    if not any(re.search(only, name) for name in ROWS):
        raise SystemExit(f"no row of nnunet matches {only!r}")
    voxlane.set_num_threads(max(THREADS))
    torch.set_num_threads(max(THREADS))
    print(f"{report.machine(max(THREADS))}, nnU-Net {importlib.metadata.version('nnunetv2')}")
    columns = ["Row", "nnU-Net, ms", "voxlane, ms", "Faster", "Added MiB", "Difference"]
    report.print_table(columns, {name: partial(measure, *row) for name, row in ROWS.items()}, only)
