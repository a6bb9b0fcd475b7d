"""Times `voxlane.ndimage` on real scans beside SciPy, SimpleITK and volresample."""

import importlib
import re
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import nibabel
import numpy as np
import torch
from nibabel.eulerangles import euler2mat

import voxlane
import voxlane.ndimage as vn
import voxlane.torch as vt
from bench import report
from bench.timing import race
from bench.volumes import SCANS, THREADS
from voxlane._arrays import Array

scipy_ndimage, skimage, sitk, volresample = map(
    importlib.import_module, ["scipy.ndimage", "skimage", "SimpleITK", "volresample"]
)
Call = Callable[[], Any]


@dataclass(frozen=True)
class Row:
    """One job, as each library is asked for it."""

    input: Array
    ours: Call
    theirs: Call
    peers: Mapping[str, Call] = field(default_factory=dict)


@cache
def scan(name: str) -> Array:
    """Return a scan in Fortran order, as nibabel loads it."""
    return np.asarray(nibabel.Nifti1Image.from_filename(SCANS / f"{name}.nii.gz").dataobj)


def head(dtype: str, order: Any = "C") -> Array:
    """Return a T1 scan of 181 x 217 x 181 voxels."""
    return scan("ch2").astype(dtype, order)


def brain() -> Array:
    """Return a float32 scan of 168 x 206 x 128 voxels, which is 0 outside the brain."""
    return np.ascontiguousarray(scan("inia19-t1-brain"))


def both(name: str, input: Array, *arguments: Any, **options: Any) -> tuple[Array, Call, Call]:
    """Return the start of a row: the same call of our function and of SciPy's."""
    ours, theirs = getattr(vn, name), getattr(scipy_ndimage, name)
    return input, *(partial(f, input, *arguments, **options) for f in (ours, theirs))  # type: ignore[return-value]


def with_simpleitk(input: Array, shape: tuple[int, ...], transform: Any, order: int) -> Call:
    """Return SimpleITK's call. Its image and its transform are made beforehand."""
    image = sitk.GetImageFromArray(np.ascontiguousarray(input))
    interpolator = sitk.sitkBSpline if order == 3 else sitk.sitkLinear
    return lambda: sitk.Resample(image, shape[::-1], transform, interpolator)


def itk_affine(matrix: Array, offset: Array) -> Any:
    """Return a map between indices as ITK has it, with the last axis first."""
    return sitk.AffineTransform(matrix[::-1, ::-1].ravel(), offset[::-1])


def zoom(input: Array, factor: float, order: int, mode: str = "constant") -> Row:
    shape = tuple(round(n * factor) for n in input.shape)
    steps = (np.array(input.shape) - 1) / (np.array(shape) - 1)
    transform = itk_affine(np.diag(steps), np.zeros(3))
    peers = {"SimpleITK": with_simpleitk(input, shape, transform, order)}
    if input.dtype == np.float32:
        name = "cubic" if order == 3 else "linear"
        peers["volresample"] = lambda: volresample.resample(input, shape, name, align_corners=True)
    return Row(*both("zoom", input, factor, order=order, mode=mode), peers)


def turn(input: Array, order: int) -> Row:
    matrix, centre = euler2mat(0.2, 0.1, -0.15), (np.array(input.shape) - 1) / 2
    offset = centre - matrix @ centre
    peers = {"SimpleITK": with_simpleitk(input, input.shape, itk_affine(matrix, offset), order)}
    return Row(*both("affine_transform", input, matrix, offset, order=order), peers)


def warp(input: Array, order: int) -> Row:
    control = np.random.default_rng(0).normal(0, 3, (1, 3, 8, 8, 8))
    shifts = voxlane.interpolate(control, input.shape, mode="cubic")[0]
    points = np.indices(input.shape) + shifts
    vectors = sitk.GetImageFromArray(np.stack(shifts[::-1], -1), isVector=True)
    transform = sitk.DisplacementFieldTransform(vectors)
    peers = {"SimpleITK": with_simpleitk(input, input.shape, transform, order)}
    if order == 1:  # volresample takes float32 points, so all that can are given those.
        grid = (2 * np.stack(points[::-1], -1) + 1) / input.shape[::-1] - 1
        grid, points = grid[None].astype("f4"), points.astype("f4")
        peers["volresample"] = lambda: volresample.grid_sample(input[None, None], grid)[0, 0]
    return Row(*both("map_coordinates", input, points, order=order), peers)


def photograph(channels: int | slice) -> Row:
    image = np.ascontiguousarray(skimage.data.retina()[..., channels])
    return Row(*both("rotate", image, 17))


def skimage_resize(input: Array) -> Row:
    shape = [round(0.8 * n) for n in input.shape]
    resize = partial(skimage.transform.resize, input, shape, order=3)

    def accelerated() -> Any:
        with vn.accelerate():
            return resize()

    return Row(input, accelerated, resize)


def box_and_gradient(input: Array) -> Row:
    volume = torch.from_numpy(input)[None, None].requires_grad_()
    kernels = [torch.full((1, 1, *size), 1 / 9) for size in [(9, 1, 1), (1, 9, 1), (1, 1, 9)]]

    def convolved(x: torch.Tensor) -> torch.Tensor:
        for kernel in kernels:
            x = torch.nn.functional.conv3d(x, kernel, padding=[n // 2 for n in kernel.shape[2:]])
        return x

    def gradient(filter: Callable[[torch.Tensor], torch.Tensor]) -> Array:
        result = filter(volume)
        return torch.autograd.grad(result, volume, result.detach())[0][0, 0].numpy()

    ours = partial(vt.box_filter, size=9, boundary="fill")
    return Row(input, partial(gradient, ours), partial(gradient, convolved))


ROWS: dict[str, Callable[[], Row]] = {
    "zoom3_f64": lambda: zoom(head("f8"), 1.25, 3),
    "zoom3_f64_shrink": lambda: zoom(head("f8"), 0.8, 3),
    "zoom3_i16_fortran": lambda: zoom(head("i2", "F"), 1.25, 3),
    "zoom3_i16_fortran_shrink": lambda: zoom(head("i2", "F"), 0.8, 3),
    "zoom3_f32_reflect": lambda: zoom(brain(), 1.25, 3, "reflect"),
    "zoom1_f32": lambda: zoom(brain(), 1.25, 1),
    "affine3_f32": lambda: turn(brain(), 3),
    "affine3_f32_fortran": lambda: turn(scan("inia19-t1-brain"), 3),
    "affine3_f64_fortran": lambda: turn(head("f8", "F"), 3),
    "affine1_f32": lambda: turn(brain(), 1),
    "affine1_f32_fortran": lambda: turn(scan("inia19-t1-brain"), 1),
    "map3_f32": lambda: warp(brain(), 3),
    "map1_f32": lambda: warp(brain(), 1),
    "rotate3_u8": lambda: photograph(1),
    "rotate3_u8_rgb": lambda: photograph(slice(None)),
    "gaussian_f32": lambda: Row(*both("gaussian_filter", head("f4"), 2)),
    "uniform_f32": lambda: Row(*both("uniform_filter", head("f4"), 9)),
    "skimage_resize3_f32": lambda: skimage_resize(head("f4")),
    "skimage_resize3_f64_fortran": lambda: skimage_resize(head("f8", "F")),
    "box_both_over_pytorch": lambda: box_and_gradient(brain()),
}
#: The cheapest calls of each function are the hardest to beat on a small image.
SMALL_CALLS: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "small_zoom0": ("zoom", 0.5, {"order": 0}),
    "small_zoom3": ("zoom", 1.5, {}),
    "small_shift0": ("shift", 0.5, {"order": 0}),
    "small_affine0": ("affine_transform", np.array([[0.9, 0.1], [-0.1, 0.9]]), {"order": 0}),
    "small_map0": ("map_coordinates", np.indices((32, 32)) * 0.9, {"order": 0}),
    "small_rotate0": ("rotate", 17, {"order": 0}),
    "small_spline": ("spline_filter", 3, {}),
    "small_spline1d": ("spline_filter1d", 3, {}),
    "small_gaussian": ("gaussian_filter", 1, {}),
    "small_gaussian1d": ("gaussian_filter1d", 1, {}),
    "small_uniform": ("uniform_filter", 3, {}),
    "small_uniform1d": ("uniform_filter1d", 3, {}),
}


def check(name: str, result: Array, expected: Array, share: float) -> None:
    """Raise unless two results agree to a share of their magnitude, or to 1 for integers."""
    bound = share * np.abs(expected).max() if expected.dtype.kind == "f" else 1
    error = np.abs(result.astype(float) - expected).max()
    if not error <= bound:
        raise AssertionError(f"{name} differs by {error}, expected at most {bound}")


def on_threads(threads: int, call: Call) -> Any:
    """Make a call with so many threads, whichever library it is of."""
    voxlane.set_num_threads(threads)
    torch.set_num_threads(threads)
    volresample.set_num_threads(threads)
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
    return call()


def measure(row: Row) -> list[str]:
    """Check a row's results, and return its cells."""
    most = max(THREADS)
    result = on_threads(most, row.ours)
    check("voxlane", result, row.theirs(), 1e-11 if result.dtype == float else 4e-6)
    # The peers have their own rules for the edges, and find their points in float32.
    middle = tuple(slice(n // 4, -n // 4) for n in result.shape)
    for name, call in row.peers.items():
        theirs = sitk.GetArrayFromImage(call()) if name == "SimpleITK" else call()
        check(name, theirs[middle], result[middle], 1e-4)

    rivals = {f"voxlane {n}": partial(on_threads, n, row.ours) for n in THREADS}
    times = race(rivals | {"SciPy": partial(on_threads, most, row.theirs)}, 2, least_turns=3)
    ours = [times[f"voxlane {n}"] for n in THREADS]
    # The peers have pools of their own, whose threads spin on after a call.
    rivals = {k: partial(on_threads, most, f) for k, f in {"ours": row.ours, **row.peers}.items()}
    peers = race(rivals, 0, pools=True, least_turns=3) if row.peers else {}
    return [
        f"{times['SciPy']:.0f}",
        " / ".join(f"{time:.1f}" for time in ours),
        " / ".join(f"{times['SciPy'] / time:.1f}x" for time in ours),
        *(
            f"{peers[p] / peers['ours']:.1f}x" if p in peers else "-"
            for p in ("SimpleITK", "volresample")
        ),
    ]


def measure_small(name: str, argument: Any, options: dict[str, Any]) -> list[str]:
    """Return the microseconds of SciPy and of voxlane on a 32 x 32 image, for two types."""
    voxlane.set_num_threads(max(THREADS))
    cells = []
    for dtype in ("f8", "u1"):
        image = np.ascontiguousarray(scan("ch2")[70:102, 90:122, 90], dtype)
        _, ours, theirs = both(name, image, argument, **options)
        check(name, ours(), theirs(), 1e-11)
        rivals = {"SciPy": theirs, "voxlane": ours}
        times = race({k: partial(timeit.timeit, f, number=100) for k, f in rivals.items()}, 0.3)
        cells.append(" / ".join(f"{10 * time:.1f}" for time in times.values()))
    return cells


def main(only: str) -> None:
    """Print the tables. In the first, a pair of figures is for one thread and for two."""
    if not any(re.search(only, name) for name in [*ROWS, *SMALL_CALLS]):
        raise SystemExit(f"no row of ndimage matches {only!r}")
    print(f"{report.machine(max(THREADS))}, SciPy {importlib.import_module('scipy').__version__}")
    peers = ["Over SciPy", "Over SimpleITK", "Over volresample"]
    report.print_table(
        ["Row", "SciPy, ms", "voxlane, ms", *peers],
        {name: partial(lambda make: measure(make()), make) for name, make in ROWS.items()},
        only,
    )
    report.print_table(
        ["32 x 32", "float64: SciPy / voxlane, us", "uint8: SciPy / voxlane, us"],
        {name: partial(measure_small, *call) for name, call in SMALL_CALLS.items()},
        only,
    )
