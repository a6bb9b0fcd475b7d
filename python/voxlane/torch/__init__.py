"""voxlane's operators for PyTorch, with the arguments of `torch.nn.functional` and autograd."""

from voxlane.torch._pooling import max_pool1d, max_pool2d, max_pool3d
from voxlane.torch._resizing import interpolate
from voxlane.torch._sampling import affine_sample, grid_sample
from voxlane.torch._striding import as_strided_copy

__all__ = [
    "affine_sample",
    "as_strided_copy",
    "grid_sample",
    "interpolate",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]
