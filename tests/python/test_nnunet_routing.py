"""nnU-Net's routes open and close cleanly, and give way to a program's own patches."""

import os
import subprocess
import sys
from functools import wraps
from pathlib import Path

import pytest
import torch
from batchgenerators.augmentations import utils
from batchgeneratorsv2.transforms.spatial import spatial
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from nnunet_cases import (
    AUGMENT,
    EXPORT,
    RESAMPLE,
    assert_falls_back,
    atlas,
    augmenting,
    dataset,
    exporting,
    logits,
    resampling,
)
from nnunetv2.preprocessing.resampling import default_resampling
from nnunetv2.utilities.label_handling.label_handling import LabelManager

import voxlane
import voxlane.ndimage
import voxlane.torch
from voxlane.nnunet import accelerate

CALLS = {
    "image": (lambda: resampling(logits(1, "f4")), RESAMPLE),
    "labels": (lambda: resampling(atlas()[:1] % 3, is_seg=True, order=1), RESAMPLE),
    "nearest": (lambda: resampling(atlas(), is_seg=True, order=0), RESAMPLE),
    "export": (lambda: exporting(logits(3), dataset(3)), EXPORT),
    "augment": (lambda: augmenting(torch.from_numpy(atlas() % 3)), AUGMENT),
}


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
