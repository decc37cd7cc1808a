"""The arguments that are particular to panels."""

from typing import Any

import numpy as np

from .. import _checks
from .._solvers.dataset import FEWEST_CELLS
from .._solvers.panel.draft import Brief
from .._types import Ints
from .dataset import Inputs
from .genes import find_genes

MAX_GENES = 2000


def take_brief(inputs: Inputs, n_genes: int, include: Any, exclude: Any) -> tuple[Brief, Ints]:
    """The brief, and the cells of the groups that it concerns."""
    dataset, var = inputs.dataset, inputs.expression.var
    n_genes = _checks.whole_number("n_genes", n_genes, least=1)
    given, barred = (
        find_genes([] if genes is None else genes, var) for genes in (include, exclude)
    )
    allowed = dataset.allowed.copy()
    allowed[barred] = False
    if not allowed[given].all():
        names = _checks.listing(var.index[given[~allowed[given]]])
        raise ValueError(f"The included genes {names} are also barred by exclude or mask_var.")
    if len(given) > n_genes:
        raise ValueError(f"n_genes is {n_genes}, but include alone has {len(given)} genes.")
    if n_genes > allowed.sum():
        raise ValueError(f"n_genes is {n_genes:,}, but only {allowed.sum():,} genes are usable.")
    _checks.whole_number("n_genes", n_genes, least=1, most=MAX_GENES)

    served = np.zeros((dataset.n_labels, dataset.n_labels), bool)
    for contrast in inputs.fitted:
        served[contrast.group] = contrast.reference & (dataset.sizes >= FEWEST_CELLS)
    np.fill_diagonal(served, False)
    if not served.any():
        raise ValueError("A panel needs two groups of at least two cells to tell apart.")
    concerned = dataset.has_label(served.any(axis=0) | served.any(axis=1))
    return Brief(n_genes, given, allowed, served), np.flatnonzero(concerned)
