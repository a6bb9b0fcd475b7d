"""The interpolation and smoothing of `scipy.ndimage`, with its signatures and its answers.

Call these functions in place of SciPy's, or call `accelerate` to speed up code that calls SciPy.
Unlike the rest of voxlane, they take bare arrays, with no batch or channel axes.
"""

from voxlane._routing import Acceleration
from voxlane.ndimage._accelerate import accelerate
from voxlane.ndimage._filters import (
    gaussian_filter,
    gaussian_filter1d,
    spline_filter,
    spline_filter1d,
    uniform_filter,
    uniform_filter1d,
)
from voxlane.ndimage._interpolation import affine_transform, map_coordinates, rotate, shift, zoom

__all__ = [
    "Acceleration",
    "accelerate",
    "affine_transform",
    "gaussian_filter",
    "gaussian_filter1d",
    "map_coordinates",
    "rotate",
    "shift",
    "spline_filter",
    "spline_filter1d",
    "uniform_filter",
    "uniform_filter1d",
    "zoom",
]
