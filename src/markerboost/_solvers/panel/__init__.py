"""One ordered list of genes for all groups together.

`pool` picks the few hundred genes that are worth a look, and `search` chooses among them.
"""

from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._types import Bools, Floats, Ints
from ..covariates import REDUNDANT, Covariates
from ..design import Design
from ..groups import pair_distances, renumbered, thinned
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
    confounded: Bools  # per group: whether it was left with no other to be told from


def choose_panel(matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief) -> Panel:
    """As many genes as asked for, or all that are usable. Labels may be absent."""
    present, labels = renumbered(labels)
    design = Design.of(matrix, labels=labels, covariates=covariates)
    means, comparable = _group_effects(design)
    served = brief.served[present[:, None], present] & comparable
    usable = brief.allowed & design.usable
    usable[brief.include] = False
    n_wanted = brief.n_genes - len(brief.include)
    pool, neighbours = find_pool(design, means, np.flatnonzero(usable), served, n_wanted)
    pool = np.union1d(pool, brief.include)
    cells = panel_sample(matrix, labels)
    groups = measure(design, cells, pool, means[:, pool], neighbours, brief.n_genes)
    chosen = search(groups, pool.searchsorted(brief.include), min(brief.n_genes, len(pool)))

    gains, weights = np.zeros((2, len(chosen), len(brief.served)))
    gains[:, present], weights[:, present] = describe(groups, chosen)
    confounded = np.ones(len(brief.served), bool)
    confounded[present] = ~served.any(axis=1)
    return Panel(pool[chosen], gains, weights, confounded)


def panel_sample(matrix: Matrix, labels: Ints) -> Ints:
    """The cells that the covariance is estimated from. Means use all."""
    n_groups = int(np.count_nonzero(np.bincount(labels)))
    return thinned(matrix, labels, max(_CELLS // n_groups, _FEWEST_PER_GROUP))


def _group_effects(design: Design) -> tuple[Floats, Bools]:
    """Groups × genes means after the covariates, up to a constant per gene.

    Also groups × groups: whether the covariates leave anything to compare the two by.
    """
    sizes = design.stats.sizes
    products, residuals = zip(*map(design.correlate_label, range(len(sizes))), strict=True)
    if not design.covariates.rank:
        return np.array(products) / sizes[:, None], np.ones((len(sizes),) * 2, bool)
    values, vectors = np.linalg.eigh([np.bincount(design.labels, own) for own in residuals])
    kept = values > REDUNDANT * sizes.max()
    effects = (vectors[:, kept] / values[kept]) @ (vectors[:, kept].T @ np.array(products))
    # A difference is known if it has no part in the directions that the covariates explain.
    return effects, pair_distances(vectors[:, ~kept] @ vectors[:, ~kept].T) < 1e-6
