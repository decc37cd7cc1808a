"""The time and the memory of a call."""

import statistics
import time
import tracemalloc

from numba.core import event

_MOST_RUNS = 15


def once(function):
    """The seconds of a single run, for when the first one is what counts."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def seconds(function, budget=2.0):
    """The median of the runs that fit the budget, after a warm-up.

    A call that takes longer than the budget runs only once, unless numba compiled during it.
    """
    with event.install_recorder("numba:compiler_lock") as compiling:
        first = once(function)
    if first > budget and not compiling.buffer:
        return first
    times = [once(function)]
    while sum(times) < budget and len(times) < _MOST_RUNS:
        times.append(once(function))
    return statistics.median(times)


def peak_bytes(function):
    """The most memory allocated at once during a call. NumPy and numba both report theirs."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
