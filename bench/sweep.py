"""A thousand seeded problems in odd shapes, layouts and ratios, in search of one that is slow."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bench import report, timing
from bench.workloads import Workload, pool, resize, sample, view

#: Below this many milliseconds of PyTorch's, a row shows only the fixed cost of a call.
SHORTEST = 0.2

Shape = tuple[int, ...]


def _shape(rng: random.Random, rank: int) -> Shape:
    elements = 2 ** rng.uniform(16, 21)
    channels = rng.choice([1, 3, 3, *[round(512 ** rng.random())] * 4])
    if rng.random() < 0.15:
        plane = [rng.randint(1, 3 + 24 // rank) for _ in range(rank)]
        return (math.ceil(elements / channels / math.prod(plane)), channels, *plane)
    batch = rng.choice([1, 1, 2, 3, 8])
    thin = rng.sample(range(rank), rng.randint(1, rank - 1)) if rank > 1 else []
    lengths = {axis: rng.randint(1, 3) for axis in thin} if rng.random() < 0.3 else {}
    side = (elements / batch / channels / math.prod(lengths.values())) ** (
        1 / (rank - len(lengths))
    )
    spatial = [lengths.get(i, max(4, round(side * rng.uniform(0.7, 1.4)))) for i in range(rank)]
    return (batch, channels, *spatial)


def _layout(rng: random.Random, rank: int) -> dict[str, Any]:
    """Return C order, channels-last, Fortran order, a batch of nibabel's volumes, or any order."""
    axes = tuple(range(rank + 2))
    orders = [axes[::-1], (0, 1, *axes[:1:-1]), tuple(rng.sample(axes, len(axes)))]
    layouts: list[dict[str, Any]] = [
        {},
        {"channels_last": True},
        *[{"order": order} for order in orders],
    ]
    return rng.choices(layouts, [4, 3, 1, 1, 1])[0]


def _sampling(rng: random.Random, name: str, shape: Shape, passes: str, **rest: Any) -> Workload:
    rank, plane = len(shape) - 2, math.prod(shape[2:])
    # On larger images, PyTorch's 16-bit backward corrupts the heap.
    if rank == 2 and passes == "bwd" and "16" in rest["dtype"] and plane >= 2**15:
        rest["dtype"] = "float32"
    grid = rng.choice(["smooth", "rotate", "scatter"])
    if grid == "scatter":
        last = rng.randint(1, 9)
        rest["points"] = (*[1] * (rank - 2), plane // rng.choice([1, 1, 30]) // last + 1, last)
    rest["mode"] = rng.choice(["bilinear", "bilinear", "nearest", "bicubic"][: 6 - rank])
    rest["padding_mode"] = rng.choice(["zeros", "border", "reflection"])
    return sample(name, shape, grid, passes, align_corners=rng.random() < 0.5, **rest)


def _resizing(rng: random.Random, name: str, shape: Shape, passes: str, **rest: Any) -> Workload:
    rank, spatial = len(shape) - 2, shape[2:]
    linear = ["linear", "bilinear", "trilinear"][rank - 1]
    cubic = "bicubic" if rank == 2 else linear
    mode = rng.choice(["nearest", "nearest-exact", "area", linear, linear, cubic])
    if mode in ("bilinear", "bicubic") and "16" not in rest["dtype"]:
        rest["antialias"] = rng.random() < 0.4
    scale = 2 ** (rng.uniform(-3, 2) / rank)
    scales = [rng.choice([1, 2, 0.5, *[scale * rng.uniform(0.8, 1.25)] * 5]) for _ in spatial]
    extreme = rng.random() < 0.3
    if extreme:
        for axis in rng.sample(range(rank), rng.randint(1, rank)):
            scales[axis] = 2 ** -rng.uniform(3, 10)
    size = tuple(max(1, round(n * by)) for n, by in zip(spatial, scales, strict=True))
    if extreme and rng.random() < 0.5:
        spatial, size = size, spatial
    return resize(name, (*shape[:2], *spatial), size, passes, mode=mode, **rest)


def _pooling(rng: random.Random, name: str, shape: Shape, passes: str, **rest: Any) -> Workload:
    spatial, width, apart = shape[2:], rng.randint(2, 5), rng.choice([1, 1, 1, 2])
    step, margin = rng.randint(1, width), rng.randint(0, width // 2)
    if rng.random() < 0.1:
        width = step = rng.randint(8, 64)
    kernel = tuple(min(width, (n - 1) // apart + 1) for n in spatial)
    stride = tuple(min(step, k) for k in kernel)
    padding = tuple(min(margin, k // 2) for k in kernel)
    rest |= {"dilation": apart, "return_indices": rng.random() < 0.5}
    return pool(name, shape, (kernel, stride, padding), passes, **rest)


def _viewing(rng: random.Random, name: str, shape: Shape, passes: str, **rest: Any) -> Workload:
    axes = rng.sample(range(len(shape)), len(shape))
    size = tuple(shape[axis] for axis in axes)
    stride = tuple(math.prod(shape[axis + 1 :]) * rng.choice([1, 1, 1, 1, 0]) for axis in axes)
    return view(name, math.prod(shape), size, stride, passes=passes, dtype=rest["dtype"])


def _problem(index: int) -> Workload:
    rng = random.Random(index)
    [draw] = rng.choices([_sampling, _resizing, _pooling, _viewing], [3, 4, 2, 1])
    rank = rng.choice([2, 3] if draw is _sampling else [1, 2, 2, 3, 3])
    shape, passes = _shape(rng, rank), rng.choice(["fwd", "fwd", "bwd"])
    dtype = rng.choice(["float32", "float32", "float64", "float16", "bfloat16"])
    return draw(rng, f"random{index:03}", shape, passes, dtype=dtype, **_layout(rng, rank))


def problems() -> list[Workload]:
    """Return problems of every mode, type and layout that PyTorch can run too."""
    return [_problem(index) for index in range(1000)]


def race(rivals: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Return the times of a single turn, or if voxlane seems to lose that, of a proper race."""
    times = timing.race(rivals, seconds, least_turns=1, pick=min)
    if SHORTEST < times["PyTorch"] < times["voxlane"]:
        return timing.race(rivals, max(seconds, 0.2), pick=min)
    return times


def summary(results: Sequence[report.Result]) -> str:
    """Return the means of the rows that are long enough to count, and describe the losers."""
    counted = [result for result in results if result.times["PyTorch"] > SHORTEST]
    losers = [f"\n{r.speedup:.2f}x {r.work}" for r in counted if r.speedup < 1]
    return (
        f"{report.summary(counted or results)}\n\nPyTorch takes over {SHORTEST} ms on "
        f"{len(counted)} of {len(results)} rows. {len(losers)} of those are below 1x."
        + "".join(losers)
    )
