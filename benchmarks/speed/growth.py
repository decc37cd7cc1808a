"""How time and memory grow at ten times the cells."""

from ..calls import CALLS
from ..table import duration, megabytes
from ..timing import peak_bytes, seconds

MOST = 12


def measure(name, adata):
    call = CALLS[name](adata)
    return seconds(call, budget=0.7), peak_bytes(call)


def run(inputs):
    small, large = (inputs.simulated(n_cells, 5000, 15) for n_cells in (10_000, 100_000))
    for name in CALLS:
        small_time, small_peak = measure(name, small)
        large_time, large_peak = measure(name, large)
        time_growth = large_time / small_time
        memory_growth = large_peak / small_peak
        yield {
            "Call": f"`{name}`",
            f"{small.n_obs:,} cells": f"{duration(small_time)}, {megabytes(small_peak)}",
            f"{large.n_obs:,} cells": f"{duration(large_time)}, {megabytes(large_peak)}",
            "Time": f"{time_growth:.1f} times",
            "Memory": f"{memory_growth:.1f} times",
            f"At most {MOST} times": "yes" if max(time_growth, memory_growth) <= MOST else "**no**",
        }
