"""A million cells from disk. The file, about 14 GB, goes to a temporary folder and is deleted."""

from pathlib import Path
from tempfile import TemporaryDirectory

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

from ..calls import CALLS, on_disk
from ..processes import in_new_process
from ..table import duration, row, speed
from ..timing import once

REPEATS = 10
COMPARED = "tl.allboost", "tl.gblinear", "tl.stability"  # with another commit
MOST_GB = {
    "tl.allboost": 2,
    "tl.gblinear": 4,
    "tl.stability": 4,
    "tl.panel": 4,
    "tl.annotate": 4,
    "tl.autoencoder": 4,
}


def write_files(inputs, sample, path):
    """One simulated block, repeated: as much to read and to add up as cells that all differ."""
    block = inputs.simulated(100_000, n_groups=50)
    block[:3000].copy().write_h5ad(sample)
    obs = pd.concat([block.obs] * REPEATS, ignore_index=True).rename(index=str)
    # With 64-bit row starts, since the whole has more values than 32 bits can count.
    first = block.X.copy()
    first.indptr = first.indptr.astype(np.int64)
    ad.AnnData(obs=obs, var=block.var).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        ad.io.write_elem(file, "X", first)
        for _ in range(REPEATS - 1):
            ad.io.sparse_dataset(file["X"]).append(block.X)


def lazily(path):
    file = h5py.File(path)
    matrix = ad.experimental.read_elem_lazy(file["X"], chunks=(10_000, -1))
    return ad.AnnData(matrix, obs=ad.io.read_elem(file["obs"]), var=ad.io.read_elem(file["var"]))


def on_dask(n_workers, path, sample):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **options) as cluster, Client(cluster):
        CALLS["tl.allboost"](lazily(sample))()
        return once(CALLS["tl.allboost"](lazily(path)))


def describe(result):
    memory = f"{result.peak_bytes / 1e9:.2f} GB"
    return f"{duration(result.seconds)}, {result.reads:.1f} reads, {memory}"


def run(inputs):
    with TemporaryDirectory() as folder:
        sample = Path(folder, "sample.h5ad")
        path = Path(folder, "atlas.h5ad")
        in_new_process(write_files, inputs, sample, path)
        for name, most in MOST_GB.items():
            ours = in_new_process(on_disk, name, path, sample)
            cells = {"target": f"under {most} GB", "met": ours.peak_bytes < most * 1e9}
            if inputs.other and name in COMPARED:
                theirs = in_new_process(on_disk, name, path, sample, code=inputs.other)
                cells["beside"] = f"{inputs.other.name} {describe(theirs)}"
                cells["ratio"] = f"{theirs.seconds / ours.seconds:.1f}x"
            yield row(f"`{name}`, backed", describe(ours), **cells)

        two, one = (in_new_process(on_dask, n, path, sample) for n in (2, 1))
        yield speed("`tl.allboost`, two dask workers", two, "one worker", one, 1.7)
