"""Has the Pythons that this process starts import `cli/_startup/`, which opens routes in them."""

import os
from pathlib import Path

_STARTUP = Path(__file__).absolute().parent / "cli" / "_startup"
#: Names the one library to route. Without it, all are.
_ONLY = "VOXLANE_RUN_ONLY"

_routing_one = False


def route_all() -> None:
    """Route every library in the processes that start from now on."""
    os.environ.pop(_ONLY, None)
    _set_path([str(_STARTUP), *_other_folders()])


def route_only(library: str | None) -> None:
    """Route one library in them, or undo that. What an outer process has arranged stays."""
    global _routing_one
    if library and _folders() == _other_folders():
        route_all()
        os.environ[_ONLY], _routing_one = library, True
    elif not library and _routing_one:
        _set_path(_other_folders())
        os.environ.pop(_ONLY, None)
        _routing_one = False


def _folders() -> list[str]:
    return os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []


def _other_folders() -> list[str]:
    """An outer `voxlane run`, perhaps of another installation, would open each route again."""
    return [folder for folder in _folders() if Path(folder).parts[-3:] != _STARTUP.parts[-3:]]


def _set_path(folders: list[str]) -> None:
    if folders:
        os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    else:
        os.environ.pop("PYTHONPATH", None)
