"""A workload's tensors, and the same call through voxlane and through PyTorch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import voxlane.torch as vt
from bench.workloads import Workload

Call = Callable[[], Sequence[Tensor]]
Function = Callable[..., Tensor | tuple[Tensor, ...]]


def _rotation(rank: int) -> Tensor:
    cos, sin = math.cos(math.radians(20)), math.sin(math.radians(20))
    matrix = torch.eye(rank + 1)
    for first in range(rank):
        for second in range(first + 1, rank):
            turn = torch.eye(rank + 1)
            turn[first, first] = turn[second, second] = cos
            turn[first, second], turn[second, first] = -sin, sin
            matrix = turn @ matrix
    return matrix[:rank]


def _smooth_flow(shape: Sequence[int]) -> Tensor:
    """Return (N, rank, *spatial) displacements of up to 3 elements."""
    rank = len(shape) - 2
    coarse = torch.rand(shape[0], rank, *[n // 24 + 2 for n in shape[2:]]) * 6 - 3
    return vt.interpolate(coarse, shape[2:], mode="linear", align_corners=True)


def _indices(spatial: Sequence[int]) -> Tensor:
    return torch.stack(torch.meshgrid(*[torch.arange(float(n)) for n in spatial], indexing="ij"))


def _normalized(locations: Tensor) -> Tensor:
    """Turn (N, rank, *spatial) element indices into a grid, as VoxelMorph does."""
    scale = locations.new_tensor([2 / max(n - 1, 1) for n in locations.shape[2:]])
    return (locations.movedim(1, -1) * scale - 1).flip(-1)


def _grid(work: Workload) -> Tensor:
    batch, rank = work.shape[0], len(work.shape) - 2
    if work.grid == "scatter":
        return torch.rand(batch, *work.points, rank) * 2.1 - 1.05
    if work.grid == "rotate":
        return F.affine_grid(
            _rotation(rank).expand(batch, -1, -1), list(work.shape), False
        ).contiguous()
    return _normalized(_indices(work.shape[2:]) + _smooth_flow(work.shape)).contiguous()


def in_order(tensor: Tensor, order: Sequence[int]) -> Tensor:
    """Return a dense copy with its axes in some order in memory, outermost first."""
    return torch.empty_permuted(tensor.shape, [*order], dtype=tensor.dtype).copy_(tensor)


def _laid_out(tensor: Tensor, work: Workload) -> Tensor:
    if work.channels_last:
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
    return in_order(tensor, work.order) if work.order else tensor


def tensors_of(work: Workload) -> list[Tensor]:
    """Return the workload's seeded inputs."""
    torch.manual_seed(0)
    dtype = getattr(torch, work.dtype)
    data = (
        torch.randn(work.shape) if dtype.is_floating_point else torch.rand(work.shape) * 256
    ).to(dtype)
    data = _laid_out(data, work)
    if work.op == "grid_sample":
        return [data, _grid(work).to(dtype)]
    if work.op == "displacement":
        return [data, _smooth_flow(work.shape)]
    if work.op == "affine_sample":
        # On noise, theta's gradient would hang on the side of a cell's edge that a point rounds to.
        smooth = _smooth_flow(work.shape)[:, : work.shape[1]].contiguous()
        return [_laid_out(smooth, work), _rotation(len(work.shape) - 2)[None]]
    return [data]


def functions_of(work: Workload) -> tuple[Function, Function]:
    """Return voxlane's function, and what a PyTorch user writes."""
    if work.op == "displacement":
        indices = _indices(work.shape[2:])
        return (
            lambda x, flow: vt.grid_sample(
                x, flow.movedim(1, -1), coords="displacement", indexing="ij"
            ),
            lambda x, flow: F.grid_sample(x, _normalized(indices + flow), align_corners=True),
        )
    if work.op == "affine_sample":
        return (
            lambda x, theta: vt.affine_sample(x, theta, x.shape),
            lambda x, theta: F.grid_sample(
                x, F.affine_grid(theta, x.shape, False), align_corners=False
            ),
        )
    name = f"max_pool{len(work.shape) - 2}d" if work.op == "max_pool" else work.op
    ours, theirs = getattr(vt, name), getattr(torch if work.op == "as_strided_copy" else F, name)
    return lambda *inputs: ours(*inputs, **work.options), lambda *inputs: theirs(
        *inputs, **work.options
    )


def _gathered(nearest: Function, data: Tensor) -> Tensor:
    """Pick what `nearest` picks. On a long axis, PyTorch's own gradient goes to other elements."""
    places = torch.arange(math.prod(data.shape[2:])).view(data.shape[2:])
    picked = nearest(torch.empty_like(data).copy_(places))
    assert isinstance(picked, Tensor)
    return data.flatten(2).gather(2, picked.flatten(2).long()).view(picked.shape)


@dataclass
class Problem:
    """A workload, ready to run."""

    work: Workload
    tensors: list[Tensor]
    grad_output: Tensor | None = None

    def call(self, function: Function, dtype: torch.dtype | None = None) -> Call:
        """Return the timed call: the passes that the workload names, with their allocations."""
        inputs = [tensor.detach().to(dtype or tensor.dtype) for tensor in self.tensors]

        def forward() -> tuple[Tensor, ...]:
            result = function(*inputs)
            return result if isinstance(result, tuple) else (result,)

        if self.work.passes == "fwd":
            return forward
        leaves = [leaf.requires_grad_() for leaf in inputs[self.work.passes.endswith("_grid") :]]
        output = forward()[0]
        if self.grad_output is None:
            self.grad_output = torch.randn_like(output)
            if self.work.order:
                self.grad_output = in_order(self.grad_output, self.work.order)
        grad = self.grad_output.to(output.dtype)
        if self.work.passes.startswith("both"):
            return lambda: torch.autograd.grad(forward()[0], leaves, grad)
        return lambda: torch.autograd.grad(output, leaves, grad, retain_graph=True)

    def bytes_moved(self, results: Sequence[Tensor]) -> int:
        """Return what the call must read and write at the least."""
        read = list(self.tensors)
        if self.grad_output is not None:
            needs_inputs = len(read) > 1 or self.work.passes.startswith("both")
            read = [*(read if needs_inputs else []), self.grad_output]
            if self.work.op == "max_pool":
                read.append(torch.empty_like(self.grad_output, dtype=torch.int64, device="meta"))
        return sum(tensor.nbytes for tensor in [*read, *results])

    def expected(self, theirs: Function) -> Sequence[Tensor]:
        """Return PyTorch's result, on upcast inputs where its own arithmetic is too narrow."""
        # float32 misplaces points on a long axis, but it is the type in which nearest chooses.
        blends = self.work.op == "interpolate" and "nearest" not in self.work.options["mode"]
        least = torch.float64 if blends else torch.float32
        if self.work.op == "interpolate" and not blends and self.work.passes == "bwd":
            theirs = partial(_gathered, theirs)
        return self.call(theirs, torch.promote_types(self.tensors[0].dtype, least))()


def mistake(problem: Problem, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> str | None:
    """Return what is wrong, if the results differ by more than PyTorch's own rounding allows."""
    name, shape = problem.work.name, problem.work.shape
    # Sampling's slope jumps at each cell's edge, and rounding puts a few points on either side.
    sampled = len(problem.tensors) > 1
    # Even in float64, PyTorch's resize finds the cell of a position by rounding it to float32.
    misplaced = max(shape[2:]) * 2**-23 if problem.work.op == "interpolate" else 0
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.dtype in (torch.int16, torch.int64):
            wrong = ours != theirs
        elif ours.dtype == torch.uint8:
            wrong = (ours - theirs.clamp(0, 255)).abs() > 0.55
        else:
            slack = (1e-3 + misplaced) * theirs.abs().max()
            wrong = ~((ours - theirs).abs() <= slack + torch.finfo(ours.dtype).eps * theirs.abs())
        if ours.shape != theirs.shape or wrong.sum() > (1e-3 * wrong.numel() if sampled else 0):
            return f"{name}: {int(wrong.sum())} of {wrong.numel()} results are wrong"
    return None


def check(problem: Problem, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """End the benchmark if there is a mistake."""
    if message := mistake(problem, actual, expected):
        raise SystemExit(message)
