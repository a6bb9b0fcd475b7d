"""NumPy as the extension's host: how to see an array's memory, and how to allocate one."""

from typing import Any, TypeAlias

import numpy as np

from voxlane import _core
from voxlane._core import Error

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_CODES = {np.dtype(name): code for code, name in enumerate(_core.dtypes) if name != "bfloat16"}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def _code_of(dtype: np.dtype[Any], subject: str, name: str) -> int:
    """Return the extension's code for a type."""
    code = _CODES.get(dtype)
    if code is not None:
        return code
    if dtype.name != "bfloat16":
        raise Error(
            f"{subject}: {name} has type {dtype}, expected one of {', '.join(_core.dtypes)}"
        )
    # Learnt from the caller's array, so that ml_dtypes is no dependency.
    code = _CODES[dtype] = _core.dtypes.index("bfloat16")
    _DTYPES[code] = dtype
    return code


def _requested_code(dtype: Any, subject: str, name: str) -> int:
    """Return the code for an argument that names a type."""
    try:
        dtype = np.dtype(dtype)
    except (TypeError, ValueError):
        raise Error(f"{subject}: {name} is {dtype!r}, expected a NumPy type") from None
    return _code_of(dtype, subject, name)


def _has_masked_elements(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_masked_elements, value))
    # By its attribute, since numpy.ma is slow to import.
    return isinstance(value, np.ndarray) and bool(np.count_nonzero(getattr(value, "mask", 0)))


def as_array(value: Any, subject: str, name: str) -> Array:
    """Return a NumPy view of any CPU array."""
    if type(value) is np.ndarray:
        return value
    array = value if isinstance(value, np.ndarray) else _converted(value, subject, name)
    # Converting a list drops its items' masks, and converting a file's variable may find one.
    if _has_masked_elements((value, array)):
        raise Error(
            f"{subject}: {name} has masked elements, expected none: fill them first, as with"
            " np.ma.filled(array, np.nan), and resample the mask as an array of its own"
        )
    return array


def _converted(value: Any, subject: str, name: str) -> Array:
    try:
        if not hasattr(value, "__dlpack__"):
            return np.asanyarray(memoryview(value) if isinstance(value, bytes) else value)
        if hasattr(value, "resolve_neg"):  # PyTorch's export would drop a pending negation.
            value = value.resolve_neg()
        if (bits := _core.bfloat16_bits(value)) is not None:
            import ml_dtypes  # noqa: PLC0415

            return np.asarray(bits.view(ml_dtypes.bfloat16))
        return np.from_dlpack(value)
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as error:
        kind = type(value).__name__
        raise Error(f"{subject}: {name} is a {kind}, expected a CPU array ({error})") from error


def _describe(
    value: Any, subject: str, name: str, writable: bool
) -> tuple[Array, int, int, object, object]:
    if writable and not isinstance(value, np.ndarray):
        raise Error(f"{subject}: {name} is a {type(value).__name__}, expected a NumPy array")
    array = as_array(value, subject, name)

    size = array.itemsize or 1
    whole_steps = all(
        s % size == 0 or n < 2 for s, n in zip(array.strides, array.shape, strict=True)
    )
    usable = array.dtype.isnative and array.flags.aligned and whole_steps
    if writable and not (usable and array.flags.writeable):
        raise Error(
            f"{subject}: {name} is read-only, unaligned or byte-swapped, expected none of these"
        )
    if not usable:
        if subject == "as_strided_copy" and not array.flags.forc:
            # Its strides address the memory between the elements too, which a copy would drop.
            raise Error(f"{subject}: {name} is byte-swapped or unaligned, expected it contiguous")
        array = array.astype(array.dtype.newbyteorder("="))
    code = _code_of(array.dtype, subject, name)
    return array, array.ctypes.data, code, array.shape, [s // size for s in array.strides]


def _allocate(
    code: int, shape: tuple[int, ...], strides: tuple[int, ...], _bytes: int
) -> tuple[Array, None]:
    if list(strides) == sorted(strides, reverse=True):
        return np.empty(shape, _DTYPES[code]), None
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    array = np.empty([shape[axis] for axis in order], _DTYPES[code])
    return array.transpose([order.index(axis) for axis in range(len(shape))]), None


host: "_core.Host[Array]" = _core.Host(
    _describe, _allocate, 0, 0, code_of=_requested_code, ndarray=np.ndarray
)
