"""Times the NumPy functions on volumes whose axes lie in other orders, over the time in C order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import voxlane
from bench import report
from bench.timing import race
from voxlane._arrays import Array

SHAPE = (1, 1, 256, 256, 256)
HALF = (1, 1, 128, 128, 128)
#: Depth, height and width are 2, 3 and 4. The outermost comes first.
ORDERS = {"WHD": (4, 3, 2), "DWH": (2, 4, 3), "HWD": (3, 4, 2), "HDW": (3, 2, 4), "WDH": (4, 2, 3)}
TURN = np.array([[[0.94, -0.28, 0.2, 0], [0.3, 0.95, -0.07, 0], [-0.17, 0.13, 0.98, 0]]], "f4")


@dataclass(frozen=True)
class Job:
    """A function of some arrays, which also takes `out`."""

    call: Callable[..., Any]
    arguments: Callable[[], Sequence[Array]]


def _noise(shape: Sequence[int]) -> list[Array]:
    return [np.random.default_rng(0).random(shape, np.float32)]


def _pooled() -> Sequence[Array]:
    return voxlane.max_pool(_noise(SHAPE)[0], 2, return_indices=True)


def _resizes(mode: str) -> dict[str, Job]:
    forward = partial(voxlane.interpolate, mode=mode)
    backward = partial(voxlane.interpolate_backward, mode=mode)
    large, small = partial(_noise, SHAPE), partial(_noise, HALF)
    return {
        f"halve_{mode}": Job(partial(forward, size=HALF[2:]), large),
        f"halve_{mode}_bwd": Job(partial(backward, input_shape=SHAPE, size=HALF[2:]), small),
        f"double_{mode}": Job(partial(forward, size=SHAPE[2:]), small),
        f"double_{mode}_bwd": Job(partial(backward, input_shape=HALF, size=SHAPE[2:]), large),
    }


JOBS = {
    **_resizes("linear"),
    **_resizes("nearest"),
    "pool": Job(partial(voxlane.max_pool, kernel_size=2), partial(_noise, SHAPE)),
    "pool_indices": Job(
        partial(voxlane.max_pool, kernel_size=2, return_indices=True), partial(_noise, SHAPE)
    ),
    "pool_bwd": Job(partial(voxlane.max_pool_backward, input_shape=SHAPE, kernel_size=2), _pooled),
    "turn": Job(partial(voxlane.affine_sample, theta=TURN, size=SHAPE), partial(_noise, SHAPE)),
    "turn_bwd": Job(
        lambda gradient, data, out=None: voxlane.affine_sample_backward(
            gradient, data, TURN, theta_grad=False, out=out and (out[0], None)
        )[:1],
        lambda: 2 * _noise(SHAPE),
    ),
}


def _in_order(array: Array, order: Sequence[int]) -> Array:
    axes = (0, 1, *order)
    return array.transpose(axes).copy().transpose(np.argsort(axes))


def _calls(job: Job, arguments: Sequence[Array], order: Sequence[int]) -> list[Callable[[], Any]]:
    """Return the call that allocates its results, and the one that writes them in `order`."""
    call = partial(job.call, *[_in_order(array, order) for array in arguments])
    results = call()
    if isinstance(results, tuple):
        return [call, partial(call, out=tuple(_in_order(array, order) for array in results))]
    return [call, partial(call, out=_in_order(results, order))]


def measure(job: Job) -> list[str]:
    """Return the cells of a row: each is a pair, without `out=` and with it."""
    arguments = job.arguments()
    usual = _calls(job, arguments, (2, 3, 4))
    expected = usual[0]()
    cells = []
    for order in ORDERS.values():
        permuted = _calls(job, arguments, order)
        for call in permuted:
            if not np.abs(np.subtract(call(), expected)).max() < 1e-3:
                raise SystemExit(f"the result is wrong in the order {order}")
        rivals = dict(zip(["new", "out", "C new", "C out"], permuted + usual, strict=True))
        times = race(rivals, 0, least_turns=3)
        cells.append(f"{times['new'] / times['C new']:.2f} / {times['out'] / times['C out']:.2f}")
    return [f"{times['C new']:.1f} / {times['C out']:.1f}", *cells]


def main(only: str) -> None:
    """Print the table."""
    rows = {name: partial(measure, job) for name, job in JOBS.items()}
    report.print_table(["New result / `out=`", "C order, ms", *ORDERS], rows, only)
