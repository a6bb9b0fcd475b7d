"""The peak memory of a call, as Linux and glibc count it."""

import ctypes
import re
from pathlib import Path

from bench.problems import Call


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])


def peak_over_results(call: Call) -> float:
    """Return how far a call raises resident memory, as a multiple of its results' size."""
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    results = call()
    return (_status_bytes("VmHWM") - before) / sum(result.nbytes for result in results)
