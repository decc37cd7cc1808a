"""One ordered list of genes for all groups together.

`pool` picks the few hundred genes that are worth a look, and `search` chooses among them.
"""

from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._types import Bools, Floats, Ints
from ..covariates import Covariates
from ..design import Design
from ..groups import thinned
from .pool import find_pool
from .search import describe, measure, search

_CELLS, _FEWEST_PER_GROUP = 15_000, 50


class Brief(NamedTuple):
    """What a panel is asked for."""

    n_genes: int
    include: Ints
    allowed: Bools  # per gene
    served: Bools  # groups × groups: whether the first must be told from the second


class Panel(NamedTuple):
    genes: Ints
    gains: Floats  # genes × groups: by how much each gene lowered each group's error
    weights: Floats  # genes × groups, of the linear discriminant


def choose_panel(matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief) -> Panel:
    """As many genes as asked for, or all that are usable. Labels may be absent."""
    present, labels = np.unique(labels, return_inverse=True)
    design = Design.of(matrix, labels=labels, covariates=covariates)
    means, usable = _group_effects(design), brief.allowed & design.usable
    usable[brief.include] = False
    pool, neighbours = find_pool(
        design, means, np.flatnonzero(usable), brief.served[present[:, None], present],
        brief.n_genes - len(brief.include),
    )  # fmt: skip
    pool = np.union1d(pool, brief.include)
    groups = measure(design, panel_sample(labels), pool, means[:, pool], neighbours, brief.n_genes)
    chosen = search(groups, pool.searchsorted(brief.include), min(brief.n_genes, len(pool)))

    gains, weights = np.zeros((2, len(chosen), len(brief.served)))
    gains[:, present], weights[:, present] = describe(groups, chosen)
    return Panel(pool[chosen], gains, weights)


def panel_sample(labels: Ints) -> Ints:
    """The cells that the covariance is estimated from. Means use all."""
    return thinned(labels, max(_CELLS // len(np.unique(labels)), _FEWEST_PER_GROUP))


def _group_effects(design: Design) -> Floats:
    """Groups × genes means after the covariates, up to a constant per gene."""
    sizes = design.stats.sizes
    products, residuals = zip(*map(design.correlate_label, range(len(sizes))), strict=True)
    if not design.covariates.rank:
        return np.array(products) / sizes[:, None]
    gram = np.array([np.bincount(design.labels, own) for own in residuals])
    return np.linalg.pinv(gram, 1e-9, hermitian=True) @ np.array(products)
