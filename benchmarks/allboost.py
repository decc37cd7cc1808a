"""The whole `tl.allboost` call, with its checks and defaults, beside other marker tools."""

import os
import subprocess
import sys
import tempfile

import cosg
import numpy as np
import pandas as pd
import scanpy as sc
import structboost
from scipy import sparse

import markerboost as mb

from .common import log_normalised, peak_bytes, real, seconds, simulated, timed

# The defaults leave fewer genes to choose from than structboost has. This leaves them all.
UNFILTERED = {"direction": "both", "min_fraction": 0, "noise_level": None}


def ours(adata, **options):
    return timed(lambda: mb.tl.allboost(adata, "cell_type", **options))


def time_cosg(adata, budget=3.0):
    most = min(50, adata.n_vars)
    return timed(lambda: cosg.cosg(adata, groupby="cell_type", n_genes_user=most), budget)


def structboost_inputs(adata, covariates=None):
    """Dense, centred float32 without constant genes, which it refuses; and the targets."""
    matrix = adata.X
    if covariates:
        levels = pd.get_dummies(adata.obs[covariates], drop_first=True, dtype=np.float32)
        matrix = sparse.hstack([matrix, sparse.csr_matrix(levels)], format="csr")
    if sparse.issparse(matrix):
        matrix = matrix[:, matrix.getnnz(axis=0) > 0].toarray()
        matrix -= matrix.mean(axis=0)
    else:
        matrix = matrix - matrix.mean(axis=0)
    targets = pd.get_dummies(adata.obs["cell_type"]).to_numpy(np.float32)
    fixed = matrix.shape[1] - 1 - np.arange(levels.shape[1]) if covariates else None
    return matrix, (targets - targets.mean(axis=0)) / targets.std(axis=0), fixed


def time_structboost(adata, covariates=None, stepno=20):
    def run():
        matrix, targets, fixed = structboost_inputs(adata, covariates)
        structboost.allboost(matrix, targets, mandatory_features=fixed, stepno=stepno)

    return timed(run)


def large(report, files, groupby):
    for n_cells, n_groups in ((20_000, 20), (100_000, 30)):
        adata = simulated(n_cells, n_groups=n_groups)
        job = f"CSR {n_cells:,} × 20,000, {n_groups} groups"
        mine, unfiltered = ours(adata), ours(adata, **UNFILTERED)
        report.speed(job, mine, "COSG", time_cosg(adata), 2)
        theirs = time_structboost(adata)
        report.speed(job, mine, "structboost", theirs, 40)
        report.speed(f"{job}, no filters", unfiltered, "structboost", theirs)
    peak = peak_bytes(lambda: mb.tl.allboost(adata, "cell_type"))
    report.memory("Memory above the input, 100,000 cells", peak, adata.X, 0.5)


def real_files(report, files, groupby):
    for path in files:
        adata = log_normalised(real(path, groupby))
        mine = ours(adata)
        report.speed(path.stem, mine, "COSG", time_cosg(adata), 1)
        ttest = timed(lambda a=adata: sc.tl.rank_genes_groups(a, "cell_type", method="t-test"))
        report.speed(path.stem, mine, "scanpy t-test", ttest, 1)


def variants(report, files, groupby):
    def compare(job, adata, **options):
        theirs = time_structboost(adata, **options)
        report.speed(job, ours(adata, **options), "structboost", theirs, 5)
        report.speed(
            f"{job}, no filters", ours(adata, **options, **UNFILTERED), "structboost", theirs
        )

    dense = simulated(n_genes=2000).copy()
    dense.X = dense.X.toarray()
    compare("Dense float32 20,000 × 2,000", dense)
    compare("`stepno=200`", simulated(), stepno=200)
    compare("300 groups", simulated(n_groups=300))
    compare("16 covariate levels", simulated(n_donors=16), covariates="donor")


_FIRST_CALL = """
import time, markerboost as mb
adata = mb.datasets.simulate(2000, 2000)
fit = mb.tl.allboost
for _ in range(2):
    start = time.perf_counter()
    fit(adata, "cell_type", direction="both", noise_level=None)
    print(time.perf_counter() - start)
"""


def startup(report, files, groupby):
    """What the first call in a process takes beyond the second, with an empty and a full cache."""
    with tempfile.TemporaryDirectory() as cache:
        for job, limit in (
            ("The first call ever: compiling", 15),
            ("A new process: loading kernels", 1),
        ):
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            command = [sys.executable, "-c", _FIRST_CALL]
            output = subprocess.run(
                command, env=environment, capture_output=True, check=True
            ).stdout
            first, second = map(float, output.split())
            report.row(
                job, seconds(first - second), target=f"under {limit} s", met=first - second < limit
            )


SECTIONS = {"large": large, "real": real_files, "variants": variants, "startup": startup}
