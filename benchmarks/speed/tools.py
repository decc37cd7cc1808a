"""The other tools, beside a peer or as a multiple of one fit.

CellTypist runs in an environment of its own, whose Python is named by CELLTYPIST_PYTHON.
"""

import os
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scanpy as sc

import markerboost as mb

from ..calls import CALLS
from ..inputs import LABELS, log_normalised
from ..table import cost, duration, megabytes, row, shape, speed
from ..timing import once, peak_bytes, seconds

CELLTYPIST = """
import sys, time, anndata, celltypist
train, query = map(anndata.read_h5ad, sys.argv[1:])
model = celltypist.train(train, "cell_type", use_SGD=True, max_iter=5, check_expression=False)
start = time.perf_counter()
celltypist.annotate(query, model)
print(time.perf_counter() - start)
"""


def run(inputs):
    yield from donors(log_normalised(inputs.simulated(n_donors=100, conditions="paired")))
    adata = inputs.simulated(100_000, n_groups=30)
    yield add_on_panel(adata)
    log_normalised(adata)
    took, fit = (seconds(CALLS[name](adata)) for name in ("tl.tree", "tl.allboost"))
    yield cost(f"`tl.tree`, {shape(adata)}", took, "fit", fit, 5)
    yield labels(adata)
    yield beside_pca(adata)


def donors(adata):
    fit = CALLS["tl.allboost"](adata)
    calls = {
        "`sample_key`": partial(fit, sample_key="donor"),
        "`conserved_across`": partial(fit, conserved_across="condition"),
        "`tl.responses`": partial(
            mb.tl.responses,
            adata,
            "condition",
            within=LABELS,
            reference="control",
            sample_key="donor",
        ),
    }
    one = seconds(fit)
    for name, call in calls.items():
        yield cost(f"{name}, {shape(adata)}, 100 donors", seconds(call), "fit", one, 3)


def add_on_panel(adata):
    base = np.random.default_rng(0).choice(adata.var_names, adata.n_vars // 4, replace=False)
    call = partial(mb.tl.panel, adata, LABELS, n_genes=len(base) + 100, include=base)
    memory = peak_bytes(call) + adata.X.data.nbytes + adata.X.indices.nbytes
    took = once(call)
    return row(
        f"`tl.panel`, 100 genes added to {len(base):,}, {shape(adata)}",
        f"{duration(took)}, {megabytes(memory)}",
        target="30 s, 4,000 MB",
        met=took <= 30 and memory <= 4e9,
    )


def labels(query):
    train = query[: query.n_obs // 20].copy()
    model = mb.get.model(mb.tl.allboost(train, LABELS, copy=True))
    ours = seconds(lambda: mb.tl.annotate(query, model))
    job = f"`tl.annotate`, {shape(query)}"
    if not (python := os.environ.get("CELLTYPIST_PYTHON")):
        return row(job, duration(ours), "CellTypist not run")
    with TemporaryDirectory() as folder:
        paths = Path(folder, "train.h5ad"), Path(folder, "query.h5ad")
        # CellTypist makes its model's genes dense, so it is given no more of them than we have.
        for adata, path in zip((train[:, model.genes].copy(), query), paths, strict=True):
            adata.write_h5ad(path)
        theirs = subprocess.check_output([python, "-c", CELLTYPIST, *paths], text=True)
    return speed(job, ours, "CellTypist", float(theirs.split()[-1]), 3)


def beside_pca(adata):
    """Both get the same variable genes."""
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    ours = seconds(partial(mb.tl.autoencoder, adata, n_dims=10))
    theirs = once(partial(sc.pp.scale, adata)) + once(partial(sc.pp.pca, adata, n_comps=10))
    return speed(
        f"`tl.autoencoder`, {shape(adata)}", ours, "`sc.pp.scale` and `sc.pp.pca`", theirs, 1
    )
