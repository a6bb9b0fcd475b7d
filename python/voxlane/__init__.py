"""Fast, reproducible grid sampling, resizing, max-pooling and strided copy for NumPy arrays.

`voxlane.torch` has the same operators for PyTorch, with autograd.
"""

from typing import TypedDict

from voxlane import _core
from voxlane._core import Error, get_num_threads, set_num_threads
from voxlane._operators import (
    affine_sample,
    affine_sample_backward,
    as_strided_copy,
    as_strided_copy_backward,
    grid_sample,
    grid_sample_backward,
    interpolate,
    interpolate_backward,
    max_pool,
    max_pool_backward,
)

__all__ = [
    "Error",
    "Info",
    "affine_sample",
    "affine_sample_backward",
    "as_strided_copy",
    "as_strided_copy_backward",
    "get_num_threads",
    "grid_sample",
    "grid_sample_backward",
    "info",
    "interpolate",
    "interpolate_backward",
    "max_pool",
    "max_pool_backward",
    "set_num_threads",
]
__version__ = _core.version


class Info(TypedDict):
    """What `info` returns."""

    version: str
    isa: str
    available_isas: list[str]
    threads: int
    cuda: str


def info() -> Info:
    """Return the version, the instruction sets in use and available, the threads and the GPU.

    `cuda` is the current device, or why there is none. Finding out starts the CUDA driver.
    """
    isas = _core.available_isas()
    return Info(
        version=__version__,
        isa=isas[-1],
        available_isas=isas,
        threads=get_num_threads(),
        cuda=_core.describe_cuda(),
    )
