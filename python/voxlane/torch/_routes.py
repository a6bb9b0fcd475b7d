"""PyTorch's kernels in voxlane's terms.

A route takes the arguments of one aten operator, and returns what its kernel would or raises
`Error` to leave the call to it. So that a program's errors and layouts stay as they were, routes
take nothing that PyTorch refuses, even where voxlane could.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from voxlane._core import Error
from voxlane._routing import Route
from voxlane.torch._operator import Options
from voxlane.torch._striding import whole_storage
from voxlane.torch._tensors import allocated, host, suggests_channels_last

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_MODES = dict(enumerate(("linear", "nearest", "cubic")))
_PADDINGS = dict(enumerate(("zeros", "border", "reflection")))
_HAS_TRICUBIC = torch.__version__ >= "2.16"
#: Its rule reshapes that gradient even where the mask does not ask for it.
_VMAP_NEEDS_A_GRID_GRADIENT = torch.__version__ < "2.13"


def _expect(tensor: Tensor, dims: Sequence[int], dtypes: Sequence[torch.dtype] = _FLOATS) -> None:
    if tensor.dtype not in dtypes:
        raise Error(f"the type is {tensor.dtype}")
    if tensor.dim() not in dims:
        raise Error(f"the tensor has {tensor.dim()} axes")
    if not tensor.numel():
        raise Error("the tensor is empty")


def _laid_out_as(like: Tensor, shape: Sequence[int]) -> Tensor:
    return allocated(like, shape, like.dim() > 3 and suggests_channels_last(like))


def _sampling(
    rank: int, input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Options:
    _expect(input, (rank + 2,))
    _expect(grid, (rank + 2,), (input.dtype,))
    if input.shape[0] != grid.shape[0]:
        raise Error("the batches differ")
    if rank == 3 and _MODES.get(mode) == "cubic" and not _HAS_TRICUBIC:
        raise Error("this PyTorch may not sample volumes cubically")
    if mode not in _MODES or padding not in _PADDINGS:
        raise Error("the mode or the padding is unknown")
    return {
        "mode": _MODES[mode],
        "padding_mode": _PADDINGS[padding],
        "align_corners": align_corners,
    }


def _grid_sample(rank: int, input: Tensor, grid: Tensor, *options: Any) -> Tensor:
    return host.grid_sample(input, grid, **_sampling(rank, input, grid, *options))


def _grid_sample_backward(rank: int, grad: Tensor, input: Tensor, grid: Tensor, *rest: Any) -> Any:
    *options, wanted = rest
    sampling = _sampling(rank, input, grid, *options)
    of_input, of_grid = host.grid_sample_backward(
        grad, input, grid, input_grad=wanted[0], grid_grad=wanted[1], **sampling
    )
    if of_grid is None and _VMAP_NEEDS_A_GRID_GRADIENT:
        of_grid = grid.new_zeros(()).expand_as(grid)
    return of_input, of_grid


def _cudnn_grid_sample(input: Tensor, grid: Tensor) -> Tensor:
    return _grid_sample(2, input, grid, 0, 0, True)


def _cudnn_grid_sample_backward(input: Tensor, grid: Tensor, grad: Tensor) -> Any:
    return _grid_sample_backward(2, grad, input, grid, 0, 0, True, (True, True))


class _Upsample:
    """One of the operators that take a size, `align_corners` if they interpolate, and scales."""

    def __init__(self, rank: int, mode: str, antialias: bool = False) -> None:
        self._dims = (rank + 2,)
        self._mode, self._antialias = mode, antialias
        self._picks = mode.startswith("nearest")
        self._interpolates = not self._picks and mode != "inter-area"
        self._gradient_follows = mode == "linear" or (self._picks and rank == 2)  # In layout.
        # PyTorch blends uint8 in fixed point, so its results would change.
        self._dtypes = (*_FLOATS, torch.uint8) if self._picks else _FLOATS

    def _options(self, shape: Sequence[int], size: Sequence[int], rest: Sequence[Any]) -> Options:
        align_corners, scales = (rest[0], rest[1:]) if self._interpolates else (None, rest)
        options = {"mode": self._mode, "align_corners": align_corners, "antialias": self._antialias}
        if align_corners and self._antialias:
            raise Error("antialias is combined with align_corners")
        if len(size) != len(shape) - 2:
            raise Error("the size has another rank")
        if not any(scales):
            return options | {"size": size}
        if size != [int(n * (scale or 0)) for n, scale in zip(shape[2:], scales, strict=False)]:
            raise Error("the size does not follow from the scales")
        return options | {"scale_factor": scales}

    def forward(self, input: Tensor, size: list[int], *rest: Any) -> Tensor:
        _expect(input, self._dims, self._dtypes)
        return host.interpolate(input, **self._options(input.shape, size, rest))

    def backward(self, grad: Tensor, size: list[int], shape: list[int], *rest: Any) -> Tensor:
        _expect(grad, self._dims)
        options = self._options(shape, size, rest)
        scales = options.get("scale_factor")
        for axis, (inputs, outputs) in enumerate(zip(shape[2:], size, strict=True)):
            whole = inputs > 0 and outputs % inputs == 0
            exact = whole and (scales is None or scales[axis] == outputs // inputs)
            # Here PyTorch's gradient is not always the adjoint, which ours would be.
            if not exact and (self._picks or inputs == outputs):
                raise Error("the scale is not a whole number")
        last = None if self._gradient_follows else False
        return host.interpolate_backward(grad, input_shape=shape, channels_last=last, **options)


def _area(rank: int, input: Tensor, size: list[int]) -> Tensor:
    _expect(input, (rank + 2,))
    if len(size) != rank:
        raise Error("the size has another rank")
    return host.interpolate(input, size=size, mode="area")


def _area_backward(rank: int, grad: Tensor, input: Tensor) -> Tensor:
    _expect(input, (rank + 2,), (grad.dtype,))
    out = _laid_out_as(input, input.shape) if rank == 2 else None
    return host.interpolate_backward(
        grad, input_shape=input.shape, size=grad.shape[2:], mode="area", out=out
    )


def _max_pool(
    rank: int,
    pool: Route,
    input: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Any:
    _expect(input, (rank + 1, rank + 2))
    if not (padding and dilation):
        raise Error("the padding or the dilation is empty")
    if any(2 * p > k for p, k in zip([*padding] * rank, [*kernel_size] * rank, strict=False)):
        raise Error("the padding is more than half of the undilated kernel")
    return pool(
        input,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        rank=rank,
    )


def _max_pool_backward(rank: int, grad: Tensor, input: Tensor, *rest: Any) -> Tensor:
    kernel_size, stride, padding, dilation, ceil_mode, indices = rest
    _expect(input, (rank + 1, rank + 2), (grad.dtype,))
    out = _laid_out_as(input, input.shape) if input.dim() == rank + 2 else None
    return host.max_pool_backward(
        grad,
        indices,
        input_shape=input.shape,
        kernel_size=kernel_size,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        rank=rank,
        out=out,
    )


def expect_forward_view(stride: Sequence[int], offset: int | None) -> None:
    """PyTorch has no negative strides or offsets, even in an empty view."""
    if min([*stride, offset or 0]) < 0:
        raise Error("a stride or the offset is negative")


def _as_strided_copy(
    input: Tensor, size: list[int], stride: list[int], offset: int | None = None
) -> Tensor:
    expect_forward_view(stride, offset)
    copy = partial(host.as_strided_copy, size=size, stride=stride)
    start = 0 if offset is None else offset - input.storage_offset()
    try:
        return copy(input, storage_offset=start)  # Only a plan of the input itself is replayed.
    except Error:  # The view may show more of the storage than the input spans.
        storage, first = whole_storage(input)
        return copy(storage, storage_offset=first + start)


_UPSAMPLES = {
    **{f"upsample_nearest{rank}d": _Upsample(rank, "nearest") for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": _Upsample(rank, "nearest-exact") for rank in (1, 2, 3)},
    "upsample_linear1d": _Upsample(1, "linear"),
    "upsample_bilinear2d": _Upsample(2, "linear"),
    "upsample_trilinear3d": _Upsample(3, "linear"),
    "upsample_bicubic2d": _Upsample(2, "cubic"),
    "_upsample_bilinear2d_aa": _Upsample(2, "linear", antialias=True),
    "_upsample_bicubic2d_aa": _Upsample(2, "cubic", antialias=True),
    "_upsample_lanczos2d_aa": _Upsample(2, "lanczos", antialias=True),
    "_upsample_inter_area2d": _Upsample(2, "inter-area"),
}


def _of_rank(rank: int) -> dict[str, Route]:
    return {
        f"grid_sampler_{rank}d": partial(_grid_sample, rank),
        f"grid_sampler_{rank}d_backward": partial(_grid_sample_backward, rank),
        f"_adaptive_avg_pool{rank}d": partial(_area, rank),
        f"_adaptive_avg_pool{rank}d_backward": partial(_area_backward, rank),
        f"max_pool{rank}d_with_indices": partial(_max_pool, rank, host.max_pool_with_indices),
        f"max_pool{rank}d_with_indices_backward": partial(_max_pool_backward, rank),
    }


#: What takes the place of a device's kernels. Not every PyTorch has all of these operators.
KERNELS: dict[str, Route] = {
    **_of_rank(2),
    **_of_rank(3),
    "as_strided_copy": _as_strided_copy,
}
KERNELS.update((name, upsample.forward) for name, upsample in _UPSAMPLES.items())
KERNELS.update((f"{name}_backward", upsample.backward) for name, upsample in _UPSAMPLES.items())
CUDNN_KERNELS: dict[str, Route] = {
    "cudnn_grid_sampler": _cudnn_grid_sample,
    "cudnn_grid_sampler_backward": _cudnn_grid_sample_backward,
}
#: Composite operators that would find indices which, without a gradient, nobody reads.
VALUES_ONLY: dict[str, Route] = {
    f"max_pool{rank}d": partial(_max_pool, rank, host.max_pool) for rank in (1, 2, 3)
}
