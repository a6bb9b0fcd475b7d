"""Draws three orthogonal slices of a volume, before and after."""

from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure
from nibabel.orientations import apply_orientation, io_orientation

from voxlane._arrays import Array
from voxlane.cli._volume import Volume, components

_PLANES = ("sagittal", "coronal", "axial")


def _brightness(volume: Volume, plane: Array) -> Array:
    parts = [np.asarray(part, float) for part in components(volume.values_of(plane))]
    return parts[0] if len(parts) == 1 else np.linalg.norm(parts, axis=0)


def _middle_slices(volume: Volume) -> list[tuple[Array, Array]]:
    """Return the slice across each axis of the world, with its height and width there."""
    turn = io_orientation(volume.grid.affine)
    data = apply_orientation(volume.data, turn)
    while data.ndim > 3:
        data = data[..., 0]
    lengths = (volume.grid.spacing * volume.grid.shape)[np.argsort(turn[:, 0])]
    slices = []
    for axis, size in enumerate(data.shape):
        plane = _brightness(volume, np.moveaxis(data, axis, 0)[size // 2])
        sides = np.delete(lengths, axis)
        # Anatomy is drawn with its later axis upwards, and an array as it is printed.
        slices.append((plane.T[::-1], sides[::-1]) if volume.grid.header else (plane, sides))
    return slices


def draw(file: BinaryIO, before: Volume, after: Volume) -> None:
    """Write a PNG with a row for each volume, or for the first of each series."""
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
        row.suptitle(f"{name}: {volume}")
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
            axes.set_title(_PLANES[axis] if volume.grid.header else f"across axis {axis}", size=10)
            axes.set_axis_off()
    figure.savefig(file, format="png")
