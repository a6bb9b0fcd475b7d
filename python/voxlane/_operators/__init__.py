"""The operators on NumPy arrays. Plans validate; these only name the arguments."""

from voxlane._operators.pooling import max_pool, max_pool_backward
from voxlane._operators.resizing import (
    axis_sample,
    interpolate,
    interpolate_argmax,
    interpolate_backward,
)
from voxlane._operators.sampling import (
    affine_sample,
    affine_sample_backward,
    grid_sample,
    grid_sample_backward,
    mapped_sample,
)
from voxlane._operators.striding import as_strided_copy, as_strided_copy_backward

__all__ = [
    "affine_sample",
    "affine_sample_backward",
    "as_strided_copy",
    "as_strided_copy_backward",
    "axis_sample",
    "grid_sample",
    "grid_sample_backward",
    "interpolate",
    "interpolate_argmax",
    "interpolate_backward",
    "mapped_sample",
    "max_pool",
    "max_pool_backward",
]
