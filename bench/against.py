"""Races this build against another, such as a release, on the headline workloads and the cliffs.

Two builds cannot share a process, so each has its own, and they take turns.
"""

import multiprocessing
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import torch

import voxlane
from bench import report, timing, workloads
from bench.problems import Call, Problem, functions_of, tensors_of
from bench.workloads import Workload

TURNS = 6


@lru_cache(maxsize=1)
def _call_of(name: str) -> Call:
    [work] = [work for work in [*workloads.HEADLINE, *workloads.CLIFFS] if work.name == name]
    return Problem(work, tensors_of(work)).call(functions_of(work)[0])


def _turn(name: str, threads: int) -> float:
    torch.set_num_threads(threads)
    best = timing.race({name: _call_of(name)}, 0.05, least_turns=2, pick=min)[name]
    timing.settle()
    return best


def _enter(package: Path) -> ProcessPoolExecutor:
    """Return a process that imports voxlane from a folder."""
    # A spawned process copies this one's `sys.path` before it imports anything of ours.
    sys.path.insert(0, str(package))
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    found = process.submit(_where).result()
    sys.path.pop(0)
    if found != package.resolve():
        raise SystemExit(f"{package} holds no build of voxlane")
    return process


def _where() -> Path:
    return Path(voxlane.__file__).resolve().parents[1]


def main(only: str) -> None:
    """Print the best times of both builds. `VOXLANE_RIVAL` is the folder of the other's package."""
    gains: dict[str, list[float]] = {}

    def measure(builds: list[ProcessPoolExecutor], work: Workload) -> list[str]:
        turn = partial(_turn, work.name, torch.get_num_threads())
        turns = [[build.submit(turn).result() for build in builds] for _ in range(TURNS)]
        theirs, ours = map(min, zip(*turns, strict=True))
        for family in (work.op, "all") if work in workloads.HEADLINE else ():
            gains.setdefault(family, []).append(theirs / ours)
        return [f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.2f}x"]

    with _enter(Path(os.environ["VOXLANE_RIVAL"])) as other, _enter(_where()) as own:
        for title, works in (("Headline", workloads.HEADLINE), ("Cliff", workloads.CLIFFS)):
            rows = {work.name: partial(measure, [other, own], work) for work in works}
            report.print_table([title, "The other, ms", "This, ms", "Over the other"], rows, only)
    means = {name: partial(_mean, each) for name, each in sorted(gains.items())}
    report.print_table(["Headline", "Geometric mean"], means, "")


def _mean(gains: list[float]) -> list[str]:
    return [f"{statistics.geometric_mean(gains):.2f}x"]
