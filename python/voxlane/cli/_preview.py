"""Draws three orthogonal slices of a volume, before and after."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from nibabel.orientations import io_orientation

from voxlane._arrays import Array
from voxlane.images._volume import Volume, components

_PLANES = ("sagittal", "coronal", "axial")


def _brightness(volume: Volume, plane: Array) -> Array:
    parts = [np.asarray(part, float) for part in components(volume.values_of(plane))]
    return parts[0] if len(parts) == 1 else np.linalg.norm(parts, axis=0)


def _middle_slices(volume: Volume) -> list[tuple[Array, Array]]:
    """Return the slice across each axis of the world, with its height and width there."""
    turn = io_orientation(volume.grid.affine).astype(int)
    order = np.argsort(turn[:, 0]).tolist()
    flips: list[Any] = [np.s_[::way] for way in turn[:, 1]]
    first = volume.data[tuple(flips + [0] * len(volume.series))]
    data, lengths = first.transpose(order), (volume.grid.spacing * volume.grid.shape)[order]
    slices = []
    for axis, size in enumerate(data.shape):
        plane = _brightness(volume, np.asarray(data[(np.s_[:],) * axis + (size // 2,)]))
        sides = np.delete(lengths, axis)
        # Anatomy is drawn with its later axis upwards, and an array as it is printed.
        slices.append((plane.T[::-1], sides[::-1]) if volume.grid.header else (plane, sides))
    return slices


def _outline(axes: Axes, plane: Array, height: float, width: float) -> None:
    """Draw where a reference's slice crosses its mean: the skin, and the edge of the brain."""
    values = plane[np.isfinite(plane)]
    if min(plane.shape) > 1 and values.size and np.ptp(values):
        extent = (0, width, 0, height)
        axes.contour(
            plane, [values.mean()], colors="red", linewidths=0.6, extent=extent, origin="upper"
        )


def draw(file: Path, before: Volume, after: Volume, reference: Volume | None) -> None:
    """Write a PNG with a row for each volume, or for the first of each series."""
    outlines = _middle_slices(reference) if reference else []
    rows = {"before": before, "after": after}
    slices = {name: _middle_slices(volume) for name, volume in rows.items()}
    values = np.concatenate([plane[np.isfinite(plane)] for plane, _ in slices["before"]])
    low, high = np.percentile(values, [0.5, 99.5]) if values.size else (0, 1)
    if low == high:  # A small label on a large background.
        low, high = values.min(), max(values.max(), low + 1)

    figure = Figure(figsize=(10, 7.5), layout="constrained")
    layout = figure.add_gridspec(len(rows))
    for index, (name, volume) in enumerate(rows.items()):
        row = figure.add_subfigure(layout[index])
        outlined = name == "after" and outlines
        row.suptitle(f"{name}: {volume}" + (", with the reference's outline" if outlined else ""))
        for axis, (plane, (height, width)) in enumerate(slices[name]):
            axes = row.add_subplot(1, 3, axis + 1)
            axes.imshow(
                plane,
                "gray",
                vmin=low,
                vmax=high,
                extent=(0, width, 0, height),
                interpolation="nearest",
            )
            if outlined:
                _outline(axes, outlines[axis][0], height, width)
            axes.set_title(_PLANES[axis] if volume.grid.header else f"across axis {axis}", size=10)
            axes.set_axis_off()
    figure.savefig(file, format="png")
