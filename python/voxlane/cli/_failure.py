"""Faults that the user can mend, each told in one line."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class Failure(Exception):
    """Ends the command with its message."""


def print_message(message: object) -> None:
    """Print one line on standard error."""
    erase_progress_bar = "\r\033[K" if sys.stderr.isatty() else ""
    print(f"{erase_progress_bar}voxlane:", *str(message).splitlines(), file=sys.stderr)


@contextmanager
def errors_about(path: Path) -> Iterator[None]:
    """Put the file's name before whatever goes wrong with it."""
    try:
        yield
    except Failure as error:
        raise Failure(f"{path}: {error}") from error
    except OSError as error:
        raise Failure(f"{path}: {error.strerror or error}") from error


def format_sizes(values: Iterable[float]) -> str:
    """Spell a shape or a spacing."""
    return " x ".join(str(v) if isinstance(v, int) else f"{v:.4g}" for v in values)
