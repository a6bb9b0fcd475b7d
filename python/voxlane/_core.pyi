from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_Array = TypeVar("_Array")
_Options = tuple[object, ...]
_Pair = tuple[object, object]
_OnCpu: TypeAlias = tuple[_Array, int, int, object, object]
_OnCuda: TypeAlias = tuple[_Array, int, int, object, object, int]

version: str
dtypes: tuple[str, ...]

class Error(ValueError, RuntimeError):
    """Bad arguments, or bad data met during a run."""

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

def available_isas() -> list[str]: ...
def describe_cuda() -> str: ...
def advise_huge_pages(address: int, size: int, /) -> None: ...
def bfloat16_bits(source: object, /) -> NDArray[np.uint16] | None: ...

class WindowPlan:
    @property
    def source(self) -> list[slice]: ...

class Host(Generic[_Array]):
    def __init__(
        self,
        describe: Callable[[Any, str, str, bool], _OnCpu[_Array] | _OnCuda[_Array]],
        allocate: Callable[[int, tuple[int, ...], tuple[int, ...]], tuple[_Array, int]],
        parallel_for: int,
        thread_count: int,
        /,
        enter: Callable[[int, int], AbstractContextManager[tuple[int, int]]] | None = None,
    ) -> None: ...
    def grid_sample(
        self, input: object, grid: object, options: _Options, out: object, /
    ) -> _Array: ...
    def grid_sample_backward(
        self,
        grad: object,
        input: object,
        grid: object,
        options: _Options,
        wanted: _Pair,
        out: _Pair,
        /,
    ) -> tuple[_Array | None, _Array | None]: ...
    def affine_sample(
        self, input: object, theta: object, size: object, options: _Options, out: object, /
    ) -> _Array: ...
    def affine_sample_backward(
        self,
        grad: object,
        input: object,
        theta: object,
        options: _Options,
        wanted: _Pair,
        out: _Pair,
        /,
    ) -> tuple[_Array | None, _Array | None]: ...
    def mapped_sample(
        self, input: object, field: object, matrix: object, options: _Options, out: object, /
    ) -> _Array: ...
    def interpolate(self, input: object, options: _Options, out: object, /) -> _Array: ...
    def exact_nearest(
        self, input: object, inputs: object, outputs: object, out: object, /
    ) -> _Array: ...
    def interpolate_backward(
        self, grad: object, input_shape: object, options: _Options, out: object, /
    ) -> _Array: ...
    def resize_window(
        self, dtype: int, input_shape: object, options: _Options, window: _Pair, /
    ) -> WindowPlan: ...
    def affine_window(
        self,
        dtype: int,
        input_shape: object,
        theta: object,
        size: object,
        options: _Options,
        window: _Pair,
        /,
    ) -> WindowPlan: ...
    def run_window(self, plan: WindowPlan, source: object, /) -> _Array: ...
    def max_pool(
        self, input: object, options: _Options, index_dtype: int | None, out: _Pair, /
    ) -> tuple[_Array, _Array]: ...
    def max_pool_backward(
        self, grad: object, indices: object, input_shape: object, options: _Options, out: object, /
    ) -> _Array: ...
    def as_strided_copy(self, input: object, options: _Options, out: object, /) -> _Array: ...
    def as_strided_copy_backward(
        self, grad: object, input_shape: object, options: _Options, out: object, /
    ) -> _Array: ...
