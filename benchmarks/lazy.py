"""A file on a local dask cluster. As a script, it times scanpy's t-test there.

It needs none of the other peers, so that it can run with a newer scanpy than they allow.
"""

import sys
from contextlib import contextmanager

import anndata as ad
import h5py
import scanpy as sc
from distributed import Client, LocalCluster

from .common import limited, log_normalised


def lazily(path, rows):
    file = h5py.File(path)
    matrix = ad.experimental.read_elem_lazy(file["X"], chunks=(rows, -1))
    return ad.AnnData(matrix, obs=ad.io.read_elem(file["obs"]), var=ad.io.read_elem(file["var"]))


@contextmanager
def cluster(n_workers):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **options) as workers, Client(workers):
        yield


def t_test(path):
    sc.tl.rank_genes_groups(log_normalised(lazily(path, 10_000)), "cell_type", method="t-test")


if __name__ == "__main__":
    with cluster(2):
        took, stopped = limited(lambda: t_test(sys.argv[1]), int(sys.argv[2]))
    print(took, stopped)
