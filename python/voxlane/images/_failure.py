"""Faults that the user can mend, each told in one line."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from voxlane._core import Error

#: The extra that installs each optional library.
_EXTRAS = dict.fromkeys(("SimpleITK", "h5py", "nitransforms", "scipy"), "formats")
_EXTRAS |= dict.fromkeys(("dask", "zarr"), "zarr")


class Failure(Error):
    """What is wrong with a file, an image or a request."""


@contextmanager
def errors_about(subject: Path | str) -> Iterator[None]:
    """Put a file's name before whatever goes wrong with it."""
    try:
        yield
    except Failure as error:
        if str(error).startswith(f"{subject}: "):
            raise
        raise Failure(f"{subject}: {error}") from error
    except OSError as error:
        raise Failure(f"{subject}: {error.strerror or error}") from error


def optional(module: str) -> Any:
    """Import a library that only some files need, or say how to install it."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Failure(
            f"it needs {package}, which is missing; run: pip install 'voxlane[{_EXTRAS[package]}]'"
        ) from error


def format_sizes(values: Iterable[float]) -> str:
    """Spell a shape or a spacing."""
    return " x ".join(str(v) if isinstance(v, int) else f"{v:.4g}" for v in values)
