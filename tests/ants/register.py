"""Registers two real brains with ANTs, and applies the result in both directions.

It runs in ANTs' own environment, and leaves in a folder all that compare.py needs.
"""

import json
import sys
from pathlib import Path

import ants

SCANS = Path("/usr/share/mricron/templates")
INTERPOLATORS = {
    "linear": "linear",
    "spline3": "bSpline",
    "nearest": "nearestNeighbor",
    "label": "genericLabel",
}
#: A human and a macaque, each with an atlas, and the spacing that each is brought to.
BRAINS = {"fixed": ("ch2bet", "aal", 2), "moving": ("inia19-t1-brain", "inia19-NeuroMaps", 1)}

folder = Path(sys.argv[1])
for role, (scan, atlas, spacing) in BRAINS.items():
    image = ants.resample_image(ants.image_read(f"{SCANS}/{scan}.nii.gz"), [spacing] * 3)
    labels = ants.image_read(f"{SCANS}/{atlas}.nii.gz")
    labels = ants.resample_image_to_target(labels, image, "nearestNeighbor")
    for each in (image, labels):  # Both then have a human's size, from which ANTs can start.
        each.set_spacing((2, 2, 2) if role == "fixed" else (2.2, 2.2, 2.4))
    ants.image_write(image, f"{folder}/{role}.nii.gz")
    # Each label takes ANTs a pass of its own, and the macaque has hundreds.
    ants.image_write(labels.new_image_like(labels.numpy() % 16), f"{folder}/{role}-atlas.nii.gz")

images = {role: ants.image_read(f"{folder}/{role}.nii.gz") for role in BRAINS}
found = ants.registration(
    **images, type_of_transform="SyN", reg_iterations=(20, 10, 0), outprefix=f"{folder}/syn-"
)
warp, matrix = found["fwdtransforms"]
chains = {
    ("moving", "fixed"): [("-t", warp), ("-t", matrix)],
    ("fixed", "moving"): [("--inverse", matrix), ("-t", found["invtransforms"][1])],
}
cases = []
for (source, target), chain in chains.items():
    for mode, interpolator in INTERPOLATORS.items():
        path = f"{folder}/{source}{'-atlas' * (mode in ('nearest', 'label'))}.nii.gz"
        result = ants.apply_transforms(
            images[target],
            ants.image_read(path),
            [file for _, file in chain],
            interpolator,
            whichtoinvert=[option == "--inverse" for option, _ in chain],
        )
        ants.image_write(result, expected := f"{folder}/{source}-{mode}-by-ants.nii.gz")
        options = [
            "--like",
            f"{folder}/{target}.nii.gz",
            *(word for link in chain for word in link),
        ]
        cases.append({"input": path, "options": options, "mode": mode, "expected": expected})
(folder / "cases.json").write_text(json.dumps(cases, indent=1))
