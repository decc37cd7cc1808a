"""A million cells from disk. The file, about 14 GB, goes to a temporary folder and is deleted.

Each job runs in a process of its own, whose peak resident memory is reported, imports included.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import anndata as ad
import cosg
import h5py
import illico
import numpy as np
import pandas as pd

import markerboost as mb
from markerboost._matrix import files

from .common import limited, log_normalised, once, seconds
from .lazy import cluster, lazily

N_CELLS, N_GROUPS, _DISTINCT = 1_000_000, 50, 100_000
_PEER_LIMIT = 120


def write(path, block, n_cells):
    """One simulated block, repeated: as much to read and to add up as cells that all differ."""
    repeats = n_cells // block.n_obs
    obs = pd.concat([block.obs] * repeats, ignore_index=True).rename(index=str)
    ad.AnnData(obs=obs, var=block.var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        group, size = file.create_group("X"), block.X.nnz
        group.attrs.update(
            {
                "encoding-type": "csr_matrix",
                "encoding-version": "0.1.0",
                "shape": (n_cells, block.n_vars),
            }
        )
        group["indptr"] = np.append(
            0, np.tile(np.diff(block.X.indptr), repeats).cumsum(dtype=np.int64)
        )
        for name in ("data", "indices"):
            values = getattr(block.X, name)
            dataset = group.create_dataset(name, (size * repeats,), values.dtype)
            for k in range(repeats):
                dataset[k * size : (k + 1) * size] = values


def write_both(folder):
    block = mb.datasets.simulate(_DISTINCT, 20_000, N_GROUPS)
    for n_cells in (_DISTINCT, N_CELLS):
        write(folder / f"{n_cells}.h5ad", block, n_cells)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_ours(path, job):
    """Seconds, passes and peak bytes, after the same job on a few cells has loaded its kernels."""
    rows, lines = [], files._SparseFile._lines
    files._SparseFile._lines = lambda *a: rows.append(a[2] - a[1]) or lines(*a)
    backed = ad.read_h5ad(path, backed="r")
    for adata in (backed[:3000].to_memory(), backed):
        if job in ("stability", "annotate"):
            mb.tl.allboost(adata, "cell_type", n_genes=5 if job == "annotate" else None)
        arguments = {
            "stability": [],
            "annotate": [mb.get.model(adata)] if job == "annotate" else [],
        }
        options = {"n_genes": 100} if job == "panel" else {}
        rows.clear()
        took = once(
            partial(getattr(mb.tl, job), adata, *arguments.get(job, ["cell_type"]), **options)
        )
    return took, sum(rows) / backed.n_obs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def run_illico(path):
    adata = ad.read_h5ad(path, backed="r")
    return limited(
        lambda: illico.asymptotic_wilcoxon(
            adata, is_log1p=False, group_keys="cell_type", n_threads=2
        ),
        _PEER_LIMIT,
    )


def run_scanpy(path):
    python = os.environ.get("BENCH_SCANPY_PYTHON", sys.executable)
    command = [python, "-m", "benchmarks.lazy", path, str(_PEER_LIMIT)]
    took, stopped = subprocess.check_output(command, text=True).split()[-2:]
    return float(took), stopped == "True"


def run_cosg(path):
    """It needs the matrix in memory. The cap makes running out of that an error, not a crash."""
    cap = int(0.9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    return limited(
        lambda: cosg.cosg(log_normalised(ad.read_h5ad(path)), groupby="cell_type"), _PEER_LIMIT
    )


def run_cluster(path, n_workers):
    with cluster(n_workers):
        mb.tl.allboost(lazily(path.with_stem(str(_DISTINCT)), 20_000), "cell_type")
        adata = lazily(path, 20_000)
        return once(lambda: mb.tl.allboost(adata, "cell_type"))


@contextmanager
def written():
    with tempfile.TemporaryDirectory() as folder:
        apart(write_both, Path(folder))
        yield [Path(folder, f"{n}.h5ad") for n in (_DISTINCT, N_CELLS)]


def other_jobs(report, files_, groupby):
    with written() as (_, path):
        for name in ("gblinear", "stability", "panel", "annotate"):
            own, passes, peak = apart(run_ours, path, name)
            measured = f"{seconds(own)}, {passes:.0f} passes, {peak / 1e9:.2f} GB"
            report.row(f"`tl.{name}`, the same file", measured, target="under 4 GB", met=peak < 4e9)
        one, two = (run_cluster(path, n_workers) for n_workers in (1, 2))
        report.speed("`tl.allboost`, two dask workers", two, "one worker", one, 1.7)


def atlas(report, files_, groupby):
    with written() as (small, path):
        # The second run of each finds its file in the page cache, as all later jobs do.
        tenth = [apart(run_ours, small, "allboost") for _ in range(2)][1][0]
        took, passes, peak = [apart(run_ours, path, "allboost") for _ in range(2)][1]
        job = "`tl.allboost`, 1,000,000 cells on disk"
        report.row(f"{job}, passes", f"{passes:.0f}", target="at most 5", met=passes <= 5)
        report.row(
            f"{job}, peak memory", f"{peak / 1e9:.2f} GB", target="under 2 GB", met=peak < 2e9
        )
        report.row(
            job,
            seconds(took),
            f"100,000 cells {seconds(tenth)}",
            f"{took / tenth:.1f} times",
            "11 times",
            took <= 11 * tenth,
        )
        peers = {
            "illico, backed": run_illico,
            "COSG, in memory": run_cosg,
            "scanpy t-test on dask": run_scanpy,
        }
        for peer, run in peers.items():
            try:
                theirs, over = apart(run, path)
            except Exception as error:
                report.row(job, seconds(took), f"{peer} failed: {type(error).__name__}")
            else:
                report.speed(job, took, peer, theirs, 2, over)


SECTIONS = {"atlas": atlas, "atlas-others": other_jobs}
