from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

_Array = TypeVar("_Array")
_Result_co = TypeVar("_Result_co", covariant=True)
_OnCpu: TypeAlias = tuple[_Array, int, int, object, object]
_OnCuda: TypeAlias = tuple[_Array, int, int, object, object, int]

version: str
dtypes: tuple[str, ...]

class Error(ValueError, RuntimeError):
    """Bad arguments, or bad data met during a run."""

def get_num_threads() -> int: ...
def set_num_threads(threads: int, /) -> None: ...
def available_isas() -> list[str]: ...
def describe_cuda() -> str: ...
def advise_huge_pages(address: int, size: int, /) -> None: ...
def bfloat16_bits(source: object, /) -> NDArray[np.uint16] | None: ...

class WindowPlan:
    @property
    def source(self) -> list[slice]: ...

class _Operator(Protocol[_Result_co]):
    """python/bindings/plans.cc says which inputs and options each one takes."""

    def __call__(self, *inputs: object, **options: object) -> _Result_co: ...

class Tensors:
    def __init__(
        self, type: type, dtypes: tuple[object, ...], empty: Callable[..., Any], large_bytes: int, /
    ) -> None: ...

class Host(Generic[_Array]):
    def __init__(
        self,
        describe: Callable[[Any, str, str, bool], _OnCpu[_Array] | _OnCuda[_Array]],
        allocate: Callable[[int, tuple[int, ...], tuple[int, ...], int], tuple[_Array, int | None]],
        parallel_for: int,
        thread_count: int,
        /,
        enter: Callable[[int, int], AbstractContextManager[tuple[int, int]]] | None = None,
        code_of: Callable[[Any, str, str], int] | None = None,
        ndarray: type | None = None,
        tensors: Tensors | None = None,
    ) -> None: ...
    grid_sample: _Operator[_Array]
    grid_sample_backward: _Operator[tuple[_Array | None, _Array | None]]
    affine_sample: _Operator[_Array]
    affine_sample_backward: _Operator[tuple[_Array | None, _Array | None]]
    mapped_sample: _Operator[_Array]
    interpolate: _Operator[_Array]
    interpolate_argmax: _Operator[_Array]
    interpolate_backward: _Operator[_Array]
    exact_nearest: _Operator[_Array]
    axis_sample: _Operator[_Array]
    spline_filter: _Operator[_Array]
    spline_filter_backward: _Operator[_Array]
    gaussian_filter: _Operator[_Array]
    gaussian_filter_backward: _Operator[_Array]
    box_filter: _Operator[_Array]
    box_filter_backward: _Operator[_Array]
    max_pool: _Operator[_Array]
    max_pool_with_indices: _Operator[tuple[_Array, _Array]]
    max_pool_backward: _Operator[_Array]
    as_strided_copy: _Operator[_Array]
    as_strided_copy_backward: _Operator[_Array]
    resize_window: _Operator[WindowPlan]
    argmax_window: _Operator[WindowPlan]
    affine_window: _Operator[WindowPlan]
    def run_window(self, plan: WindowPlan, source: object, /) -> _Array: ...

class Replayer:
    """python/bindings/replay.cc says what it asks of the function."""

    def __init__(
        self,
        host: Host[_Array],
        function: Callable[..., Any],
        /,
        context: Callable[..., int | None] | None = None,
        resolved: bool = False,
        handles: list[Any] = ...,
        name: str = "",
    ) -> None: ...
    def __call__(self, *arguments: object, **options: object) -> Any: ...
