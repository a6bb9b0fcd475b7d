"""Times rivals in turn, so that a noisy machine slows all of them alike."""

import random
import statistics
import time
from collections.abc import Callable, Mapping


def settle() -> None:
    """Wait until no thread spins for more work, and so takes a core from another library's pool."""
    for _ in range(100):
        busy = time.process_time()
        time.sleep(0.005)
        if time.process_time() - busy < 0.001:
            return


def race(
    rivals: Mapping[str, Callable[[], object]],
    seconds: float,
    *,
    pools: bool = False,
    least_turns: int = 5,
    pick: Callable[[list[float]], float] = statistics.median,
) -> dict[str, float]:
    """Return the `pick` of each rival's times in milliseconds, over at least `least_turns` turns.

    `pools` says that the rivals do not all use the same threads.
    """
    times: dict[str, list[float]] = {name: [] for name in rivals}
    deadline = time.perf_counter() + seconds
    order = random.Random(0)
    turns = 0
    while turns < least_turns or time.perf_counter() < deadline:
        turns += 1
        # In a fixed order, one rival would always inherit the output buffer that another warmed.
        for name, call in order.sample(list(rivals.items()), len(rivals)):
            if pools:
                settle()
                warm = time.perf_counter() + 0.01
                while time.perf_counter() < warm:
                    call()
            # The first call of a turn pays for the caches, heap and threads that a rival left.
            for repeat in range(3):
                start = time.perf_counter()
                call()
                elapsed = time.perf_counter() - start
                if repeat > 0 or elapsed > 0.1:
                    times[name].append(elapsed)
                if elapsed > 0.1:
                    break
    return {name: 1e3 * pick(values) for name, values in times.items()}
