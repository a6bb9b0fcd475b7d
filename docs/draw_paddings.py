"""Draws what `align_corners` and each padding do, into the PNG file that its argument names."""

import sys

import numpy as np
from matplotlib.figure import Figure

import voxlane

ROW = np.array([2.0, 3.0, 5.0, 4.0])
PADDINGS = ["zeros", "constant", "border", "reflection", "wrap"]


def main(path: str) -> None:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(2, len(PADDINGS), sharex=True, sharey=True)
    coordinates = np.linspace(-3.2, 3.2, 641)
    for row, align_corners in zip(panels, (False, True), strict=True):
        centres = np.linspace(-1, 1, len(ROW)) * (1 if align_corners else 1 - 1 / len(ROW))
        row[0].set_ylabel(f"align_corners=\n{align_corners}")
        for panel, padding in zip(row, PADDINGS, strict=True):
            fill = 1 if padding == "constant" else 0
            values = voxlane.grid_sample(
                ROW[None, None],
                coordinates[None, :, None],
                "linear",
                padding,
                align_corners,
                fill=fill,
            )
            panel.axvspan(-1, 1, color="0.9")
            panel.plot(coordinates, values[0, 0])
            panel.plot(centres, ROW, "ko", markersize=4)
            panel.set_xticks([-3, -1, 1, 3])
            if not align_corners:
                panel.set_title(f"{padding}, fill={fill}" if fill else padding, size="medium")
    figure.supxlabel("normalized coordinate", size="medium")
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(sys.argv[1])
