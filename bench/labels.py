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
        z, y, x = np.indices(regions.shape) // 16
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
    rivals["nearest"] = partial(job, maps["2000 int64"], "nearest")
    times = race(rivals | {"linear": partial(job, atlas(117).astype(np.float32), "linear")}, 2)
    return [f"{times['linear']:.1f}", *(f"{times[name] / times['linear']:.2f}" for name in rivals)]


@cache
def scores(kind: str) -> torch.Tensor:
    """Return scores for the atlas at 1.5 mm, from those that a network gives to mere noise."""
    labels = voxlane.interpolate(atlas(117) % CLASSES, (121, 145, 121), mode="label")
    one_hot = (labels == np.arange(CLASSES).reshape(-1, 1, 1, 1)).astype(np.float32)
    noise = torch.randn(one_hot.shape, generator=torch.manual_seed(0))
    if kind == "smooth":
        return 16 * torch.from_numpy(voxlane.gaussian_filter(one_hot, 1.0)) - 4 + noise / 2
    return 8 * torch.from_numpy(one_hot) + noise if kind == "rough" else noise


def time_argmax(kind: str, dtype: torch.dtype, layout: torch.memory_format) -> list[str]:
    """Return PyTorch's milliseconds and voxlane's, their ratio, and voxlane's peak memory."""
    input, size = scores(kind).to(dtype, memory_format=layout), atlas(2).shape[2:]
    ours = partial(vt.interpolate_argmax, input, size)
    if not torch.equal(ours(), vt.interpolate(input, size, mode="linear").argmax(1)):
        raise SystemExit("the argmax is wrong")
    rivals: dict[str, Callable[[], object]] = {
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
    "argmax_smooth": partial(time_argmax, "smooth", torch.float32, torch.contiguous_format),
    "argmax_smooth_f16": partial(time_argmax, "smooth", torch.float16, torch.contiguous_format),
    "argmax_smooth_last": partial(time_argmax, "smooth", torch.float32, torch.channels_last_3d),
    "argmax_rough": partial(time_argmax, "rough", torch.float32, torch.contiguous_format),
    "argmax_rough_f16": partial(time_argmax, "rough", torch.float16, torch.contiguous_format),
    "argmax_noise": partial(time_argmax, "noise", torch.float32, torch.contiguous_format),
}


def main(only: str) -> None:
    """Print the two tables."""
    if not any(re.search(only, name) for name in [*JOBS, *ARGMAXES]):
        raise SystemExit(f"no row of labels matches {only!r}")
    voxlane.set_num_threads(torch.get_num_threads())
    print(report.machine(torch.get_num_threads()))
    report.print_table(
        ["Row", "linear, ms", *(f"{count} {dtype}" for count, dtype in LABELS), "int64 by nearest"],
        {name: partial(time_labels, job) for name, job in JOBS.items()},
        only,
    )
    report.print_table(
        ["Row", "PyTorch, ms", "voxlane, ms", "Over PyTorch", "Memory over the result"],
        ARGMAXES,
        only,
    )
