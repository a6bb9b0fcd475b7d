"""The peak memory of a call, as Linux and glibc count it."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bench.problems import Call
from voxlane.torch import _recycling

_Result = TypeVar("_Result")


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def peak_bytes(call: Callable[[], _Result]) -> tuple[_Result, int]:
    """Return a call's result, and how far the call raised resident memory."""
    # Or the call would reuse freed pages unseen.
    limit, _recycling.limit = _recycling.limit, 0
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    result = call()
    _recycling.limit = limit
    return result, _status_bytes("VmHWM") - before


def peak_over_results(call: Call) -> float:
    """Return how far a call raises resident memory, as a multiple of its results' size."""
    results, added = peak_bytes(call)
    return added / sum(result.nbytes for result in results)
