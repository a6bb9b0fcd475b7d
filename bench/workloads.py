"""What is measured: the headline rows, rows for the rest of each family, and awkward shapes."""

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
    #: Or any other order in memory of the input's axes and the output gradient's, outermost first.
    order: tuple[int, ...] = ()
    #: smooth: displaced by about 3 elements. rotate: by 20 degrees in each plane. scatter: uniform.
    grid: str = ""
    #: The shape of the points, where it is not the input's.
    points: tuple[int, ...] = ()


def row(op: str, name: str, shape: tuple[int, ...], passes: str = "fwd", **rest: Any) -> Workload:
    fields = ("dtype", "channels_last", "order", "grid", "points")
    own = {key: rest.pop(key) for key in fields if key in rest}
    return Workload(name, op, shape, passes, rest, **own)


def sample(
    name: str, shape: tuple[int, ...], grid: str, passes: str = "fwd", **rest: Any
) -> Workload:
    return row("grid_sample", name, shape, passes, grid=grid, **{"align_corners": False, **rest})


def resize(
    name: str, shape: tuple[int, ...], size: tuple[int, ...], passes: str = "fwd", **rest: Any
) -> Workload:
    return row("interpolate", name, shape, passes, size=size, **{"mode": "trilinear", **rest})


def pool(
    name: str,
    shape: tuple[int, ...],
    window: tuple[int | tuple[int, ...], ...],
    passes: str = "fwd",
    **rest: Any,
) -> Workload:
    options = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
    return row("max_pool", name, shape, passes, **{**options, "return_indices": True, **rest})


def view(
    name: str, elements: int, size: tuple[int, ...], stride: tuple[int, ...], **rest: Any
) -> Workload:
    return row("as_strided_copy", name, (elements,), size=size, stride=stride, **rest)


_BRAIN = (1, 1, 160, 192, 224)
_FLOW = (1, 3, 80, 96, 112)
_HD = (1, 3, 1080, 1920)

# fmt: off
HEADLINE = [
    sample("warp3d_fwd", _BRAIN, "smooth", align_corners=True),
    sample("warp3d_bwd_grid", _BRAIN, "smooth", "bwd_grid", align_corners=True),
    sample("flow3d_fwd", _FLOW, "smooth", align_corners=True),
    sample("flow3d_bwd", _FLOW, "smooth", "bwd", align_corners=True),
    sample("features3d_bwd", (1, 32, 16, 64, 64), "smooth", "bwd"),
    sample("features3d_last_bwd", (2, 64, 16, 50, 50), "rotate", "bwd", channels_last=True),
    sample("points3d_bwd", (1, 12, 96, 96, 96), "scatter", "bwd", points=(1, 1, 262144),
           align_corners=True),
    sample("labels3d_fwd", _BRAIN, "rotate", mode="nearest", padding_mode="border"),
    sample("bicubic_rgb_fwd", _HD, "smooth", mode="bicubic", padding_mode="reflection"),
    sample("bicubic_last_fwd", (2, 64, 128, 128), "rotate", mode="bicubic", channels_last=True),
    sample("bicubic_f16_fwd", (4, 16, 256, 256), "smooth", mode="bicubic", padding_mode="border",
           dtype="float16"),
    sample("bicubic_bwd", (4, 3, 256, 256), "rotate", "bwd", mode="bicubic"),
    sample("bilinear_rgb_fwd", _HD, "smooth", padding_mode="border", align_corners=True),
    sample("attention2d_bwd", (8, 32, 100, 150), "scatter", "bwd", points=(5000, 4)),
    resize("trilinear_slab", (1, 1, 4, 128, 128), (12, 256, 256)),
    resize("trilinear_f16", (1, 2, 8, 64, 64), (16, 128, 128), dtype="float16"),
    resize("trilinear_bf16", (2, 3, 10, 48, 48), (20, 96, 96), dtype="bfloat16"),
    resize("trilinear_down", (1, 2, 60, 256, 512), (30, 128, 256)),
    resize("trilinear_large", (4, 8, 32, 64, 64), (64, 128, 128)),
    resize("trilinear_odd", (1, 4, 53, 121, 97), (131, 167, 179), align_corners=True),
    resize("trilinear_last", (1, 32, 24, 32, 32), (48, 64, 64), channels_last=True),
    resize("trilinear_bwd", (1, 32, 24, 32, 32), (48, 64, 64), "bwd"),
    pool("pool_k2_fwd", (1, 32, 64, 96, 96), (2, 2, 0)),
    pool("pool_k2_bwd", (1, 32, 64, 96, 96), (2, 2, 0), "bwd"),
    pool("pool_k3s2_fwd", (2, 64, 16, 56, 56), (3, 2, 1)),
    pool("pool_k3s2_bwd", (2, 64, 16, 56, 56), (3, 2, 1), "bwd"),
    pool("pool_k3s1_bf16_bwd", (2, 192, 8, 28, 28), (3, 1, 1), "bwd", dtype="bfloat16"),
    pool("pool_last_bwd", (1, 64, 16, 56, 56), (3, 2, 1), "bwd", channels_last=True),
    view("strided_fill", 1024, (64, 256, 256), (0, 0, 0), storage_offset=7),
    view("strided_broadcast", 65536, (256, 256, 24), (256, 1, 0)),
    view("strided_permute", 4194304, (32, 64, 64, 32), (4096, 64, 1, 131072)),
    view("strided_windows", 262144, (508, 508, 5, 5), (512, 1, 512, 1)),
]

_PHOTOS = (4, 3, 360, 640)
_FEATURES = (8, 64, 56, 56)
_SIGNALS = (16, 32, 4000)
_VOLUME = (1, 4, 64, 96, 96)
_PIXELS: dict[str, Any] = {"dtype": "uint8", "channels_last": True}
FAMILIES = [
    row("displacement", "displacement_fwd", _BRAIN, grid="smooth"),
    row("displacement", "displacement_both_grid", _BRAIN, "both_grid", grid="smooth"),
    row("displacement", "displacement_both", _BRAIN, "both", grid="smooth"),
    row("affine_sample", "affine_fwd", _BRAIN, grid="rotate"),
    row("affine_sample", "affine_both_grid", _BRAIN, "both_grid", grid="rotate"),
    row("affine_sample", "affine_both", _BRAIN, "both", grid="rotate"),
    sample("nearest2d_fwd", _PHOTOS, "rotate", mode="nearest"),
    sample("bilinear2d_f64_bwd", _PHOTOS, "smooth", "bwd", dtype="float64"),
    sample("bilinear2d_last_fwd", _PHOTOS, "smooth", channels_last=True),
    resize("bilinear_up", _PHOTOS, (720, 1280), mode="bilinear"),
    resize("bilinear_down", _HD, (360, 640), mode="bilinear"),
    resize("bilinear_last", _FEATURES, (112, 112), mode="bilinear", channels_last=True),
    resize("bilinear_bwd", _FEATURES, (112, 112), "bwd", mode="bilinear"),
    resize("bicubic_up", _PHOTOS, (720, 1280), mode="bicubic"),
    resize("bicubic_down", _HD, (360, 640), mode="bicubic"),
    resize("bilinear_aa", _HD, (224, 224), mode="bilinear", antialias=True),
    resize("bicubic_aa", _HD, (360, 640), mode="bicubic", antialias=True),
    resize("bicubic_aa_bwd", _HD, (360, 640), "bwd", mode="bicubic", antialias=True),
    resize("lanczos_aa", _HD, (360, 640), mode="lanczos", antialias=True),
    resize("u8_bilinear_up", _PHOTOS, (720, 1280), mode="bilinear", **_PIXELS),
    resize("u8_bilinear_down", _HD, (224, 224), mode="bilinear", **_PIXELS),
    resize("u8_bilinear_aa", _HD, (224, 224), mode="bilinear", antialias=True, **_PIXELS),
    resize("u8_bicubic_aa", _HD, (360, 640), mode="bicubic", antialias=True, **_PIXELS),
    resize("u8_bicubic_aa_first", _HD, (360, 640), mode="bicubic", antialias=True, dtype="uint8"),
    resize("u8_nearest", _PHOTOS, (720, 1280), mode="nearest", **_PIXELS),
    resize("nearest2d_up", _FEATURES, (112, 112), mode="nearest"),
    resize("nearest2d_last", _FEATURES, (112, 112), mode="nearest", channels_last=True),
    resize("nearest2d_bwd", _FEATURES, (112, 112), "bwd", mode="nearest"),
    resize("nearest_exact3d_down", _VOLUME, (40, 70, 70), mode="nearest-exact"),
    resize("area2d", _HD, (270, 480), mode="area"),
    resize("area3d", _VOLUME, (32, 48, 48), mode="area"),
    resize("linear1d", _SIGNALS, (11000,), mode="linear"),
    resize("linear1d_one_row", (1, 1, 480000), (1323000,), mode="linear"),
    resize("nearest1d", _SIGNALS, (11000,), mode="nearest"),
    pool("pool2d_k2", _FEATURES, (2, 2, 0), return_indices=False),
    pool("pool2d_k3s2", (8, 64, 112, 112), (3, 2, 1), return_indices=False),
    pool("pool2d_k3s2_indices", (8, 64, 112, 112), (3, 2, 1)),
    pool("pool2d_k3s2_last", (8, 64, 112, 112), (3, 2, 1), return_indices=False,
         channels_last=True),
    pool("pool2d_k3s2_both", (8, 64, 112, 112), (3, 2, 1), "both"),
    pool("pool2d_u8", _PHOTOS, (3, 1, 1), return_indices=False, dtype="uint8"),
    pool("pool2d_i16_last", _FEATURES, (3, 2, 1), return_indices=False, dtype="int16",
         channels_last=True),
    pool("pool1d", _SIGNALS, (3, 2, 1), return_indices=False),
]

_SCAN = (181, 217, 181)
CLIFFS = [
    resize("nearest_column", (8, 64, 1000, 1), (2000, 1), mode="nearest"),
    resize("nearest_one_slice", (1, 4, 256, 256, 1), (512, 512, 1), mode="nearest"),
    resize("linear_one_slice", (1, 4, 256, 256, 1), (512, 512, 1)),
    resize("nearest_tiny_planes", (64, 256, 2, 2), (4, 4), mode="nearest"),
    resize("linear_tiny_planes", (64, 256, 2, 2), (4, 4), mode="bilinear"),
    resize("linear_thousandth_bwd", (1, 1, 1000000), (1000,), "bwd", mode="linear"),
    resize("linear_thousandth_rows_bwd", (2, 4, 1000000), (1000,), "bwd", mode="linear"),
    pool("pool_dilated_f16_bwd", (2, 16, 32, 64, 64), (3, 1, 1), "bwd", dilation=2,
         dtype="float16"),
    pool("pool2d_dilated_f16_bwd", (8, 64, 56, 56), (3, 2, 1), "bwd", dilation=2, dtype="float16"),
    sample("tiny_images_bwd", (11797, 3, 14, 4), "scatter", "bwd", points=(57, 1),
           align_corners=True, channels_last=True),
    sample("warp_one_channel", (1, 1, *_SCAN), "smooth"),
    sample("warp_field", (1, 3, *_SCAN), "smooth", channels_last=True),
    row("affine_sample", "turn_one_channel", (1, 1, *_SCAN), grid="rotate"),
    row("affine_sample", "turn_field", (1, 3, *_SCAN), grid="rotate", channels_last=True),
    sample("scattered_plane_bwd", (1, 48, 300, 300), "scatter", "bwd", points=(200000, 1),
           align_corners=True),
    sample("scattered_line_bwd", (1, 32, 4096, 1), "scatter", "bwd", points=(200000, 1),
           align_corners=True),
    sample("turn_reflection_bwd", (1, 1, 128, 160, 144), "rotate", "bwd",
           padding_mode="reflection"),
]

ONE_PLANE = [
    sample("warp3d_bwd", _BRAIN, "smooth", "bwd"),
    sample("warp2d_bwd", (1, 1, 1080, 1920), "smooth", "bwd"),
]

_LARGE = (1, 1, 208, 224, 240)
GROWING = [
    sample("warp_fwd", _LARGE, "smooth"),
    sample("warp_bwd", _LARGE, "smooth", "bwd"),
    resize("resize_fwd", _LARGE, (260, 280, 300)),
    resize("resize_bwd", _LARGE, (260, 280, 300), "bwd"),
    pool("pool_fwd", _LARGE, (3, 2, 1)),
    pool("pool_bwd", _LARGE, (3, 2, 1), "bwd"),
    view("transpose", 208 * 224 * 240, (208, 224, 240), (1, 208, 208 * 224)),
]
# fmt: on
