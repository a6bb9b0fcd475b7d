"""Progress bars, which show only where the command asks for them."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: A new thread starts without them.
_shown = ContextVar("shown", default=False)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Let this thread's steps draw bars, on a terminal."""
    token = _shown.set(sys.stderr.isatty())
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def progress(verb: str, total: int, unit: str = "B") -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a bar, which appears if the step lasts."""
    if not _shown.get():
        yield lambda _: None
        return
    from tqdm import tqdm  # noqa: PLC0415 (slow to import)

    with tqdm(
        desc=verb, total=total, unit=unit, unit_scale=unit == "B", leave=False, delay=0.2
    ) as bar:
        yield bar.update
