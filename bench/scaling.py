"""How the time changes with the threads, and with the size beyond the cache."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Callable

import torch

from bench.problems import Call, Problem, functions_of, tensors_of
from bench.timing import race
from bench.workloads import GROWING, HEADLINE, ONE_PLANE, Workload
from voxlane.torch import _recycling


def _ours(work: Workload) -> Call:
    return Problem(work, tensors_of(work)).call(functions_of(work)[0])


def _on_threads(count: int, call: Callable[[], object]) -> None:
    torch.set_num_threads(count)
    call()


def _print_threads() -> None:
    # The control is arithmetic on numbers in the cache: it gains what the two cores can give.
    numbers = torch.rand(1 << 17)
    control = functools.partial(torch.erfinv, numbers, out=torch.empty_like(numbers))
    print("| Workload | One thread, ms | Two, ms | Gain | The control's gain |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for work in [*(row for row in HEADLINE if row.op == "grid_sample"), *ONE_PLANE]:
        rivals = {
            f"{name} on {count}": functools.partial(_on_threads, count, call)
            for name, call in (("voxlane", _ours(work)), ("control", control))
            for count in (1, 2)
        }
        # A shared host's speed jumps, so each short race gives a gain, and this is their median.
        races = [tuple(race(rivals, 0.2).values()) for _ in range(9)]
        one, two, *_ = sorted(races, key=lambda times: times[0] / times[1])[len(races) // 2]
        possible = statistics.median(times[2] / times[3] for times in races)
        print(
            f"| {work.name} | {one:.3g} | {two:.3g} | {one / two:.2f}x | {possible:.2f}x |",
            flush=True,
        )


def _grown(work: Workload) -> Workload:
    """Return the workload with ten times the elements, spread over its three axes."""

    def scaled(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return (*sizes[:-3], *(round(n * 10 ** (1 / 3)) for n in sizes[-3:]))

    options = dict(work.options)
    if "size" in options:
        options["size"] = scaled(options["size"])
    if work.op != "as_strided_copy":
        return dataclasses.replace(work, shape=scaled(work.shape), options=options)
    size = options["size"]
    options["stride"] = (1, size[0], size[0] * size[1])
    return dataclasses.replace(work, shape=(math.prod(size),), options=options)


def _print_growth() -> None:
    print("| Workload | Input, MiB | ms | At ten times, ms | Time per element |")
    print("| --- | ---: | ---: | ---: | ---: |")
    torch.set_num_threads(2)
    # Enough for both problems, or malloc would spare the smaller alone its page faults.
    _recycling.limit = 2 << 30
    for work in GROWING:
        grown = _grown(work)
        small, large = race({"small": _ours(work), "large": _ours(grown)}, 4).values()
        elements = math.prod(work.shape)
        growth = large / math.prod(grown.shape) / (small / elements)
        print(
            f"| {work.name} | {elements / 2**18:.0f} | {small:.3g} | {large:.3g} | {growth:.2f}x |",
            flush=True,
        )


def main() -> None:
    """Print the two tables."""
    _print_threads()
    print()
    _print_growth()
