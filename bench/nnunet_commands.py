"""Runs nnU-Net's own commands on a tiny data set, with and without `voxlane run`.

It prints their times, and fails unless they write the same files. All is kept in out/nnunet.
"""

import contextlib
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
import voxlane.nnunet
from bench import report
from bench.nnunet import FILE, Spacing, difference, exporting, plans_handler, shape_at, volume
from voxlane._arrays import Array

FOLDER = Path("out/nnunet").absolute()
DATASET = "Dataset001_Atlas"
CONFIGURATION = "3d_fullres"
RAW, RESULTS, SCAN = FOLDER / "raw", FOLDER / "results", FOLDER / "in/head_0000.nii.gz"
MODEL = RESULTS / DATASET / f"nnUNetTrainer__nnUNetPlans__{CONFIGURATION}"
PREDICTION = Path("out/head.nii.gz")
#: No case has the median spacing, which nnU-Net plans for, so each is resampled.
TRAINING: list[Spacing] = [(1, 1, 1), (1.5, 1.5, 1.5), (2.5, 2.5, 2.5), (7, 2, 2)]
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
    save("ch2", FILE, SCAN)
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
    (MODEL / "fold_0").mkdir(parents=True)
    shutil.copy(plans_file, MODEL / "plans.json")
    (MODEL / "dataset.json").write_text(json.dumps(description))
    checkpoint = {
        "network_weights": network.state_dict(),
        "trainer_name": "nnUNetTrainer",
        "init_args": {"configuration": CONFIGURATION},
    }
    torch.save(checkpoint, MODEL / "fold_0/checkpoint_final.pth")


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


def expect_close(name: str, error: float) -> None:
    print(f"{error:8.1e} {name}")
    if not error <= BOUND:
        raise SystemExit(f"expected a difference of at most {BOUND}")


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
        if file == PREDICTION:
            print(f"{error:8.1e} {file}, whose steps are checked below")
        else:
            expect_close(str(file), error)


def compare_predictions() -> None:
    """Hold each step of the prediction to the bound, and show that no other step differs.

    No bound holds through a network, which turns the last bits of its input into other labels at
    near ties. So each side's file must follow from its input, by nnU-Net's network and our export.
    """
    inference = importlib.import_module("nnunetv2.inference.predict_from_raw_data")
    torch.set_num_threads(os.cpu_count() or 1)
    with contextlib.redirect_stdout(None):
        model = inference.nnUNetPredictor(
            use_mirroring=False, device=torch.device("cpu"), allow_tqdm=False
        )
    model.initialize_from_trained_model_folder(str(MODEL), [0])
    plans, configuration = model.plans_manager, model.configuration_manager
    preprocessor = configuration.preprocessor_class(verbose=False)
    case = [str(SCAN)], None, plans, configuration, model.dataset_json
    theirs, _, properties = preprocessor.run_case(*case)
    with voxlane.nnunet.accelerate():
        ours, _, _ = preprocessor.run_case(*case)
    print()
    expect_close("the network's input", difference(ours, theirs))
    for side, image in zip(LAUNCHERS, (theirs, ours), strict=True):
        logits = model.predict_logits_from_preprocessed_data(torch.from_numpy(image))
        with voxlane.nnunet.accelerate():
            exporting.export_prediction_from_logits(
                logits, properties, configuration, plans, model.dataset_json, str(FOLDER / "export")
            )
        (error,) = differences(FOLDER / "export.nii.gz", FOLDER / side / PREDICTION)
        expect_close(f"{side}/{PREDICTION}, from our export of the logits for its input", error)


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
    compare_predictions()


if __name__ == "__main__":
    main()
