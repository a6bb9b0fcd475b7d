"""The benchmark's results as Markdown."""

import platform
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import voxlane
from bench.workloads import Workload


@dataclass(frozen=True)
class Result:
    """One workload's milliseconds, by rival."""

    work: Workload
    times: Mapping[str, float]

    @property
    def speedup(self) -> float:
        """PyTorch's time over voxlane's."""
        return self.times["PyTorch"] / self.times["voxlane"]


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    fields = dict(
        re.findall(r"^(.+?)\s*: (.+)$", cpuinfo.read_text() if cpuinfo.exists() else "", re.M)
    )
    if "model name" not in fields:
        return platform.machine()
    return (
        f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    )


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def header(threads: int) -> str:
    """Return the machine, and the head of the table."""
    info = voxlane.info()
    return "\n".join(
        [
            f"{_processor()}, {info['isa']}, {threads} threads, PyTorch {torch.__version__}\n",
            _line("Workload", "voxlane, ms", "PyTorch, ms", "Copy, ms", "Over PyTorch"),
            _line("---", *["---:"] * 4),
        ]
    )


def row(result: Result) -> str:
    """Return one line of the table."""
    times = [_milliseconds(result.times[name]) for name in ("voxlane", "PyTorch", "copy")]
    return _line(result.work.name, *times, f"{result.speedup:.2f}x")


def summary(results: Sequence[Result]) -> str:
    """Return the geometric mean and the worst row of each operator, and of all."""
    groups = {op: [r for r in results if r.work.op == op] for op in (r.work.op for r in results)}
    lines = [_line("Operator", "Rows", "Geometric mean", "Worst"), _line("---", *["---:"] * 3)]
    for name, group in {**groups, "all": results}.items():
        speedups = [result.speedup for result in group]
        lines.append(
            _line(
                name,
                str(len(group)),
                f"{statistics.geometric_mean(speedups):.2f}x",
                f"{min(speedups):.2f}x",
            )
        )
    return "\n".join(lines)
