"""The arguments that are particular to panels."""

from typing import Any

import numpy as np

from .._solvers.panel.draft import Brief
from .._types import Ints
from . import options
from .genes import find_genes
from .request import Request

MAX_GENES = 2000


def take_brief(request: Request, n_genes: int, include: Any, exclude: Any) -> tuple[Brief, Ints]:
    """The brief, and the cells of the groups that it concerns."""
    targets, var = request.targets, request.expression.var
    n_genes = options.whole_number("n_genes", n_genes, least=1)
    given, barred = (
        find_genes([] if genes is None else genes, var) for genes in (include, exclude)
    )
    allowed = request.allowed.copy()
    allowed[barred] = False
    if not allowed[given].all():
        names = options.listing(var.index[given[~allowed[given]]])
        raise ValueError(f"The included genes {names} are also barred by exclude or mask_var.")
    if len(given) > n_genes:
        raise ValueError(f"n_genes is {n_genes}, but include alone has {len(given)} genes.")
    if n_genes > allowed.sum():
        raise ValueError(f"n_genes is {n_genes:,}, but only {allowed.sum():,} genes are usable.")
    options.whole_number("n_genes", n_genes, least=1, most=MAX_GENES)

    served = np.zeros((len(targets.names),) * 2, bool)
    fitted = [t for t in targets.reported if t not in targets.skipped]
    served[np.ix_(fitted, [t for t in targets.against if t not in targets.skipped])] = True
    np.fill_diagonal(served, False)
    if not served.any():
        raise ValueError("A panel needs two groups of at least two cells to tell apart.")
    assert targets.labels is not None
    concerned = np.append(served.any(axis=0) | served.any(axis=1), False)
    return Brief(n_genes, given, allowed, served), np.flatnonzero(concerned[targets.labels.codes])
