"""Puts this package's functions in the place of SciPy's."""

import functools
import inspect
import threading
import warnings
from types import FunctionType
from typing import Any

import voxlane.ndimage
from voxlane._routing import Acceleration, FunctionRouter, Route

#: The releases whose answers were compared with ours. Another may differ under the same signature.
_KNOWN_RELEASES = ("1.15", "1.16", "1.17", "1.18")
#: Bad arguments go to SciPy too, so that a program gets the very exception that it got before.
_REFUSALS = (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError)

_lock = threading.Lock()


def accelerate() -> Acceleration:
    """Route SciPy's functions of the same names to those of `voxlane.ndimage`.

    This holds for the whole process, until the handle is closed or its `with` block ends. It also
    reaches modules that have run `from scipy.ndimage import zoom` already. A call that voxlane
    cannot take goes to SciPy. Handles may be nested and closed in any order. It knows SciPy 1.15 to
    1.18; with another release it warns, and routes nothing.

    Returns
    -------
    Acceleration
        A handle that counts the calls, and is a context manager.

    Examples
    --------
    >>> import numpy as np, voxlane.ndimage as vn
    >>> from scipy.ndimage import zoom
    >>> with vn.accelerate() as handle:
    ...     larger = zoom(np.ones((4, 4)), 2)
    >>> handle.routed
    Counter({'zoom': 1})
    """
    # Outside the lock, since under `voxlane run` this import calls accelerate too.
    import scipy.ndimage  # type: ignore[import-untyped]  # noqa: PLC0415

    with _lock:
        router, names, unknown = _router()
    if ".".join(scipy.__version__.split(".")[:2]) not in _KNOWN_RELEASES:
        names, unknown = [], ["ndimage"]
    if unknown:
        warnings.warn(
            f"accelerate: voxlane does not know the {', '.join(unknown)} of SciPy"
            f" {scipy.__version__}, and leaves those calls to SciPy",
            RuntimeWarning,
            stacklevel=2,
        )
    return router.open(names)


@functools.cache
def _router() -> tuple[FunctionRouter, list[str], list[str]]:
    """Return the router, the names that it can route, and those that it cannot."""
    import scipy.ndimage  # noqa: PLC0415

    table, unknown = {}, []
    for name in sorted({*voxlane.ndimage.__all__} - {"Acceleration", "accelerate"}):
        # With SCIPY_ARRAY_API set, each function is inside a wrapper that converts its result.
        theirs = inspect.unwrap(getattr(scipy.ndimage, name, object))
        ours = getattr(voxlane.ndimage, name)
        if _stands_in_for(ours, theirs):
            table[theirs] = ours
        else:
            unknown.append(name)
    return FunctionRouter("SciPy", table, _REFUSALS), [f.__name__ for f in table], unknown


def _stands_in_for(ours: Route, theirs: Any) -> bool:
    return (
        isinstance(theirs, FunctionType)
        and not theirs.__closure__
        and theirs.__name__ == ours.__name__
        and _parameters(theirs) == _parameters(ours)
    )


def _parameters(function: Route) -> list[tuple[object, ...]]:
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
