"""Opens each library's routes when the program has imported that library.

This runs before the program, perhaps in an environment without voxlane. So it stands outside the
package, imports nothing that takes time, and keeps to Python 3.7.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

#: A module whose import opens routes, then its library's name and the package that has the routes.
ROUTES = {
    "scipy.ndimage": ("SciPy", "voxlane.ndimage"),
    "torch": ("PyTorch", "voxlane.torch"),
    "monai": ("MONAI", "voxlane.monai"),
    "nnunetv2.preprocessing.resampling.default_resampling": ("nnU-Net", "voxlane.nnunet"),
    "nnunetv2.inference.export_prediction": ("nnU-Net", "voxlane.nnunet"),
    "batchgeneratorsv2.transforms.spatial.spatial": ("nnU-Net", "voxlane.nnunet"),
}

#: For the workers of a program that called one library's `accelerate` itself.
_ONLY = os.environ.get("VOXLANE_RUN_ONLY")
#: The folder of each `voxlane run --report` above this process.
_REPORTS = os.environ.get("VOXLANE_RUN_REPORTS", "").splitlines()

_waiting = {trigger: row for trigger, row in ROUTES.items() if _ONLY in (None, row[0])}
_watched = {*_waiting, *(adapter for _, adapter in _waiting.values())}
_counted: set[str] = set()
_importing: set[str] = set()
_imported = {trigger for trigger in _waiting if sys.modules.get(trigger)}  # As by a .pth file.


class _Ledger:
    """This process's counts, with a line for each in a file of its own.

    A worker may end with no chance to clean up, so each call rewrites its line at once. The file
    does not stay open, as a program may close descriptors that it does not know, and reuse them.
    """

    def __init__(self) -> None:
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._name = os.urandom(8).hex()
        self._lock = _thread.RLock()
        self._offsets_and_counts: dict[tuple[str, ...], tuple[int, int]] = {}
        self._size = 0

    def add(self, key: tuple[str, ...], calls: int = 1) -> None:
        with self._lock:
            offset, count = self._offsets_and_counts.get(key, (self._size, 0))
            line = f"{count + calls:020} {key!a}\n".encode()
            self._offsets_and_counts[key] = offset, count + calls
            self._size = max(self._size, offset + len(line))
            for folder in _REPORTS:
                try:
                    file = os.open(f"{folder}/{self._name}", os.O_WRONLY | os.O_CREAT, 0o644)
                    try:
                        os.pwrite(file, line, offset)
                    finally:
                        os.close(file)
                except OSError:  # As in a process that outlives the report.
                    pass


class _Tally(dict):  # type: ignore[type-arg]
    """Stands in for a handle's counter. It keeps the keys, and passes each `+=` to the ledger."""

    def __init__(self, kind: str, library: str) -> None:
        self._prefix = (kind, library)

    def __getitem__(self, _: object) -> int:
        return 0

    def __setitem__(self, key: str | tuple[str, str], calls: int) -> None:
        self.setdefault(key, 0)
        _ledger.add(self._prefix + (key if isinstance(key, tuple) else (key,)), calls)


def _open(trigger: str, library: str, adapter: str) -> None:
    try:
        __import__(adapter)
        package = sys.modules[adapter]
        if library == "nnU-Net":  # Its `accelerate` would import the library's other modules.
            handle = package._accelerate.open_routes(trigger)
        else:
            handle = package.accelerate()
    except Exception as error:
        missing = "voxlane._core" not in sys.modules  # Any folder named voxlane can be imported.
        for other, row in list(_waiting.items()):  # These would only repeat the warning.
            if missing or row[0] == library:
                _waiting.pop(other, None)
        if missing:
            library = sys.executable
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        warning = f"{library} runs without voxlane: {cause}"
        _ledger.add(("failed", warning))
        if sys.stderr:  # Not `warnings`, which a program may have turned into errors.
            sys.stderr.write(f"voxlane: warning: {warning}\n")
        return
    if _REPORTS and library not in _counted:  # Each handle counts all of its library's calls.
        _counted.add(library)
        _ledger.add(("opened", library))
        handle.routed, handle.fallbacks = _Tally("routed", library), _Tally("left", library)


def _open_those_ready() -> None:
    for trigger, (library, adapter) in list(_waiting.items()):
        # If the program imports an adapter first, the library is complete before the adapter is.
        ready = trigger in _imported and adapter not in _importing
        if ready and _waiting.pop(trigger, None) is not None:
            _open(trigger, library, adapter)


class _Loader:
    """Wraps a module's own loader, to learn when the module is complete."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._spec.loader = self._loader
        _importing.add(self._spec.name)
        try:
            self._loader.exec_module(module)
        finally:
            _importing.discard(self._spec.name)
        _imported.add(self._spec.name)
        _open_those_ready()


class _Finder:
    """Leaves the finding to the finders after it, and wraps the loaders that a route waits for."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _watched:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


_ledger = _Ledger()
sys.meta_path.insert(0, _Finder())
_open_those_ready()
