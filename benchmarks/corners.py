"""Shapes and containers that nothing was tuned for."""

from functools import partial

import markerboost as mb

from .allboost import time_cosg
from .common import limited, log_normalised, seconds, simulated, timed


def converted(adata, convert):
    adata = adata.copy()
    adata.X = convert(adata.X)
    return adata


def cases():
    medium = simulated(10_000, 5000, 15)
    yield "300 cells", simulated(300, 5000, 5), {}
    yield "33 genes", simulated(20_000, 33, 6, n_markers=2, genes_per_cell=15), {}
    yield "200,000 features", simulated(3000, 200_000, 10), {}
    yield "1,000 groups", simulated(20_000, 5000, 1000, n_markers=2), {}
    yield "Dense float64", converted(medium, lambda x: x.toarray().astype(float)), {}
    yield "Dense, by column", converted(medium, lambda x: x.toarray(order="F")), {}
    yield "CSC", converted(medium, lambda x: x.tocsc()), {}
    yield "Counts", mb.datasets.simulate(10_000, 5000, 15), {}
    yield (
        "100 donors as a covariate",
        simulated(10_000, 5000, 15, n_donors=100),
        {"covariates": "donor"},
    )


def corners(report, files, groupby):
    """The peer is COSG, which for counts needs them normalised first, and knows no covariates."""
    for name, adata, options in cases():
        mine = timed(partial(mb.tl.allboost, adata, "cell_type", **options), 0.5)
        theirs = time_cosg(log_normalised(adata.copy()) if name == "Counts" else adata, 0.5)
        report.speed(f"{name}: `tl.allboost`", mine, "COSG", theirs)
        others = {
            "markers_df": partial(mb.get.markers_df, adata),
            "stability": partial(mb.tl.stability, adata),
            "evaluate": partial(mb.tl.evaluate, adata),
            "panel": partial(mb.tl.panel, adata, "cell_type", n_genes=20, **options),
            "gblinear": partial(mb.tl.gblinear, adata, "cell_type", **options),
        }
        took = {call: limited(function, 20) for call, function in others.items()}
        times = (f"`{call}` {'over ' * over}{seconds(own)}" for call, (own, over) in took.items())
        report.row(f"{name}: other calls", ", ".join(times))


SECTIONS = {"corners": corners}
