"""What is measured: the headline rows, rows for the rest of each family, and a random sweep."""

import math
import random
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Workload:
    """One problem. Shapes are (N, C, *spatial), or the storage's for a strided copy."""

    name: str
    op: str
    shape: tuple[int, ...]
    #: fwd, bwd (all gradients), bwd_grid (the grid's alone), both, or both_grid.
    passes: str = "fwd"
    #: Keyword arguments of the PyTorch function.
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    channels_last: bool = False
    #: smooth: displaced by about 3 elements. rotate: by 20 degrees in each plane. scatter: uniform.
    grid: str = ""
    #: The shape of the points, where it is not the input's.
    points: tuple[int, ...] = ()


def _row(op: str, name: str, shape: tuple[int, ...], passes: str = "fwd", **rest: Any) -> Workload:
    own = {
        key: rest.pop(key) for key in ("dtype", "channels_last", "grid", "points") if key in rest
    }
    return Workload(name, op, shape, passes, rest, **own)


def _sample(
    name: str, shape: tuple[int, ...], grid: str, passes: str = "fwd", **rest: Any
) -> Workload:
    return _row("grid_sample", name, shape, passes, grid=grid, **{"align_corners": False, **rest})


def _resize(
    name: str, shape: tuple[int, ...], size: tuple[int, ...], passes: str = "fwd", **rest: Any
) -> Workload:
    return _row("interpolate", name, shape, passes, size=size, **{"mode": "trilinear", **rest})


def _pool(
    name: str,
    shape: tuple[int, ...],
    window: tuple[int, int, int],
    passes: str = "fwd",
    **rest: Any,
) -> Workload:
    options = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
    return _row("max_pool", name, shape, passes, **{**options, "return_indices": True, **rest})


def _view(
    name: str, elements: int, size: tuple[int, ...], stride: tuple[int, ...], **rest: Any
) -> Workload:
    return _row("as_strided_copy", name, (elements,), size=size, stride=stride, **rest)


_BRAIN = (1, 1, 160, 192, 224)
_FLOW = (1, 3, 80, 96, 112)
_HD = (1, 3, 1080, 1920)

# fmt: off
HEADLINE = [
    _sample("warp3d_fwd", _BRAIN, "smooth", align_corners=True),
    _sample("warp3d_bwd_grid", _BRAIN, "smooth", "bwd_grid", align_corners=True),
    _sample("flow3d_fwd", _FLOW, "smooth", align_corners=True),
    _sample("flow3d_bwd", _FLOW, "smooth", "bwd", align_corners=True),
    _sample("features3d_bwd", (1, 32, 16, 64, 64), "smooth", "bwd"),
    _sample("features3d_last_bwd", (2, 64, 16, 50, 50), "rotate", "bwd", channels_last=True),
    _sample("points3d_bwd", (1, 12, 96, 96, 96), "scatter", "bwd", points=(1, 1, 262144),
            align_corners=True),
    _sample("labels3d_fwd", _BRAIN, "rotate", mode="nearest", padding_mode="border"),
    _sample("bicubic_rgb_fwd", _HD, "smooth", mode="bicubic", padding_mode="reflection"),
    _sample("bicubic_last_fwd", (2, 64, 128, 128), "rotate", mode="bicubic", channels_last=True),
    _sample("bicubic_f16_fwd", (4, 16, 256, 256), "smooth", mode="bicubic", padding_mode="border",
            dtype="float16"),
    _sample("bicubic_bwd", (4, 3, 256, 256), "rotate", "bwd", mode="bicubic"),
    _sample("bilinear_rgb_fwd", _HD, "smooth", padding_mode="border", align_corners=True),
    _sample("attention2d_bwd", (8, 32, 100, 150), "scatter", "bwd", points=(5000, 4)),
    _resize("trilinear_slab", (1, 1, 4, 128, 128), (12, 256, 256)),
    _resize("trilinear_f16", (1, 2, 8, 64, 64), (16, 128, 128), dtype="float16"),
    _resize("trilinear_bf16", (2, 3, 10, 48, 48), (20, 96, 96), dtype="bfloat16"),
    _resize("trilinear_down", (1, 2, 60, 256, 512), (30, 128, 256)),
    _resize("trilinear_large", (4, 8, 32, 64, 64), (64, 128, 128)),
    _resize("trilinear_odd", (1, 4, 53, 121, 97), (131, 167, 179), align_corners=True),
    _resize("trilinear_last", (1, 32, 24, 32, 32), (48, 64, 64), channels_last=True),
    _resize("trilinear_bwd", (1, 32, 24, 32, 32), (48, 64, 64), "bwd"),
    _pool("pool_k2_fwd", (1, 32, 64, 96, 96), (2, 2, 0)),
    _pool("pool_k2_bwd", (1, 32, 64, 96, 96), (2, 2, 0), "bwd"),
    _pool("pool_k3s2_fwd", (2, 64, 16, 56, 56), (3, 2, 1)),
    _pool("pool_k3s2_bwd", (2, 64, 16, 56, 56), (3, 2, 1), "bwd"),
    _pool("pool_k3s1_bf16_bwd", (2, 192, 8, 28, 28), (3, 1, 1), "bwd", dtype="bfloat16"),
    _pool("pool_last_bwd", (1, 64, 16, 56, 56), (3, 2, 1), "bwd", channels_last=True),
    _view("strided_fill", 1024, (64, 256, 256), (0, 0, 0), storage_offset=7),
    _view("strided_broadcast", 65536, (256, 256, 24), (256, 1, 0)),
    _view("strided_permute", 4194304, (32, 64, 64, 32), (4096, 64, 1, 131072)),
    _view("strided_windows", 262144, (508, 508, 5, 5), (512, 1, 512, 1)),
]

_PHOTOS = (4, 3, 360, 640)
_FEATURES = (8, 64, 56, 56)
_SIGNALS = (16, 32, 4000)
_VOLUME = (1, 4, 64, 96, 96)
_PIXELS: dict[str, Any] = {"dtype": "uint8", "channels_last": True}
FAMILIES = [
    _row("displacement", "displacement_fwd", _BRAIN, grid="smooth"),
    _row("displacement", "displacement_both_grid", _BRAIN, "both_grid", grid="smooth"),
    _row("displacement", "displacement_both", _BRAIN, "both", grid="smooth"),
    _row("affine_sample", "affine_fwd", _BRAIN, grid="rotate"),
    _row("affine_sample", "affine_both_grid", _BRAIN, "both_grid", grid="rotate"),
    _row("affine_sample", "affine_both", _BRAIN, "both", grid="rotate"),
    _sample("nearest2d_fwd", _PHOTOS, "rotate", mode="nearest"),
    _sample("bilinear2d_f64_bwd", _PHOTOS, "smooth", "bwd", dtype="float64"),
    _sample("bilinear2d_last_fwd", _PHOTOS, "smooth", channels_last=True),
    _resize("bilinear_up", _PHOTOS, (720, 1280), mode="bilinear"),
    _resize("bilinear_down", _HD, (360, 640), mode="bilinear"),
    _resize("bilinear_last", _FEATURES, (112, 112), mode="bilinear", channels_last=True),
    _resize("bilinear_bwd", _FEATURES, (112, 112), "bwd", mode="bilinear"),
    _resize("bicubic_up", _PHOTOS, (720, 1280), mode="bicubic"),
    _resize("bicubic_down", _HD, (360, 640), mode="bicubic"),
    _resize("bilinear_aa", _HD, (224, 224), mode="bilinear", antialias=True),
    _resize("bicubic_aa", _HD, (360, 640), mode="bicubic", antialias=True),
    _resize("bicubic_aa_bwd", _HD, (360, 640), "bwd", mode="bicubic", antialias=True),
    _resize("lanczos_aa", _HD, (360, 640), mode="lanczos", antialias=True),
    _resize("u8_bilinear_up", _PHOTOS, (720, 1280), mode="bilinear", **_PIXELS),
    _resize("u8_bilinear_down", _HD, (224, 224), mode="bilinear", **_PIXELS),
    _resize("u8_bilinear_aa", _HD, (224, 224), mode="bilinear", antialias=True, **_PIXELS),
    _resize("u8_bicubic_aa", _HD, (360, 640), mode="bicubic", antialias=True, **_PIXELS),
    _resize("u8_bicubic_aa_first", _HD, (360, 640), mode="bicubic", antialias=True, dtype="uint8"),
    _resize("u8_nearest", _PHOTOS, (720, 1280), mode="nearest", **_PIXELS),
    _resize("nearest2d_up", _FEATURES, (112, 112), mode="nearest"),
    _resize("nearest2d_last", _FEATURES, (112, 112), mode="nearest", channels_last=True),
    _resize("nearest2d_bwd", _FEATURES, (112, 112), "bwd", mode="nearest"),
    _resize("nearest_exact3d_down", _VOLUME, (40, 70, 70), mode="nearest-exact"),
    _resize("area2d", _HD, (270, 480), mode="area"),
    _resize("area3d", _VOLUME, (32, 48, 48), mode="area"),
    _resize("linear1d", _SIGNALS, (11000,), mode="linear"),
    _resize("linear1d_one_row", (1, 1, 480000), (1323000,), mode="linear"),
    _resize("nearest1d", _SIGNALS, (11000,), mode="nearest"),
    _pool("pool2d_k2", _FEATURES, (2, 2, 0), return_indices=False),
    _pool("pool2d_k3s2", (8, 64, 112, 112), (3, 2, 1), return_indices=False),
    _pool("pool2d_k3s2_indices", (8, 64, 112, 112), (3, 2, 1)),
    _pool("pool2d_k3s2_last", (8, 64, 112, 112), (3, 2, 1), return_indices=False,
          channels_last=True),
    _pool("pool2d_k3s2_both", (8, 64, 112, 112), (3, 2, 1), "both"),
    _pool("pool2d_u8", _PHOTOS, (3, 1, 1), return_indices=False, dtype="uint8"),
    _pool("pool2d_i16_last", _FEATURES, (3, 2, 1), return_indices=False, dtype="int16",
          channels_last=True),
    _pool("pool1d", _SIGNALS, (3, 2, 1), return_indices=False),
]

ONE_PLANE = [
    _sample("warp3d_bwd", _BRAIN, "smooth", "bwd"),
    _sample("warp2d_bwd", (1, 1, 1080, 1920), "smooth", "bwd"),
]

_LARGE = (1, 1, 208, 224, 240)
GROWING = [
    _sample("warp_fwd", _LARGE, "smooth"),
    _sample("warp_bwd", _LARGE, "smooth", "bwd"),
    _resize("resize_fwd", _LARGE, (260, 280, 300)),
    _resize("resize_bwd", _LARGE, (260, 280, 300), "bwd"),
    _pool("pool_fwd", _LARGE, (3, 2, 1)),
    _pool("pool_bwd", _LARGE, (3, 2, 1), "bwd"),
    _view("transpose", 208 * 224 * 240, (208, 224, 240), (1, 208, 208 * 224)),
]
# fmt: on


def _random_shape(rng: random.Random, rank: int) -> tuple[int, ...]:
    if rng.random() < 0.12:
        return (
            rng.randint(1000, 17000),
            rng.randint(1, 3),
            *[rng.randint(3, 3 + 24 // rank) for _ in range(rank)],
        )
    batch, channels = rng.choice([1, 1, 2, 3, 8]), round(512 ** rng.random())
    side = (2 ** rng.uniform(18, 22) / batch / channels) ** (1 / rank)
    return (batch, channels, *[max(4, round(side * rng.uniform(0.7, 1.4))) for _ in range(rank)])


def _random_workload(rng: random.Random, name: str) -> Workload:
    op = rng.choice(
        ["grid_sample"] * 3 + ["interpolate"] * 3 + ["max_pool"] * 2 + ["as_strided_copy"]
    )
    rank = rng.choice([2, 3] if op == "grid_sample" else [1, 2, 2, 3, 3])
    shape, passes = _random_shape(rng, rank), rng.choice(["fwd", "fwd", "bwd"])
    common: dict[str, Any] = {
        "dtype": rng.choice(["float32", "float32", "float64", "float16", "bfloat16"]),
        "channels_last": rank > 1 and rng.random() < 0.4,
    }
    if op == "grid_sample":
        # On larger images, PyTorch's 16-bit backward corrupts the heap.
        if (
            rank == 2
            and passes == "bwd"
            and "16" in common["dtype"]
            and math.prod(shape[2:]) >= 2**15
        ):
            common["dtype"] = "float32"
        grid = rng.choice(["smooth", "rotate", "scatter"])
        if grid == "scatter":
            last = rng.randint(1, 9)
            common["points"] = (*[1] * (rank - 2), math.prod(shape[2:]) // last + 1, last)
        mode = rng.choice(["bilinear", "bilinear", "nearest", "bicubic"][: 6 - rank])
        padding = rng.choice(["zeros", "border", "reflection"])
        return _sample(
            name,
            shape,
            grid,
            passes,
            mode=mode,
            padding_mode=padding,
            align_corners=rng.random() < 0.5,
            **common,
        )
    if op == "interpolate":
        linear = ["linear", "bilinear", "trilinear"][rank - 1]
        mode = rng.choice(
            ["nearest", "nearest-exact", "area", linear, linear, "bicubic" if rank == 2 else linear]
        )
        if mode in ("bilinear", "bicubic") and common["dtype"] in ("float32", "float64"):
            common["antialias"] = rng.random() < 0.5
        scale = 2 ** (rng.uniform(-3, 2.5) / rank)
        size = tuple(max(1, round(n * scale * rng.uniform(0.8, 1.25))) for n in shape[2:])
        return _resize(name, shape, size, passes, mode=mode, **common)
    if op == "max_pool":
        kernel = rng.randint(2, min(5, *shape[2:]))
        window = (kernel, rng.randint(1, kernel), rng.randint(0, kernel // 2))
        return _pool(name, shape, window, passes, return_indices=rng.random() < 0.5, **common)
    strides = [
        math.prod(shape[axis + 1 :]) * rng.choice([1, 1, 1, 1, 0]) for axis in range(len(shape))
    ]
    order = rng.sample(range(len(shape)), len(shape))
    size, stride = tuple(shape[i] for i in order), tuple(strides[i] for i in order)
    return _view(name, math.prod(shape), size, stride, passes=passes, dtype=common["dtype"])


def sweep() -> list[Workload]:
    """Return random problems of every mode, type and layout that PyTorch can run too."""
    rng = random.Random(0)
    return [_random_workload(rng, f"sweep{index:03}") for index in range(200)]
