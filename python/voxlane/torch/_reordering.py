"""`grid[..., [2, 1, 0]]`, by which registration code turns indices into PyTorch's x, y, z.

PyTorch's indexing takes longer over it, and over its gradient, than voxlane takes to sample the
grid. It is a strided copy whose last stride is negative.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from voxlane.torch._tensors import host

_Indices = Sequence[Tensor | None]
#: On fewer elements, PyTorch's own kernel is as fast.
_LEAST_ELEMENTS = 1 << 14


def came_from_indexing(grid: Tensor) -> bool:
    """Return whether autograd shows that a large grid was made by such indexing."""
    node = grid.grad_fn
    return node is not None and node.name() == "IndexBackward0" and grid.numel() >= _LEAST_ELEMENTS


def _reverses_a_grid(tensor: Tensor, indices: _Indices) -> bool:
    """Return whether the indices only reverse the components of a large 2D or 3D grid."""
    rank = len(indices) - 2
    if rank not in (2, 3) or tensor.numel() < _LEAST_ELEMENTS:
        return False
    *others, last = indices
    return (
        tensor.shape[rank + 1 :] == (rank,)
        and tensor.dtype in (torch.float32, torch.float64)
        and all(index is None for index in others)
        and last is not None
        and (last.shape, last.dtype, last.is_cpu) == ((rank,), torch.int64, True)
        and last.tolist() == list(range(rank))[::-1]
        and _is_row_major(tensor)
    )


def _is_row_major(grid: Tensor) -> bool:
    """Whether the points are, so that PyTorch's result would be contiguous."""
    strides = grid.stride()[:-1]
    return strides[-1] > 0 and all(
        outer >= inner * n
        for outer, inner, n in zip(strides, strides[1:], grid.shape[1:], strict=False)
    )


def _index(grid: Tensor, _indices: _Indices = ()) -> Tensor:
    """Return the grid with its components reversed."""
    *outer, across = grid.stride()
    last = (grid.shape[-1] - 1) * across
    return host.as_strided_copy(
        grid, size=grid.shape, stride=(*outer, -across), storage_offset=last
    )


def _adds_a_reversed_grid(
    target: Tensor,
    indices: _Indices,
    values: Tensor,
    accumulate: bool = False,
    *_: object,
) -> bool:
    """Return whether the call is the gradient of such an indexing, as autograd makes it."""
    return (
        accumulate
        and _reverses_a_grid(target, indices)
        and target.is_contiguous()
        and (values.shape, values.dtype, values.is_cpu) == (target.shape, target.dtype, True)
        and values.untyped_storage().data_ptr() != target.untyped_storage().data_ptr()
    )


def _index_put(target: Tensor, _indices: _Indices, values: Tensor, *_: object) -> Tensor:
    """Add the values to the target with their components reversed."""
    return target.add_(_index(values))


#: By aten operator: whether a call is one of these, and its route.
KERNELS: dict[str, tuple[Callable[..., bool], Callable[..., Tensor]]] = {
    "index.Tensor": (_reverses_a_grid, _index),
    "_index_put_impl_": (_adds_a_reversed_grid, _index_put),
}
