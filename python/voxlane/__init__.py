"""Fast, reproducible sampling, resizing, smoothing, max-pooling and strided copy for NumPy arrays.

Arrays have the shape (N, C, *spatial): a batch, channels, and then 1, 2 or 3 spatial axes. Pass a
single volume as `volume[None, None]`, or its first two axes are taken for the batch and channels.

An operator's `_backward` function computes its gradients. `voxlane.torch` has the operators for
PyTorch, with autograd, and `voxlane.dask` has three of them for Dask arrays.
"""

from typing import TypedDict

from voxlane import _core
from voxlane._core import Error
from voxlane._filters import (
    box_filter,
    box_filter_backward,
    gaussian_filter,
    gaussian_filter_backward,
    spline_filter,
    spline_filter_backward,
)
from voxlane._operators import (
    affine_sample,
    affine_sample_backward,
    as_strided_copy,
    as_strided_copy_backward,
    axis_sample,
    grid_sample,
    grid_sample_backward,
    interpolate,
    interpolate_argmax,
    interpolate_backward,
    mapped_sample,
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
    "axis_sample",
    "box_filter",
    "box_filter_backward",
    "gaussian_filter",
    "gaussian_filter_backward",
    "get_num_threads",
    "grid_sample",
    "grid_sample_backward",
    "info",
    "interpolate",
    "interpolate_argmax",
    "interpolate_backward",
    "mapped_sample",
    "max_pool",
    "max_pool_backward",
    "set_num_threads",
    "spline_filter",
    "spline_filter_backward",
]
__version__ = _core.version


def get_num_threads() -> int:
    """Return the number of threads that the NumPy functions may use.

    Returns
    -------
    int
        The size of the default thread pool, including the calling thread.

    Examples
    --------
    >>> import voxlane
    >>> voxlane.get_num_threads() >= 1
    True
    """
    return _core.get_num_threads()


def set_num_threads(threads: int, /) -> None:
    """Set the number of threads that the NumPy functions may use, from the next call on.

    Results do not depend on it. `voxlane.torch` follows `torch.set_num_threads` instead.

    Parameters
    ----------
    threads : int
        From 1 to 1024, including the calling thread.

    Examples
    --------
    >>> import voxlane
    >>> before = voxlane.get_num_threads()
    >>> voxlane.set_num_threads(1)
    >>> voxlane.get_num_threads()
    1
    >>> voxlane.set_num_threads(before)
    """
    _core.set_num_threads(threads)


class Info(TypedDict):
    """The dictionary that `info` returns."""

    version: str
    isa: str
    available_isas: list[str]
    threads: int
    cuda: str


def info() -> Info:
    """Report the version of voxlane and the hardware that it uses.

    If the CUDA library is built, this call starts the CUDA driver.

    Returns
    -------
    Info
        A dictionary. `version` is voxlane's version, `isa` the instruction set in use, and
        `available_isas` all that can be used, weakest first. `threads` is the number of threads.
        `cuda` names the current GPU, or says why there is none.

    Examples
    --------
    >>> import voxlane
    >>> sorted(voxlane.info())
    ['available_isas', 'cuda', 'isa', 'threads', 'version']
    """
    isas = _core.available_isas()
    return Info(
        version=__version__,
        isa=isas[-1],
        available_isas=isas,
        threads=get_num_threads(),
        cuda=_core.describe_cuda(),
    )
