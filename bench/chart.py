"""Draws each workload's speed over PyTorch, beside the fastest peer's and a copy's."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from bench.report import Result

_COLOURS = {"grid_sample": "#1f77b4", "interpolate": "#2ca02c", "max_pool": "#d95f02"}


def draw(results: Sequence[Result], machine: str, path: Path) -> None:
    """Write the chart, in the format that the path's suffix names."""
    figure = Figure(figsize=(8, 1.2 + 0.22 * len(results)), layout="constrained")
    axes = figure.subplots()
    names = [result.work.name for result in results]
    colours = [_COLOURS.get(result.work.op, "#7570b3") for result in results]
    axes.barh(names, [result.speedup - 1 for result in results], left=1, height=0.7, color=colours)
    copies = [result.times["PyTorch"] / result.times["copy"] for result in results]
    axes.scatter(copies, names, marker="|", color="grey", label="a copy of the same bytes")
    rivalled = [result for result in results if result.best_peer is not None]
    if rivalled:
        peers = [result.times["PyTorch"] / (result.best_peer or 1) for result in rivalled]
        rows = [result.work.name for result in rivalled]
        axes.scatter(
            peers, rows, marker="D", s=14, color="black", zorder=3, label="the fastest peer"
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlabel("speed over PyTorch; the bars are voxlane.torch")
    axes.set_title(machine, fontsize=9)
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False, fontsize=8)
    figure.savefig(path, dpi=100)
