"""Checks each workload's result, then times voxlane, PyTorch and a copy of the same bytes."""

import argparse
import importlib
import re
from functools import partial
from pathlib import Path

import torch

import voxlane
from bench import chart, peers, report, sweep, workloads
from bench.memory import peak_over_results
from bench.problems import Problem, check, functions_of, tensors_of
from bench.timing import race
from bench.workloads import Workload

SUITES = {
    "headline": workloads.HEADLINE,
    "families": workloads.FAMILIES,
    "cliffs": workloads.CLIFFS,
    "sweep": sweep.problems(),
}
#: Modules that print tables of their own, and take no option.
SCRIPTS = ["scaling", "models", "volumes", "chunks"]
#: Those that take --only.
TABLES = ["against", "labels", "ndimage", "nnunet", "registration", "orders"]


def measure(work: Workload, args: argparse.Namespace) -> report.Result:
    """Return the milliseconds that each rival takes."""
    problem = Problem(work, tensors_of(work))
    ours, theirs = functions_of(work)
    call = problem.call(ours)
    results, expected = call(), problem.expected(theirs)
    check(problem, results, expected)
    others, wrong = (
        peers.set_up(problem, results, expected, args.threads) if args.peers else ({}, [])
    )
    if peers.REUSED in wrong:
        raise SystemExit(f"{work.name}: the NumPy API's result is wrong")
    source = torch.ones(problem.bytes_moved(results) // 8)
    target = source.clone()
    del results, expected
    rivals = {
        "voxlane": call,
        "PyTorch": problem.call(theirs),
        "copy": lambda: target.copy_(source),
    }
    # The best turns, since a busy host slows PyTorch more, and so would flatter voxlane.
    run = sweep.race if args.suite == "sweep" else partial(race, pick=min)
    times = run(rivals, args.seconds)
    if others:
        times |= race(others, args.seconds, pools=True, pick=min)
    return report.Result(work, times, wrong)


def print_memory(work: Workload) -> None:
    """Print the peak extra memory of voxlane's call and of PyTorch's."""
    problem = Problem(work, tensors_of(work))
    ours, theirs = (peak_over_results(problem.call(function)) for function in functions_of(work))
    print(f"{work.name}: {ours:.2f}x the result with voxlane, {theirs:.2f}x with PyTorch")


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "suite", nargs="?", default="headline", choices=[*SUITES, *SCRIPTS, *TABLES]
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    parser.add_argument("--threads", type=int, default=min(2, voxlane.get_num_threads()))
    parser.add_argument("--seconds", type=float, help="the least time per row")
    parser.add_argument("--memory", action="store_true", help="peak extra memory, not time")
    parser.add_argument("--peers", action="store_true", help="other libraries too, if installed")
    parser.add_argument("--chart", type=Path, metavar="FILE.png", help="draw the results")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    if args.suite in TABLES:
        if vars(args) != vars(parser.parse_args([args.suite, f"--only={args.only}"])):
            parser.error(f"{args.suite} takes no option but --only")
        importlib.import_module(f"bench.{args.suite}").main(args.only)
        return
    if args.suite in SCRIPTS:
        if vars(args) != vars(parser.parse_args([args.suite])):
            parser.error(f"{args.suite} takes no options")
        importlib.import_module(f"bench.{args.suite}").main()
        return

    if args.seconds is None:
        args.seconds = 0 if args.suite == "sweep" else 1
    chosen = [work for work in SUITES[args.suite] if re.search(args.only, work.name)]
    if not chosen:
        parser.error(f"no row of {args.suite} matches {args.only!r}")
    if args.memory:
        for work in chosen:
            print_memory(work)
        return
    print(f"{report.machine(args.threads)}\n\n{report.header(args.peers)}")
    results = []
    for work in chosen:
        results.append(measure(work, args))
        print(report.row(results[-1], args.peers), flush=True)
    print(f"\n{sweep.summary(results) if args.suite == 'sweep' else report.summary(results)}")
    if args.chart:
        chart.draw(results, report.machine(args.threads), args.chart)


if __name__ == "__main__":  # Dask's workers import this module again.
    main()
