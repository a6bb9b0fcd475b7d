"""Checks each workload's result, then times voxlane, PyTorch and a copy of the same bytes."""

import argparse
import re
import statistics
from collections import defaultdict

import torch

import voxlane
from bench import workloads
from bench.problems import Problem, check, functions_of, tensors_of
from bench.timing import race
from bench.workloads import Workload

SUITES = {
    "headline": workloads.HEADLINE,
    "families": workloads.FAMILIES,
    "sweep": workloads.sweep(),
}


def measure(work: Workload, seconds: float) -> dict[str, float]:
    """Return the milliseconds that each rival takes."""
    problem = Problem(work, tensors_of(work))
    ours, theirs = functions_of(work)
    call = problem.call(ours)
    results = call()
    check(work.name, results, problem.expected(theirs), sampled=len(problem.tensors) > 1)
    source = torch.ones(problem.bytes_moved(results) // 8)
    target = source.clone()
    del results
    return race(
        {"voxlane": call, "PyTorch": problem.call(theirs), "copy": lambda: target.copy_(source)},
        seconds,
    )


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suite", nargs="?", default="headline", choices=SUITES)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    parser.add_argument("--threads", type=int, default=min(2, voxlane.get_num_threads()))
    parser.add_argument("--seconds", type=float, default=1, help="the least time per row")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    ratios = defaultdict(list)
    for work in SUITES[args.suite]:
        if not re.search(args.only, work.name):
            continue
        t = measure(work, args.seconds)
        ratios[work.op].append(t["PyTorch"] / t["voxlane"])
        extra = (
            f"{work.op} {work.shape} {work.passes} {work.dtype} {'last' * work.channels_last} {work.grid} {list(work.options.values())}"
            if args.suite == "sweep"
            else ""
        )
        print(
            f"{work.name:24} {t['voxlane']:8.3f} {t['PyTorch']:8.2f} {t['copy']:7.2f} {ratios[work.op][-1]:6.2f}x",
            extra,
            flush=True,
        )
    print({op: round(statistics.geometric_mean(values), 2) for op, values in ratios.items()})


main()
