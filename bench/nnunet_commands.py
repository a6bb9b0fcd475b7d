"""Runs nnU-Net's own commands on a tiny data set, with and without `voxlane run`.

It prints their times, and fails unless they write the same files. All is kept in out/nnunet.
"""

import importlib
import importlib.metadata
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch

import voxlane
from bench import report
from bench.nnunet import Spacing, difference, plans_handler, shape_at, volume
from voxlane._arrays import Array

FOLDER = Path("out/nnunet").absolute()
DATASET = "Dataset001_Atlas"
RAW, RESULTS, SCANS_TO_PREDICT = FOLDER / "raw", FOLDER / "results", FOLDER / "in"
CONFIGURATION = "3d_fullres"
#: No case has the median spacing, which nnU-Net plans for, so each is resampled.
TRAINING: list[Spacing] = [(1, 1, 1), (1.5, 1.5, 1.5), (2, 2, 2), (6, 1.5, 1.5)]
TESTING: list[Spacing] = [(1, 1, 1)]
#: As a share of an image's range, or of a label map's voxels.
BOUND = 1e-5
LAUNCHERS = {"plain": [], "voxlane": [sys.executable, "-m", "voxlane.cli", "run", "--report"]}


def save(name: str, spacing: Spacing, file: Path) -> None:
    """Write one of the volumes as a scanner with this spacing would have seen it."""
    data = voxlane.interpolate(volume(name)[None, None], shape_at(spacing), mode="nearest-exact")
    file.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(data[0, 0].T, np.diag([*spacing[::-1], 1.0])), file)


def make_data_set() -> dict[str, Any]:
    """Write the scan and the AAL atlas at each spacing, and return the data set's description."""
    for case, spacing in enumerate(TRAINING):
        save("ch2", spacing, RAW / DATASET / f"imagesTr/head{case}_0000.nii.gz")
        save("aal", spacing, RAW / DATASET / f"labelsTr/head{case}.nii.gz")
    for case, spacing in enumerate(TESTING):
        save("ch2", spacing, SCANS_TO_PREDICT / f"head{case}_0000.nii.gz")
    areas = {f"area {label}": label for label in range(1, int(volume("aal").max()) + 1)}
    description = {
        "channel_names": {"0": "T1"},
        "labels": {"background": 0, **areas},
        "numTraining": len(TRAINING),
        "file_ending": ".nii.gz",
    }
    (RAW / DATASET / "dataset.json").write_text(json.dumps(description))
    return description


def make_model(plans_file: Path, description: dict[str, Any]) -> None:
    """Save the network that nnU-Net planned as training would, but with seeded, random weights."""
    trainer = importlib.import_module("nnunetv2.training.nnUNetTrainer.nnUNetTrainer")
    plans = plans_handler.PlansManager(str(plans_file))
    torch.manual_seed(0)
    network = trainer.nnUNetTrainer.build_network_architecture(
        plans, plans.get_configuration(CONFIGURATION), 1, len(description["labels"])
    )
    model = RESULTS / DATASET / f"nnUNetTrainer__nnUNetPlans__{CONFIGURATION}"
    (model / "fold_0").mkdir(parents=True)
    shutil.copy(plans_file, model / "plans.json")
    (model / "dataset.json").write_text(json.dumps(description))
    checkpoint = {
        "network_weights": network.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
    }
    torch.save(checkpoint, model / "fold_0/checkpoint_final.pth")


def run(side: str, command: str, arguments: str, routes: list[str]) -> float:
    """Run one of nnU-Net's commands in a side's folder, and return its seconds."""
    folder = FOLDER / side
    folder.mkdir(exist_ok=True)
    paths = {"raw": RAW, "preprocessed": folder / "preprocessed", "results": RESULTS}
    environment = os.environ | {f"nnUNet_{name}": str(path) for name, path in paths.items()}
    line = [*LAUNCHERS[side], str(Path(sys.executable).with_name(command)), *arguments.split()]
    start = time.perf_counter()
    done = subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    if LAUNCHERS[side]:
        counts = done.stderr[done.stderr.index("voxlane: ") :]
        print(f"\n{command}\n{counts}", end="", flush=True)
        if ", 0 left to nnU-Net" not in counts or not all(name in counts for name in routes):
            raise SystemExit(f"expected {' and '.join(routes)} to be routed, and nothing left")
    return seconds


def differences(ours: Path, theirs: Path) -> list[float]:
    """Compare two files' arrays. All else in them must be equal."""
    if ours.suffix == ".b2nd":
        blosc2 = importlib.import_module("blosc2")
        return [difference(*(blosc2.open(file, "r")[:] for file in (ours, theirs)))]
    if ours.name.endswith(".nii.gz"):
        images = [nibabel.Nifti1Image.from_filename(file) for file in (ours, theirs)]
        np.testing.assert_equal(*(image.header.binaryblock for image in images))
        arrays: list[Array] = [np.asarray(image.dataobj) for image in images]
        return [difference(*arrays)]
    read = pickle.loads if ours.suffix == ".pkl" else bytes
    np.testing.assert_equal(read(ours.read_bytes()), read(theirs.read_bytes()), str(ours))
    return []


def compare_files() -> None:
    """Print how far each array differs, and fail if one differs by more than the bound."""
    theirs, ours = (
        {file.relative_to(FOLDER / side) for file in (FOLDER / side).rglob("*") if file.is_file()}
        for side in LAUNCHERS
    )
    if ours != theirs:
        raise SystemExit(f"only one side wrote {sorted(map(str, ours ^ theirs))}")
    errors = [
        (file, error)
        for file in sorted(ours)
        for error in differences(FOLDER / "voxlane" / file, FOLDER / "plain" / file)
    ]
    print(f"\nBoth wrote the same {len(ours)} files. Their arrays differ by:")
    for file, error in errors:
        print(f"{error:8.1g} {file}")
    if not all(error <= BOUND for _, error in errors):
        raise SystemExit(f"expected at most {BOUND}")


def main() -> None:
    """Plan, preprocess and predict on both sides."""
    print(
        f"{report.machine(os.cpu_count() or 1)}, nnU-Net {importlib.metadata.version('nnunetv2')}"
    )
    shutil.rmtree(FOLDER, ignore_errors=True)
    description = make_data_set()
    times = {}

    command, arguments = "nnUNetv2_plan_and_preprocess", f"-d 1 -c {CONFIGURATION} -npfp 2 -np 2"
    routes = ["resample_data_or_seg"]
    times[command] = [run(side, command, arguments, routes) for side in LAUNCHERS]

    make_model(FOLDER / "plain/preprocessed" / DATASET / "nnUNetPlans.json", description)
    command = "nnUNetv2_predict"
    arguments = f"-i ../in -o out -d 1 -c {CONFIGURATION} -f 0 -device cpu --disable_tta"
    routes += ["convert_predicted_logits_to_segmentation_with_correct_shape"]
    times[command] = [
        run(side, command, f"{arguments} -npp 1 -nps 1", routes) for side in LAUNCHERS
    ]

    print("\n| Command | Alone, s | Under `voxlane run`, s |\n| --- | ---: | ---: |")
    for command, (plain, routed) in times.items():
        print(f"| `{command}` | {plain:.1f} | {routed:.1f} |")
    compare_files()


if __name__ == "__main__":
    main()
