"""Inputs, measurement and the table of results."""

import logging
import signal
import statistics
import time
import tracemalloc
import warnings
from functools import lru_cache

import scanpy as sc
from numba.core import event

import markerboost as mb


def quieten():
    warnings.simplefilter("ignore")
    logging.getLogger("markerboost").setLevel(logging.ERROR)


def log_normalised(adata):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


@lru_cache(maxsize=2)
def simulated(n_cells=20_000, n_genes=20_000, n_groups=20, **options):
    return log_normalised(mb.datasets.simulate(n_cells, n_genes, n_groups, **options))


def real(path, groupby):
    adata = sc.read_h5ad(path)
    adata.obs["cell_type"] = adata.obs[groupby]
    return adata


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def timed(function, budget=3.0):
    """The median of as many runs as fit the budget, after a warm-up. Slow calls are their own."""
    with event.install_recorder("numba:compiler_lock") as compiling:
        first = once(function)
    if first > 3 * budget and not compiling.buffer:
        return first
    times = [once(function)]
    while sum(times) < budget and len(times) < 25:
        times.append(once(function))
    return statistics.median(times)


def limited(function, limit):
    """The seconds of one call, and whether it was stopped at the limit."""

    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(limit)
    try:
        return once(function), False
    except TimeoutError:
        return limit, True
    finally:
        signal.alarm(0)


def peak_bytes(function):
    """The most memory allocated at once during a call. NumPy and numba both report theirs."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def size_of(matrix):
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes


def seconds(value):
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


class Report:
    """A Markdown table, printed as it grows."""

    started = False

    def row(self, job, ours, beside="", ratio="", target="", met=None):
        if not self.started:
            print("| Job | markerboost | Beside | Ratio | Target | Met |\n" + "|---" * 6 + "|")
            self.started = True
        verdict = "" if met is None else "yes" if met else "**no**"
        print(f"| {job} | {ours} | {beside} | {ratio} | {target} | {verdict} |", flush=True)

    def speed(self, job, ours, peer, theirs, target=None, over=False):
        """`over` says that the peer was stopped after `theirs` seconds."""
        ratio, word = theirs / ours, "over " * over
        self.row(
            job, seconds(ours), f"{peer} {word}{seconds(theirs)}", f"{word}{ratio:,.1f}x",
            "" if target is None else f"{target}x", None if target is None else ratio >= target,
        )  # fmt: skip

    def memory(self, job, peak, matrix, share):
        size = size_of(matrix)
        self.row(
            job, f"{peak / 1e6:,.0f} MB", f"X {size / 1e6:,.0f} MB", f"{peak / size:.2f}",
            f"under {share}", peak < share * size,
        )  # fmt: skip
