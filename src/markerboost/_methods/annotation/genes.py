"""Genes that tell the groups apart in pairs, to go with those of the signatures.

A signature is short, and sets its group against all others. It may lack what parts two close
subtypes, and in another study any of its genes may be off or unmeasured.
"""

import numpy as np

from ..._solvers.design import Design
from ..._types import Bools, Floats, Ints
from .geometry import nearest

MAX_GENES = 2000  # in a model
_RIVALS = 12  # the nearest groups that each group is compared with
_CORE_PER_PAIR = 30
_DEEPEST = 300  # per pair
_STANDARD_ERRORS = 2.0  # by which each difference is reduced


def add_tiebreakers(design: Design, first: Ints) -> tuple[Ints, int]:
    """`first`, then allowed genes from the best down; and how many of all these label a query.

    The others are a reserve, for a query that lacks some.
    """
    rows = design.stats.sizes > 0
    sizes = design.stats.sizes[rows]
    # After the covariates, so that no gene is chosen for following a batch.
    means = design.label_products()[rows] / sizes[:, None]
    variances = (design.stats.squares[rows] - design.stats.sums[rows] ** 2 / sizes[:, None]).clip(0)
    variances /= sizes[:, None]
    pooled = variances.mean(axis=0)
    candidates = np.flatnonzero(design.dataset.allowed & design.usable)
    if not len(candidates):
        return first, len(first)
    means = means[:, candidates]
    # Without the floor, genes with a count or two would lead.
    variances = variances[:, candidates] + (np.median(pooled[candidates]) or 1e-12)

    ranks = np.full(len(candidates), np.inf)
    for a, b in np.argwhere(np.triu(_rivals(means / np.sqrt(variances.mean(axis=0))))):
        differences = (means[a] - means[b]) / np.sqrt((variances[a] + variances[b]) / 2)
        least = _STANDARD_ERRORS * np.sqrt(1 / sizes[a] + 1 / sizes[b])
        for genes in map(np.flatnonzero, [differences > least, differences < -least]):
            effects = np.abs(differences[genes]) - least
            order = np.argsort(-effects, kind="stable")[:_DEEPEST]
            # The fraction settles ties between pairs by the effect, not by the order of the genes.
            found = np.arange(len(order)) + 1 / (1 + effects[order])
            ranks[genes[order]] = np.minimum(ranks[genes[order]], found)

    ranks[np.isin(candidates, first)] = np.inf
    room = np.clip(MAX_GENES - len(first), 0, np.isfinite(ranks).sum())
    order = np.argsort(ranks, kind="stable")[:room]
    n_core = len(first) + np.count_nonzero(ranks[order] < _CORE_PER_PAIR)
    return np.append(first, candidates[order]), int(n_core)


def _rivals(points: Floats) -> Bools:
    """Groups × groups: whether either is among the nearest to the other."""
    rivals = np.zeros((len(points),) * 2, bool)
    np.put_along_axis(rivals, nearest(points, points, _RIVALS + 1), True, axis=1)
    np.fill_diagonal(rivals, False)
    return rivals | rivals.T
