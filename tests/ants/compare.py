"""Fails unless `voxlane warp` gives what ANTs' apply_transforms gave in register.py."""

import json
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

from voxlane.cli import main

#: As a share of a scan's range, and of an atlas's voxels, some of which lie on a tie.
BOUND = 1e-4

folder = Path(sys.argv[1])
print("| Input | Mode | Difference |\n| --- | --- | ---: |")
for case in json.loads((folder / "cases.json").read_text()):
    output = case["expected"].replace("by-ants", "by-voxlane")
    command = ["warp", case["input"], output, *case["options"], "--mode", case["mode"], "--force"]
    assert main(command) == 0
    ours, theirs = nib.load(output), nib.load(case["expected"])
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-5)
    ours, theirs = ours.get_fdata(), theirs.get_fdata()
    assert (theirs != 0).mean() > 0.05, "the registration has lost the brain"
    is_atlas = "atlas" in case["input"]
    error = (ours != theirs).mean() if is_atlas else np.abs(ours - theirs).max() / np.ptp(theirs)
    print(f"| {Path(case['input']).name} | {case['mode']} | {error:.1e} |")
    assert error <= BOUND
