"""Times the label mode beside float32 linear, and the fused argmax beside PyTorch, on an atlas."""

import re
from collections.abc import Callable
from functools import cache, partial

import nibabel
import numpy as np
import torch
from nibabel.eulerangles import euler2mat
from torch.nn import functional

import voxlane
import voxlane.torch as vt
from bench import report
from bench.memory import peak_over_results
from bench.timing import race
from bench.volumes import SCANS
from voxlane._arrays import Array

CLASSES = 40


@cache
def atlas(labels: int) -> Array:
    """Return the AAL atlas of 117 labels, as a mask, or cut by a lattice into more."""
    image = nibabel.Nifti1Image.from_filename(SCANS / "aal.nii.gz")
    regions = np.ascontiguousarray(image.dataobj, np.int64)
    if labels == 2:
        return (regions > 0).astype(np.int64)[None, None]
    if labels > 117:
        z, y, x = (index // 16 for index in np.indices(regions.shape, sparse=True))
        pieces = np.where(regions > 0, regions + 128 * (x + 16 * (y + 16 * z)), 0)
        regions = np.unique(pieces, return_inverse=True)[1].reshape(regions.shape) % labels
    return regions[None, None]


@cache
def turn() -> Array:
    return np.column_stack([euler2mat(0.3, -0.2, 0.25), np.zeros(3)]).astype(np.float32)[None]


@cache
def field() -> Array:
    coarse = np.random.default_rng(0).normal(0, 3, (1, 3, 8, 9, 8)).astype(np.float32)
    smooth = voxlane.interpolate(coarse, atlas(2).shape[2:], mode="cubic")
    return np.ascontiguousarray(np.moveaxis(smooth, 1, -1))


JOBS: dict[str, Callable[[Array, str], Array]] = {
    "halve": lambda x, mode: voxlane.interpolate(x, None, 0.5, mode),
    "shrink": lambda x, mode: voxlane.interpolate(x, (145, 174, 145), None, mode),
    "grow": lambda x, mode: voxlane.interpolate(x, (226, 271, 226), None, mode),
    "slices": lambda x, mode: voxlane.interpolate(x, (181, 271, 226), None, mode),
    "turn": lambda x, mode: voxlane.affine_sample(x, turn(), x.shape[2:], mode),
    "warp": lambda x, mode: voxlane.grid_sample(x, field(), mode, coords="displacement"),
}
LABELS = [(2, "uint8"), (117, "uint8"), (2000, "int16"), (2000, "float32"), (2000, "int64")]


def time_labels(job: Callable[[Array, str], Array]) -> list[str]:
    """Return float32 linear's milliseconds, and each label map's time as a multiple of them."""
    maps = {f"{count} {dtype}": atlas(count).astype(dtype) for count, dtype in LABELS}
    share = job(atlas(2).astype(np.float32), "linear")
    clear = np.abs(share - 0.5) > 1e-4
    if not np.array_equal(job(maps["2 uint8"], "label")[clear], share[clear] > 0.5):
        raise SystemExit("the label mode's result is wrong")
    rivals = {name: partial(job, labels, "label") for name, labels in maps.items()}
    times = race(rivals | {"linear": partial(job, atlas(117).astype(np.float32), "linear")}, 1)
    return [f"{times['linear']:.1f}", *(f"{times[name] / times['linear']:.2f}" for name in maps)]


@cache
def scores(noise: float) -> torch.Tensor:
    """Return what a network might say of the atlas at 1.5 mm: 12 inside a class, -4 far from it."""
    labels = voxlane.interpolate(atlas(117) % CLASSES, (121, 145, 121), mode="label")
    one_hot = (labels == np.arange(CLASSES).reshape(-1, 1, 1, 1)).astype(np.float32)
    smooth = torch.from_numpy(voxlane.gaussian_filter(one_hot, 1.0))
    return 16 * smooth - 4 + noise * torch.randn(smooth.shape, generator=torch.manual_seed(0))


def time_argmax(noise: float, dtype: torch.dtype, layout: torch.memory_format) -> list[str]:
    """Return PyTorch's milliseconds and voxlane's, their ratio, and voxlane's peak memory."""
    input, size = scores(noise).to(dtype, memory_format=layout), atlas(2).shape[2:]
    ours = partial(vt.interpolate_argmax, input, size)
    if not torch.equal(ours(), vt.interpolate(input, size, mode="linear").argmax(1)):
        raise SystemExit("the argmax is wrong")
    rivals = {
        "voxlane": ours,
        "PyTorch": lambda: functional.interpolate(input, size, mode="trilinear").argmax(1),
    }
    times = race(rivals, 0, least_turns=3)
    return [
        f"{times['PyTorch']:.0f}",
        f"{times['voxlane']:.1f}",
        f"{times['PyTorch'] / times['voxlane']:.0f}x",
        f"{peak_over_results(lambda: [ours()]):.2f}",
    ]


ARGMAXES = {
    f"argmax_{kind}_{name}{suffix}": partial(time_argmax, noise, dtype, layout)
    for kind, noise in [("atlas", 0.5), ("noise", 100)]
    for name, dtype in [("f32", torch.float32), ("f16", torch.float16)]
    for suffix, layout in [("", torch.contiguous_format), ("_last", torch.channels_last_3d)]
}


def main(only: str) -> None:
    """Print the two tables."""
    if not any(re.search(only, name) for name in [*JOBS, *ARGMAXES]):
        raise SystemExit(f"no row of labels matches {only!r}")
    voxlane.set_num_threads(torch.get_num_threads())
    print(report.machine(torch.get_num_threads()))
    report.print_table(
        ["Row", "linear, ms", *(f"{count} {dtype}" for count, dtype in LABELS)],
        {name: partial(time_labels, job) for name, job in JOBS.items()},
        only,
    )
    report.print_table(
        ["Row", "PyTorch, ms", "voxlane, ms", "Over PyTorch", "Memory over the result"],
        ARGMAXES,
        only,
    )
