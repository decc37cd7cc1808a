"""markerboost's calls with their defaults, for the sections that time many of them alike."""

import resource
from functools import partial
from typing import NamedTuple

import anndata as ad
import numpy as np
import psutil
from numba.core import event

import markerboost as mb

from .inputs import LABELS
from .timing import once


def fitted(adata):
    mb.tl.allboost(adata, LABELS)
    return adata


def responses(adata):
    adata.obs["treated"] = np.arange(adata.n_obs) % 2
    return partial(
        mb.tl.responses, adata, "treated", within=LABELS, reference=0, sample_key="donor"
    )


#: Each takes an AnnData, does what has to come first, and returns the call to time.
CALLS = {
    "tl.allboost": lambda adata: partial(mb.tl.allboost, adata, LABELS),
    "tl.gblinear": lambda adata: partial(mb.tl.gblinear, adata, LABELS),
    "tl.stability": lambda adata: partial(mb.tl.stability, fitted(adata)),
    "tl.evaluate": lambda adata: partial(mb.tl.evaluate, fitted(adata)),
    "tl.tree": lambda adata: partial(mb.tl.tree, adata, LABELS),
    "tl.responses": responses,
    "tl.panel": lambda adata: partial(mb.tl.panel, adata, LABELS, n_genes=50),
    "tl.autoencoder": lambda adata: partial(mb.tl.autoencoder, adata),
    "get.model": lambda adata: partial(mb.get.model, fitted(adata)),
    "tl.annotate": lambda adata: partial(mb.tl.annotate, adata, mb.get.model(fitted(adata))),
}


class OnDisk(NamedTuple):
    seconds: float
    reads: float  # bytes read, over the size of the file
    peak_bytes: int  # of the whole process


def on_disk(name, path, sample):
    """One call on a backed file, after the same on a small file has loaded the kernels."""
    CALLS[name](ad.read_h5ad(sample, backed="r"))()
    call = CALLS[name](ad.read_h5ad(path, backed="r"))
    counters = psutil.Process().io_counters
    while True:
        before = counters().read_chars
        compiling = []
        with event.install_timer("numba:compile", compiling.append):
            took = once(call)
        # A large file may need a kernel that the small one did not.
        if sum(compiling) < 0.02 * took:
            break
    reads = (counters().read_chars - before) / path.stat().st_size
    return OnDisk(took, reads, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def first_runs(path):
    """What the first fit in a process takes beyond the second, and the same for an analysis."""
    adata = ad.read_h5ad(path)
    names = ["allboost", "stability", "evaluate", "annotate", "panel", "gblinear"]
    # Importing is no part of it.
    for name in names:
        getattr(mb.tl, name)
    first, second = (
        [once(lambda name=name: CALLS[f"tl.{name}"](adata)()) for name in names] for _ in range(2)
    )
    return first[0] - second[0], sum(first) - sum(second)
