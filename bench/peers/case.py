"""What a peer is given."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bench.problems import Call, Problem
from bench.workloads import Workload
from voxlane._arrays import Array


class Unsupported(Exception):
    """The peer is not installed, or cannot run the workload."""


@dataclass(frozen=True)
class Case:
    """A problem, with results whose shapes, types and layouts a peer's should have."""

    problem: Problem
    results: Sequence[Tensor]
    threads: int

    @property
    def work(self) -> Workload:
        """The problem's workload."""
        return self.problem.work

    def outputs(self) -> list[Tensor]:
        """Return buffers for the results, zeroed so that one left unwritten fails its check."""
        return [torch.zeros_like(result) for result in self.results]


@dataclass(frozen=True)
class Peer:
    """The call to time, and the one that then gives its results in PyTorch's terms."""

    run: Callable[[], object]
    results: Call

    def __call__(self) -> object:
        """Run. Holding the Peer, and not `run` alone, keeps alive the buffers that it writes."""
        return self.run()


def require(module: str) -> Any:
    """Import an optional peer."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Unsupported(module) from error


def as_array(tensor: Tensor) -> Array:
    """Return the same memory, bfloat16 included."""
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    array: Array = tensor.view(torch.uint16).numpy().view(require("ml_dtypes").bfloat16)
    return array
