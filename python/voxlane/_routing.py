"""Opens and closes routes from another library's functions to voxlane, and counts their calls.

A route takes the arguments of the function that it stands in for. If it cannot give that function's
answer it raises, before it writes anything, and the call falls back to the original.
"""

from __future__ import annotations

import inspect
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any, TypeVar

Route = Callable[..., Any]
_Handle = TypeVar("_Handle", bound="Acceleration")
#: A reason names the values that were refused, so a long run could record ever more of them.
_MAX_REASONS = 1000


class Acceleration:
    """The handle that `accelerate` returns. While it is open, it counts the calls of all threads.

    Print it for a summary of the counts. Close it, or leave its `with` block, to end the routing.
    """

    def __init__(self, router: Router, groups: frozenset[str]) -> None:
        #: The calls that voxlane took, by name.
        self.routed: Counter[str] = Counter()
        #: The calls that were left to the library's own code, by name and reason.
        self.fallbacks: Counter[tuple[str, str]] = Counter()
        self._router = router
        self._groups = groups

    def close(self) -> None:
        """Give the library its code back, unless another handle is open. Closing twice is fine."""
        self._router.close(self)

    def __enter__(self: _Handle) -> _Handle:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        left = f"left to {self._router.library}"
        lines = [f"voxlane: {self.routed.total()} routed, {self.fallbacks.total()} {left}"]
        lines += [f"{count:8} {name}" for name, count in self.routed.most_common()]
        lines += [
            f"{count:8} {name} {left}: {reason}"
            for (name, reason), count in self.fallbacks.most_common()
        ]
        return "\n".join(lines)


class Router:
    """The open handles of one library. Routes come in named groups, which a handle asks for.

    Whenever the handles change, `connect` must leave open exactly the groups that it is given, or
    raise and change nothing.
    """

    def __init__(self, library: str, connect: Callable[[set[str]], None]) -> None:
        self.library = library
        self._connect = connect
        self._lock = threading.RLock()
        #: It stays the same list, so that native code can keep it.
        self.handles: list[Acceleration] = []

    def open(self, groups: Iterable[str]) -> Acceleration:
        """Return a handle that keeps these groups open."""
        handle = Acceleration(self, frozenset(groups))
        with self._lock:
            self._set_handles((*self.handles, handle))
        return handle

    def close(self, handle: Acceleration) -> None:
        """Close the groups that no other handle asks for."""
        with self._lock:
            self._set_handles(tuple(other for other in self.handles if other is not handle))

    @contextmanager
    def groups(self) -> Iterator[set[str]]:
        """Give the groups that the handles ask for, and keep the handles as they are meanwhile."""
        with self._lock:
            yield _groups_of(self.handles)

    def count_routed(self, name: str) -> None:
        for handle in self.handles.copy():
            handle.routed[name] += 1

    def count_fallback(self, name: str, refusal: Exception) -> None:
        for handle in self.handles.copy():
            key = name, str(refusal)
            if key not in handle.fallbacks and len(handle.fallbacks) >= _MAX_REASONS:
                key = name, "further reasons"
            handle.fallbacks[key] += 1

    def _set_handles(self, handles: tuple[Acceleration, ...]) -> None:
        self._connect(_groups_of(handles))
        self.handles[:] = handles


def _groups_of(handles: Iterable[Acceleration]) -> set[str]:
    return {group for handle in handles for group in handle._groups}


class Delegation:
    """A route's answer that the original shall run, with these arguments in place of the caller's.

    With none, the call has nothing to speed up, and is not counted.
    """

    def __init__(self, **replaced: object) -> None:
        self.replaced = replaced


def _jump(*arguments: Any, _voxlane_detour: Route, **options: Any) -> Any:
    return _voxlane_detour(arguments, options)


def is_routed(function: FunctionType) -> bool:
    """Return whether a function's route is open. Its own code is then in `__wrapped__`."""
    return function.__code__ is _jump.__code__


class FunctionRouter(Router):
    """Routes functions that are written in Python. Each is a group of its own, under its name.

    It replaces a function's code, not a module's attribute, so it also reaches those who imported
    the function earlier. A call falls back if its route raises one of `refusals`.
    """

    def __init__(
        self,
        library: str,
        table: Mapping[FunctionType, Route],
        refusals: tuple[type[Exception], ...],
    ) -> None:
        super().__init__(library, self.connect)
        self._refusals = refusals
        self._table: dict[str, tuple[FunctionType, Route]] = {}
        self._originals: dict[str, FunctionType] = {}
        self.add(table)

    def add(self, table: Mapping[FunctionType, Route]) -> list[str]:
        """Make more functions routable, and return their names."""
        with self._lock:
            for function, route in table.items():
                if function.__qualname__ not in self._originals:
                    self._table[function.__qualname__] = function, route
        return [function.__qualname__ for function in table]

    def connect(self, names: set[str]) -> None:
        """Give these functions the code of a detour, and the others their own."""
        # Another thread may call at any moment, so a function always has its code's defaults.
        for name in self._originals.keys() - names:
            function, original = self._table[name][0], self._originals.pop(name)
            function.__code__ = original.__code__
            function.__kwdefaults__ = original.__kwdefaults__
            del vars(function)["__wrapped__"]
        added = names - self._originals.keys()
        self._originals |= _copies({name: self._table[name][0] for name in added})
        for name in added:
            (function, route), original = self._table[name], self._originals[name]
            detour = self._detour(name, route, original)
            vars(function)["__wrapped__"] = original  # For inspect.signature.
            function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_voxlane_detour": detour}
            function.__code__ = _jump.__code__

    def _detour(self, name: str, route: Route, original: FunctionType) -> Route:
        def detour(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
            try:
                result = route(*arguments, **options)
            except self._refusals as refusal:
                self.count_fallback(name, refusal)
            else:
                if type(result) is not Delegation:
                    self.count_routed(name)
                    return result
                if result.replaced:
                    self.count_routed(name)
                    call = inspect.signature(original).bind(*arguments, **options)
                    call.arguments.update(result.replaced)
                    arguments, options = call.args, call.kwargs
            return original(*arguments, **options)

        return detour


def plain_functions(module: ModuleType, routes: Mapping[str, Route]) -> dict[FunctionType, Route]:
    """Find a module's functions by their qualified names. Warn of those that cannot be routed."""
    table = {}
    for name, route in routes.items():
        try:
            function = attrgetter(name)(module)
        except AttributeError:
            function = None
        plain = isinstance(function, FunctionType) and not function.__closure__
        if plain and function.__qualname__ == name and function.__globals__ is vars(module):
            table[function] = route
        else:
            message = f"{module.__name__}.{name} is missing or was replaced, and is left alone"
            warnings.warn(f"accelerate: {message}", RuntimeWarning, stacklevel=3)
    return table


def _copies(functions: Mapping[str, FunctionType]) -> dict[str, FunctionType]:
    """Return copies that call one another, so that no part of a fallback is routed again."""
    scopes = {function.__module__: dict(function.__globals__) for function in functions.values()}
    copies = {}
    for name, function in functions.items():
        scope = scopes[function.__module__]
        # One that calls no other keeps its module's globals, and sees a program's later changes.
        alone = functions.keys().isdisjoint(function.__code__.co_names)
        names = function.__globals__ if alone else scope
        copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        copy.__annotations__ = function.__annotations__
        scope[name] = copies[name] = copy
    return copies
