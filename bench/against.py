"""Races this build against another, such as a release, on the headline workloads.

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
    [work] = [work for work in workloads.HEADLINE if work.name == name]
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
    with _enter(Path(os.environ["VOXLANE_RIVAL"])) as other, _enter(_where()) as own:

        def measure(work: Workload) -> list[str]:
            turns = [
                [
                    each.submit(_turn, work.name, torch.get_num_threads()).result()
                    for each in (other, own)
                ]
                for _ in range(TURNS)
            ]
            theirs, ours = map(min, zip(*turns, strict=True))
            gains.setdefault(work.op, []).append(theirs / ours)
            return [f"{theirs:.3g}", f"{ours:.3g}", f"{theirs / ours:.2f}x"]

        rows = {work.name: partial(measure, work) for work in workloads.HEADLINE}
        report.print_table(["Workload", "The other, ms", "This, ms", "Over the other"], rows, only)
    gains["all"] = [gain for each in gains.values() for gain in each]
    print()
    for name, each in gains.items():
        print(f"{name}: {statistics.geometric_mean(each):.2f}x")
