"""Deforms an MRI volume, then recovers the deformation by coarse-to-fine gradient descent."""

import argparse
import sys
import time
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from tqdm import tqdm

import voxlane

#: Volumes are (1, 1, D, H, W) and flows (1, 3, D, H, W), in voxels.
Array = NDArray[np.float32]
#: Compares a volume with a fixed one, and returns the loss and its gradient.
Loss = Callable[[Array], tuple[float, Array]]

#: For each level: how much the images shrink, the flow's control points per axis, and the steps.
LEVELS = [(4, 4, 60), (2, 7, 80), (1, 13, 80)]
WARP: dict[str, Any] = {"padding_mode": "border", "coords": "displacement", "indexing": "ij"}
#: The width of the box in which the images are correlated.
BOX = 5
#: Keeps the correlation of flat regions near 0. It is a product of two variances.
FLAT = 1e-6


def load(path: Path) -> Array:
    """Return a file's first volume, scaled to about [0, 1]."""
    image: Any = nibabel.load(path)
    if len(image.shape) < 3 or min(image.shape[:3]) < 4:
        raise ValueError(
            f"its shape is {image.shape}, expected a volume of at least 4 voxels each way"
        )
    first = image.dataobj[(..., *[0] * (len(image.shape) - 3))]
    volume = np.nan_to_num(np.asarray(first, np.float32).T, posinf=0, neginf=0)
    volume = volume - volume.min()
    if not volume.any():
        raise ValueError("all its voxels have one value")
    scaled: Array = np.ascontiguousarray(volume / np.percentile(volume[volume > 0], 99), np.float32)
    return scaled[None, None]


def upsample(control: Array, shape: tuple[int, ...]) -> Array:
    """Return the flow that some control points span."""
    return voxlane.interpolate(control, shape[2:], mode="trilinear", align_corners=True)


def warp(volume: Array, flow: Array) -> Array:
    """Return the volume sampled at each voxel plus its flow."""
    return voxlane.grid_sample(volume, np.moveaxis(flow, 1, -1), **WARP)


def squared_difference(fixed: Array) -> Loss:
    """Return half the sum of the squared differences from `fixed`."""

    def loss(volume: Array) -> tuple[float, Array]:
        difference = volume - fixed
        return float(np.square(difference).sum()) / 2, difference

    return loss


def local_correlation(fixed: Array) -> Loss:
    """Return minus the sum of the squared correlations with `fixed` in a box around each voxel.

    It does not mind if brightness and contrast differ between the volumes, or drift across one.
    """
    fixed_mean = voxlane.box_filter(fixed, BOX)
    fixed_variance = np.maximum(voxlane.box_filter(fixed**2, BOX) - fixed_mean**2, 0)

    def loss(volume: Array) -> tuple[float, Array]:
        # As channels, the three means take one call, and so do their gradients.
        terms = np.concatenate([volume, volume**2, volume * fixed], axis=1)
        mean, square, product = np.split(voxlane.box_filter(terms, BOX), 3, axis=1)
        covariance = product - mean * fixed_mean
        slope = covariance / ((square - mean**2) * fixed_variance + FLAT)

        of_product, of_square = -2 * slope, slope**2 * fixed_variance
        of_mean = -of_product * fixed_mean - 2 * of_square * mean
        of_means = np.concatenate([of_mean, of_square, of_product], axis=1)
        of_terms = np.split(voxlane.box_filter_backward(of_means, BOX), 3, axis=1)
        gradient = of_terms[0] + 2 * volume * of_terms[1] + fixed * of_terms[2]
        return -float((slope * covariance).sum()), gradient

    return loss


LOSSES = {"difference": squared_difference, "correlation": local_correlation}


def descend(moving: Array, loss: Loss, control: Array, steps: int, progress: "tqdm[Any]") -> Array:
    """Return the control points after some steps of Adam."""
    mean, square = np.zeros_like(control), np.zeros_like(control)
    for step in range(1, steps + 1):
        grid = np.moveaxis(upsample(control, moving.shape), 1, -1)
        _, of_warped = loss(voxlane.grid_sample(moving, grid, **WARP))
        _, of_grid = voxlane.grid_sample_backward(of_warped, moving, grid, input_grad=False, **WARP)
        assert of_grid is not None
        gradient = voxlane.interpolate_backward(
            np.moveaxis(of_grid, -1, 1), control.shape, mode="trilinear", align_corners=True
        )
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient**2 - square)
        # The floor keeps points in the background, which have only noise to go on, from wandering.
        size = np.sqrt(square / (1 - 0.99**step))
        control = control - 0.15 * (1 - step / steps) * mean / (size + 0.2 * size.mean() + 1e-12)
        progress.update()
    return control


def register(moving: Array, fixed: Array, loss_for: Callable[[Array], Loss]) -> Array:
    """Return the flow that takes `moving` to `fixed`."""
    control: Array = np.zeros((1, 3, 2, 2, 2), np.float32)
    with tqdm(
        total=sum(steps for *_, steps in LEVELS), desc="registering", unit="step"
    ) as progress:
        for shrink, points, steps in LEVELS:
            size = [max(n // shrink, 4) for n in fixed.shape[2:]]
            small = [
                voxlane.interpolate(v, size, mode="trilinear", antialias=True)
                for v in (moving, fixed)
            ]
            scale: Array = np.divide(size, fixed.shape[2:], dtype=np.float32).reshape(1, 3, 1, 1, 1)
            control = upsample(control, (1, 3, points, points, points)) * scale
            control = descend(small[0], loss_for(small[1]), control, steps, progress) / scale
    return upsample(control, fixed.shape)


def mosaic(volume: Array) -> Array:
    """Return the maximum-intensity projections of four slabs, side by side in one image."""
    slabs = voxlane.max_pool(volume, (volume.shape[2] // 4, 1, 1))
    height, width = slabs.shape[-2:]
    plane = height * width
    tiled = voxlane.as_strided_copy(slabs, (2, height, 2, width), (2 * plane, width, plane, 1))
    return tiled.reshape(2 * height, 2 * width)


def draw(fixed: Array, before: Array, after: Array, path: Path) -> None:
    """Draw the middle slices, their errors and the mosaics."""
    middle = (0, 0, fixed.shape[2] // 2)
    panels = [
        ("Deformed (target)", fixed[middle]),
        ("Before", before[middle]),
        ("After", after[middle]),
        ("After: maximum intensity of four slabs", mosaic(after)),
        ("Error before", (before - fixed)[middle]),
        ("Error after", (after - fixed)[middle]),
    ]
    figure = Figure(figsize=(12, 6.6), layout="constrained")
    for axes, (title, image) in zip(np.ravel(figure.subplots(2, 3)), panels, strict=True):
        colours, low, high = (
            ("RdBu_r", -0.5, 0.5) if title.startswith("Error") else ("gray", 0, 1.2)
        )
        axes.imshow(image, cmap=colours, vmin=low, vmax=high, origin="lower")
        axes.set(title=title, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    shipped = Path(str(resources.files("nibabel"))) / "tests/data/example4d.nii.gz"
    parser.add_argument("scan", nargs="?", type=Path, default=shipped, help="a NIfTI file")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "out/demo.png")
    parser.add_argument(
        "--loss",
        choices=LOSSES,
        default="difference",
        help="the squared difference, or local cross-correlation",
    )
    args = parser.parse_args()
    try:
        moving = load(args.scan)
    except Exception as error:  # nibabel has a different one for each way that a file can be bad.
        sys.exit(f"cannot use {args.scan}: {error}")

    reach = np.array(moving.shape[2:]).reshape(1, 3, 1, 1, 1) / 20
    control = np.random.default_rng(0).uniform(-1, 1, (1, 3, 4, 4, 4)) * reach
    truth = upsample(control.astype(np.float32), moving.shape)
    fixed = warp(moving, truth)

    start = time.perf_counter()
    flow = register(moving, fixed, LOSSES[args.loss])
    seconds = time.perf_counter() - start
    after = warp(moving, flow)
    draw(fixed, moving, after, args.output)

    def errors(volume: Array, guess: Array) -> str:
        miss = np.linalg.norm(guess - truth, axis=1)[fixed[:, 0] > 0.2].mean()
        return f"{np.mean((volume - fixed) ** 2) ** 0.5:.4f} RMS, flow off by {miss:.2f} voxels"

    info = voxlane.info()
    print(f"scan:          {args.scan.name}, {' x '.join(map(str, moving.shape[:1:-1]))} voxels")
    print(f"error before:  {errors(moving, 0 * flow)}")
    print(f"error after:   {errors(after, flow)}")
    print(f"time:          {seconds:.2f} s on {info['threads']} threads")
    print(f"instructions:  {info['isa']}")
    print(f"picture:       {args.output}")


if __name__ == "__main__":
    main()
