"""Faults that the user can mend, each told in one line."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A container's own limit, under each version of cgroups.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Failure(Exception):
    """Ends the command with its message."""


def tell(message: object) -> None:
    """Print one line on standard error."""
    erase_progress_bar = "\r\033[K" if sys.stderr.isatty() else ""
    print(f"{erase_progress_bar}voxlane:", *str(message).splitlines(), file=sys.stderr)


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the file's name before whatever goes wrong with it."""
    try:
        yield
    except Failure as error:
        raise Failure(f"{path}: {error}") from error
    except OSError as error:
        raise Failure(f"{path}: {error.strerror or error}") from error


def by(values: Iterable[float]) -> str:
    """Spell a shape or a spacing."""
    return " x ".join(str(v) if isinstance(v, int) else f"{v:.4g}" for v in values)


def _available_bytes() -> float:
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError):
        kibibytes = re.findall(
            r"(?:MemAvailable|SwapFree):\s*(\d+)", Path("/proc/meminfo").read_text()
        )
        limits.append(1024 * sum(map(int, kibibytes)))
    for file in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


def require_memory(subject: str, size: int) -> None:
    """Fail now: Linux would grant the memory, and kill the process once it was used."""
    available = _available_bytes()
    if size > available:
        raise Failure(
            f"{subject} needs {size / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB "
            "is available; voxlane.dask works in chunks"
        )
