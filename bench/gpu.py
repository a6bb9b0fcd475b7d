"""Times voxlane on a GPU beside PyTorch, default and deterministic, and beside a copy."""

import argparse
import math
import re
import statistics
import time
from dataclasses import dataclass, replace

import torch

import voxlane
from bench import workloads
from bench.problems import Call, Function, Problem, check, functions_of, tensors_of
from bench.workloads import Workload


@dataclass(frozen=True)
class Row:
    """One workload's milliseconds. They are NaN where PyTorch refuses it."""

    work: Workload
    ours: float
    default: float
    deterministic: float
    copy: float

    def __str__(self) -> str:
        """Return a line of the table."""
        times = [f"{t:.3g}" for t in (self.ours, self.default, self.deterministic, self.copy)]
        ratios = [f"{self.default / self.ours:.2f}x", f"{self.copy / self.ours:.0%}"]
        return f"| {' | '.join([self.work.name, *times, *ratios])} |".replace(
            " nanx", " -"
        ).replace(" nan", " -")


def milliseconds(call: Call) -> float:
    """Return the median time of a call on the device, queued in batches to hide the host's."""

    def batch(calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / calls

    call()
    once = batch(1)
    if once > 100:
        return once
    return statistics.median(batch(min(math.ceil(10 / once), 30)) for _ in range(5))


def check_against_cpu(work: Workload) -> int:
    """Check the workload at its own size, and return the bytes that it moves."""
    problem = Problem(work, tensors_of(work))
    ours = functions_of(work)[0]
    expected = problem.call(ours)()
    grad = None if problem.grad_output is None else problem.grad_output.cuda()
    actual = Problem(work, [tensor.cuda() for tensor in problem.tensors], grad).call(ours)()
    check(problem, [tensor.cpu() for tensor in actual], expected)
    return problem.bytes_moved(expected)


def repeated(work: Workload, times: int) -> Workload:
    """Return the workload with a larger batch."""
    options = dict(work.options)
    if work.op == "as_strided_copy":
        options.update(size=(times, *options["size"]), stride=(work.shape[0], *options["stride"]))
    return replace(work, shape=(times * work.shape[0], *work.shape[1:]), options=options)


def time_pytorch(problem: Problem, function: Function, deterministic: bool) -> float:
    """Return NaN if PyTorch has no such kernel, or runs out of memory."""
    torch.use_deterministic_algorithms(deterministic)
    try:
        return milliseconds(problem.call(function))
    except (RuntimeError, ValueError):
        return math.nan
    finally:
        torch.use_deterministic_algorithms(False)


def measure(work: Workload, least_bytes: int) -> Row:
    """Check a workload, then time it with a batch large enough to move that many bytes."""
    work = repeated(work, math.ceil(least_bytes / check_against_cpu(work)))
    with torch.device("cuda"):
        tensors = tensors_of(work)
        ours, theirs = functions_of(work)
    if work.op == "affine_sample":
        tensors[1] = tensors[1].expand(work.shape[0], -1, -1).contiguous()
    problem = Problem(work, tensors)
    call = problem.call(ours)
    source = tensors[0].new_empty(problem.bytes_moved(call()) // 8, dtype=torch.float32).normal_()
    target = torch.empty_like(source)
    return Row(
        work,
        milliseconds(call),
        time_pytorch(problem, theirs, False),
        time_pytorch(problem, theirs, True),
        milliseconds(lambda: [target.copy_(source)]),
    )


def summarize(rows: list[Row]) -> None:
    """Print the figures that the targets are set in."""
    groups = {
        "Over PyTorch (target: a mean of 2)": [r.default / r.ours for r in rows],
        "Resize, pooling and copy over a copy (target: 0.7 each)": [
            r.copy / r.ours for r in rows if not r.work.grid
        ],
        "Sampling with the input's gradient over PyTorch (target: 1 each)": [
            r.default / r.ours for r in rows if r.work.grid and r.work.passes in ("bwd", "both")
        ],
    }
    for name, ratios in groups.items():
        if known := [ratio for ratio in ratios if not math.isnan(ratio)]:
            mean = statistics.geometric_mean(known)
            print(f"- {name}: geometric mean {mean:.2f}, worst {min(known):.2f}")


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="./dev gpu bench", description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="rows whose name matches")
    parser.add_argument("--megabytes", type=int, default=1024, help="the least that a row moves")
    parser.add_argument("--seconds", type=float, default=180, help="start no row after this")
    args = parser.parse_args()
    # Or deterministic mode would be charged for filling each result with NaN.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    print(f"{voxlane.info()['cuda']}, PyTorch {torch.__version__}; times in ms\n")
    print("| Workload | voxlane | PyTorch | Deterministic | Copy | Over PyTorch | Of a copy |")
    print(f"| --- |{' ---: |' * 6}")
    deadline = time.monotonic() + args.seconds
    rows, faults = [], []
    for work in [*workloads.HEADLINE, *workloads.FAMILIES]:
        if "float" not in work.dtype or not re.search(args.only, work.name):
            continue
        if time.monotonic() > deadline:
            faults.append(f"{work.name}: out of time")
            continue
        try:
            rows.append(measure(work, args.megabytes << 20))
            print(rows[-1], flush=True)
        except (RuntimeError, SystemExit) as error:
            faults.append(f"{work.name}: {error}")
    print()
    summarize(rows)
    if faults or not rows:
        raise SystemExit("\n".join(faults) or f"no row matches {args.only!r}")


if __name__ == "__main__":
    main()
