"""MONAI's own layers and transforms, unchanged, timed with and without voxlane's routes."""

import functools
import statistics
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import voxlane.monai
import voxlane.torch as vt
from bench.timing import race

# MONAI 1.6 fails to import without this decorator, which PyTorch 2.16 lacks. Nothing here uses it.
vars(torch.jit).setdefault("interface", lambda cls: cls)

from monai.data.meta_tensor import MetaTensor  # noqa: E402
from monai.losses.dice import DiceLoss  # noqa: E402
from monai.networks.blocks.warp import DVF2DDF, Warp  # noqa: E402
from monai.networks.nets.segresnet import SegResNet  # noqa: E402
from monai.transforms.io.array import LoadImage  # noqa: E402
from monai.transforms.spatial.array import Affine, Rotate, Spacing  # noqa: E402

Shape = tuple[int, ...]
#: Does the job once, and returns its results and gradients.
Job = Callable[[], list[Tensor]]
SCANS = Path("/usr/share/mricron/templates")
VOLUME = (80, 96, 112)
TIMES = "\N{MULTIPLICATION SIGN}"


@functools.cache
def load(name: str) -> Any:
    """Return one of Debian's mricron-data, as MONAI's loader does."""
    return LoadImage(ensure_channel_first=True)(SCANS / f"{name}.nii.gz")


def _smooth_field(shape: Shape, dtype: torch.dtype) -> Tensor:
    """Return displacements of a few voxels, as a registration finds them."""
    coarse = 3 * torch.randn(1, 3, 5, 6, 7, dtype=dtype)
    return F.interpolate(coarse, shape, mode="trilinear").requires_grad_()


def _differentiated(layer: Callable[..., Tensor], *inputs: Tensor) -> Job:
    grad = torch.randn_like(inputs[0])

    def job() -> list[Tensor]:
        output = layer(*inputs)
        return [output, *torch.autograd.grad(output, inputs, grad)]

    return job


def warp(shape: Shape, dtype: torch.dtype) -> Job:
    image = torch.randn(1, 1, *shape, dtype=dtype, requires_grad=True)
    return _differentiated(Warp(), image, _smooth_field(shape, dtype))


def dvf2ddf(shape: Shape, dtype: torch.dtype) -> Job:
    return _differentiated(DVF2DDF(), _smooth_field(shape, dtype))


def integrate(velocity: Tensor) -> Tensor:
    """What `DVF2DDF` computes, with no grid to build."""
    field = velocity / 2**7
    for _ in range(7):
        grid = field.movedim(1, -1)
        field = field + vt.grid_sample(field, grid, coords="displacement", indexing="ij")
    return field


def affine(shape: Shape, dtype: torch.dtype) -> Job:
    transform: Any = Affine((0.2, 0.1, -0.3), scale_params=(1.1, 1, 0.9), image_only=True)
    image = MetaTensor(torch.randn(1, *shape, dtype=dtype))
    return lambda: [transform(image)]


def spacing(shape: Shape, dtype: torch.dtype) -> Job:
    transform = Spacing((1.0, 1.0, 1.0))
    millimetres = torch.diag(torch.tensor([1.2, 0.9, 1.5, 1.0]))
    image = MetaTensor(torch.randn(1, *shape, dtype=dtype), affine=millimetres)
    return lambda: [transform(image)]


def segresnet(shape: Shape, dtype: torch.dtype) -> Job:
    network = SegResNet().to(dtype)
    image = torch.randn(1, 1, *shape, dtype=dtype)
    labels = torch.randint(2, (1, 1, *shape))
    dice = DiceLoss(to_onehot_y=True, softmax=True)

    def step() -> list[Tensor]:
        loss = dice(network(image), labels)
        return [loss, *torch.autograd.grad(loss, list(network.parameters()))]

    return step


JOBS: dict[str, tuple[Callable[[Shape, torch.dtype], Job], Shape]] = {
    "`Warp`, forward and backward": (warp, VOLUME),
    "`DVF2DDF`, forward and backward": (dvf2ddf, VOLUME),
    "`SegResNet`, one step": (segresnet, (64, 64, 64)),
}


def _on_scans() -> dict[str, Callable[[], object]]:
    scan, atlas = load("ch2"), load("aal")
    field = _smooth_field(scan.shape[1:], torch.float32)
    transforms: dict[str, tuple[Any, ...]] = {
        "`Spacing` to 1.5, 1.5, 2 mm": (Spacing((1.5, 1.5, 2)), scan),
        "`Spacing` to 0.8 mm": (Spacing(0.8), scan),
        "`Spacing` of labels to 1.5, 1.5, 2 mm": (Spacing((1.5, 1.5, 2), mode="nearest"), atlas),
        "`Affine`": (Affine((0.2, 0.1, -0.3), scale_params=(1.1, 1, 0.9)), scan),
        "`Rotate`": (Rotate((0.2, 0.1, -0.3)), scan),
        "`Warp`": (Warp(), scan[None], field.detach()),
    }
    jobs: dict[str, Callable[[], object]] = {
        name: functools.partial(call[0], *call[1:]) for name, call in transforms.items()
    }
    moving = scan[None].as_tensor().requires_grad_()
    return jobs | {"`Warp`, forward and backward": _differentiated(Warp(), moving, field)}


def _routed(job: Callable[[], object]) -> None:
    with voxlane.monai.accelerate() as handle:
        job()
    assert not handle.fallbacks, handle


def _time_routes() -> None:
    print("| On a real scan | MONAI, ms | Routed, ms | Speed-up |")
    print("| --- | ---: | ---: | ---: |")
    torch.manual_seed(0)
    for name, job in _on_scans().items():
        rivals: dict[str, Callable[[], object]] = {
            "theirs": job,
            "ours": functools.partial(_routed, job),
        }
        before, after = race(rivals, 0).values()
        print(f"| {name} | {before:.0f} | {after:.1f} | {before / after:.0f}{TIMES} |")


def _accelerated(job: Job, indexing: bool = True) -> None:
    with vt.accelerate(indexing=indexing):
        # As after a program's first step, which shows that it reverses its grids by indexing.
        grid = torch.zeros(1, 128, 64, 2, requires_grad=True)[..., [1, 0]]
        F.grid_sample(torch.ones(1, 1, 2, 2), grid, align_corners=True).sum().backward()
        job()


def _time_jobs(seconds: float) -> None:
    def row(name: str, shape: Shape, theirs: Job, ours: Callable[[], object]) -> None:
        before, after = race({"theirs": theirs, "ours": ours}, seconds).values()
        size = TIMES.join(map(str, shape))
        print(f"| {name} | {size} | {before:.0f} | {after:.0f} | {before / after:.1f}{TIMES} |")

    print("| MONAI | Size | PyTorch, ms | voxlane, ms | Speed-up |")
    print("| --- | --- | ---: | ---: | ---: |")
    torch.manual_seed(0)
    for name, (make, shape) in JOBS.items():
        job = make(shape, torch.float32)
        # Opening and closing the handle counts against voxlane.
        row(name, shape, job, functools.partial(_accelerated, job))
    field = _smooth_field(VOLUME, torch.float32)
    theirs, ours = _differentiated(DVF2DDF(), field), _differentiated(integrate, field)
    row("`DVF2DDF` with `indexing=False`", VOLUME, theirs, lambda: _accelerated(theirs, False))
    row("`DVF2DDF` rewritten with `vt.grid_sample`", VOLUME, theirs, ours)


def _time_tiny_calls() -> None:
    x, grid = torch.randn(1, 1, 4, 4), torch.randn(1, 2, 2, 2)
    calls: dict[str, tuple[Any, ...]] = {
        "grid_sample": (x, grid, "bilinear", "zeros", False),
        "interpolate": (x, 8, None, "bilinear"),
        "max_pool2d": (x, 2),
        "as_strided_copy": (x, (2, 2), (4, 1)),
    }

    def microseconds(call: Callable[[], object]) -> float:
        return 1e3 * timeit.timeit(call, number=1000)

    print("| A call on 16 elements | PyTorch, µs | `voxlane.torch`, µs | Accelerated, µs |")
    print("| --- | ---: | ---: | ---: |")
    for name, arguments in calls.items():
        theirs = functools.partial(getattr(F, name, None) or getattr(torch, name), *arguments)
        ours = functools.partial(getattr(vt, name), *arguments)
        turns = []
        for _ in range(15):
            plain = microseconds(theirs), microseconds(ours)
            with vt.accelerate():
                turns.append((*plain, microseconds(theirs)))
        cells = " | ".join(f"{statistics.median(times):.1f}" for times in zip(*turns, strict=True))
        print(f"| `{name}` | {cells} |")

    index = functools.partial(x.__getitem__, (..., torch.tensor([1, 2])))
    before = min(microseconds(index) for _ in range(15))
    with vt.accelerate():
        after = min(microseconds(index) for _ in range(15))
    print(f"| `x[..., indices]`, not routed | {before:.1f} | | {after:.1f} |")


def main(seconds: float = 2) -> None:
    """Print three Markdown tables: MONAI's routes, PyTorch's, and what one call costs."""
    _time_routes()
    print()
    _time_jobs(seconds)
    print()
    _time_tiny_calls()
