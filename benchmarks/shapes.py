"""The inputs of the corner benchmark. Each differs from the usual one in one way."""

from collections.abc import Callable
from typing import NamedTuple

import markerboost as mb

from .common import simulated

USUAL = 10_000, 5000, 15


class Shape(NamedTuple):
    title: str
    make: Callable
    covariates: str | None = None
    stepno: int = 20
    counts: bool = False
    view: bool = False
    n_subsamples: int = 100  # of `stability_selection`


def sized(*size, **options):
    return lambda: simulated(*size, **options).copy()


def converted(convert):
    def make():
        adata = simulated(*USUAL).copy()
        adata.X = convert(adata.X)
        return adata

    return make


SHAPES = {
    "usual": Shape("Usual", sized(*USUAL)),
    # Right after the usual one, since the machine's speed drifts.
    "tenfold": Shape("100,000 cells", sized(10 * USUAL[0], *USUAL[1:])),
    "float64": Shape("Dense float64", converted(lambda x: x.toarray().astype(float))),
    "by-column": Shape("Dense, by column", converted(lambda x: x.toarray(order="F"))),
    "csc": Shape("CSC", converted(lambda x: x.tocsc())),
    "counts": Shape("Counts", lambda: mb.datasets.simulate(*USUAL), counts=True),
    "view": Shape("A view", sized(*USUAL), view=True),
    "steps": Shape("500 steps", sized(*USUAL), stepno=500, n_subsamples=2),
    "donors": Shape("100 donors", sized(*USUAL, n_donors=100), covariates="donor"),
    "cells": Shape("300 cells", sized(300, 5000, 5)),
    "genes": Shape("33 genes", sized(20_000, 33, 6, n_markers=2, genes_per_cell=15)),
    "features": Shape("200,000 features", sized(3000, 200_000, 10)),
    "groups": Shape("1,000 groups", sized(20_000, 5000, 1000, n_markers=2), n_subsamples=2),
}
