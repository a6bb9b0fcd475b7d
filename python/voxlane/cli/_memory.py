"""Refuses at once what would not fit in memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

from voxlane.cli._failure import Failure

# A container's own limit, under each version of cgroups.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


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
