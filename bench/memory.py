"""The peak memory of a call, as Linux and glibc count it."""

import ctypes
import re
from pathlib import Path

from bench.problems import Call
from voxlane.torch import _recycling


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def peak_over_results(call: Call) -> float:
    """Return how far a call raises resident memory, as a multiple of its results' size."""
    # Or the call would reuse freed pages unseen.
    _recycling.limit = 0
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    results = call()
    return (_status_bytes("VmHWM") - before) / sum(result.nbytes for result in results)
