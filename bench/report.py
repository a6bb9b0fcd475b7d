"""The benchmark's results as Markdown."""

import platform
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import voxlane
from bench.peers import PEERS, REUSED
from bench.workloads import Workload


@dataclass(frozen=True)
class Result:
    """One workload's milliseconds, by rival."""

    work: Workload
    times: Mapping[str, float]
    #: The peers whose results failed the check.
    wrong: Sequence[str] = ()

    @property
    def best_peer(self) -> float | None:
        """The least time of a peer whose result is right."""
        right = [name for name in PEERS if name in self.times and name not in self.wrong]
        return min((self.times[name] for name in right), default=None)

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


def machine(threads: int) -> str:
    """Return what the figures are from."""
    isa = voxlane.info()["isa"]
    return f"{_processor()}, {isa}, {threads} threads, PyTorch {torch.__version__}"


def header(peers: bool) -> str:
    """Return the head of the table."""
    names = ["voxlane, ms", "PyTorch, ms", "Copy, ms", "Over PyTorch"]
    names += [*PEERS, REUSED, "Over the best"] if peers else []
    return f"{_line('Workload', *names)}\n{_line('---', *['---:'] * len(names))}"


def row(result: Result, peers: bool) -> str:
    """Return one line of the table. The time of a wrong result is in brackets."""
    times = {name: _milliseconds(value) for name, value in result.times.items()}
    times |= {name: f"({times[name]})" for name in result.wrong}
    cells = [times["voxlane"], times["PyTorch"], times["copy"], f"{result.speedup:.2f}x"]
    if peers:
        cells += [times.get(name, "") for name in [*PEERS, REUSED]]
        best = result.best_peer
        cells.append(f"{best / result.times[REUSED]:.2f}x" if best else "")
    return _line(result.work.name, *cells)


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


def print_table(columns: list[str], rows: Mapping[str, Callable[[], list[str]]], only: str) -> None:
    """Measure and print the rows whose names match, if there are any."""
    chosen = [name for name in rows if re.search(only, name)]
    if chosen:
        print(f"\n| {' | '.join(columns)} |\n| --- |{' ---: |' * (len(columns) - 1)}")
    for name in chosen:
        print(f"| {name} | {' | '.join(rows[name]())} |", flush=True)
