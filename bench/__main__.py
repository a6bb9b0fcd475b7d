"""Checks each workload's result, then times voxlane, PyTorch and a copy of the same bytes."""

import argparse
import re

import torch

import voxlane
from bench import report, workloads
from bench.memory import peak_over_results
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
    check(problem, results, problem.expected(theirs))
    source = torch.ones(problem.bytes_moved(results) // 8)
    target = source.clone()
    del results
    return race(
        {"voxlane": call, "PyTorch": problem.call(theirs), "copy": lambda: target.copy_(source)},
        seconds,
    )


def print_memory(work: Workload) -> None:
    """Print the peak extra memory of voxlane's call and of PyTorch's."""
    problem = Problem(work, tensors_of(work))
    ours, theirs = (peak_over_results(problem.call(function)) for function in functions_of(work))
    print(f"{work.name}: {ours:.2f}x the result with voxlane, {theirs:.2f}x with PyTorch")


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("suite", nargs="?", default="headline", choices=SUITES)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    parser.add_argument("--threads", type=int, default=min(2, voxlane.get_num_threads()))
    parser.add_argument("--seconds", type=float, default=1, help="the least time per row")
    parser.add_argument("--memory", action="store_true", help="peak extra memory, not time")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)

    chosen = [work for work in SUITES[args.suite] if re.search(args.only, work.name)]
    if not chosen:
        parser.error(f"no row of {args.suite} matches {args.only!r}")
    if args.memory:
        for work in chosen:
            print_memory(work)
        return
    print(report.header(args.threads))
    results = []
    for work in chosen:
        results.append(report.Result(work, measure(work, args.seconds)))
        print(report.row(results[-1]), flush=True)
    print(f"\n{report.summary(results)}")


main()
