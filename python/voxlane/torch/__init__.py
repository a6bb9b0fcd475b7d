"""voxlane's operators for PyTorch, with the arguments of `torch.nn.functional` and autograd.

Call `accelerate` to speed up a model without changing it. Call the other functions for the options
that PyTorch lacks. Each of them can be differentiated twice.
"""

import torch

if torch.__version__ < "2.6.0.dev0":  # It compares as a version, not as text.
    raise ImportError(f"voxlane.torch: PyTorch is {torch.__version__}, expected 2.6 or newer")

from voxlane._routing import Acceleration
from voxlane.torch._accelerate import accelerate
from voxlane.torch._affine import affine_sample
from voxlane.torch._filters import box_filter, gaussian_filter, spline_filter
from voxlane.torch._pooling import max_pool1d, max_pool2d, max_pool3d
from voxlane.torch._resizing import interpolate, interpolate_argmax
from voxlane.torch._sampling import grid_sample
from voxlane.torch._striding import as_strided_copy

__all__ = [
    "Acceleration",
    "accelerate",
    "affine_sample",
    "as_strided_copy",
    "box_filter",
    "gaussian_filter",
    "grid_sample",
    "interpolate",
    "interpolate_argmax",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "spline_filter",
]
