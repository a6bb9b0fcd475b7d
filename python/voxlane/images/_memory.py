"""Refuses at once what would not fit in memory."""

import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from voxlane.images._failure import Failure

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _room_in(group: Path, version: int) -> int:
    """Return a cgroup's limit, less what its processes hold and the kernel cannot just drop."""
    room = int((group / ("memory.max" if version == 2 else "memory.limit_in_bytes")).read_text())
    held = "anon|shmem" if version == 2 else "total_rss|total_shmem"
    with suppress(OSError):
        statistics = (group / "memory.stat").read_text()
        room -= sum(map(int, re.findall(rf"^(?:{held}) (\d+)", statistics, re.MULTILINE)))
    return max(room, 0)


def _cgroup_room() -> Iterator[int]:
    """Slurm and systemd limit an ancestor of the process's cgroup, and a container the root."""
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # It is hidden here, or its limit is "max".
                yield _room_in(_CGROUPS / controllers / group, 1 if controllers else 2)


def available_bytes() -> int:
    """Return how much more memory this process may use."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # In some sandboxes psutil misses counters that we ignore.
        limits: list[int] = [psutil.virtual_memory().available + psutil.swap_memory().free]
    with suppress(OSError):
        limits.extend(_cgroup_room())
    return min(limits)


def require_memory(subject: str, size: int) -> None:
    """Fail now: Linux would grant the memory, and kill the process once it was used."""
    available = available_bytes()
    if size > available:
        raise Failure(
            f"{subject} needs {size / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB "
            "is available; voxlane.dask works in chunks"
        )
