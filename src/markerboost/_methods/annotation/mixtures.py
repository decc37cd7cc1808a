"""Cells that lie between two groups, as doublets do."""

import numpy as np

from ..._types import Floats
from .classifier import CellScores, Discriminant

_LEAST_SHARE = 0.25  # of the way from one group to the other
_FEW_CELLS = 10  # a group of this size doubles the spread, which it has hardly shown


def mixtures(trained: Discriminant, scores: CellScores) -> tuple[Floats, Floats]:
    """How many standard deviations each cell lies towards a second group, if it is well on the way
    there; and probabilities that are split between the two."""
    cells = np.arange(len(scores.best))
    sizes, errors = trained.groups.sizes, trained.errors
    separations = (trained.separations - errors - errors[:, None]).clip(trained.separations / 4)
    separations = separations[scores.best].clip(1e-12)
    leads = scores.margins[cells, scores.best, None] - scores.margins
    shares = 0.5 - leads / separations
    spreads = trained.spreads * (1 + _FEW_CELLS / np.minimum.outer(sizes, sizes))
    distances = shares * separations / spreads[scores.best].clip(1e-6)
    distances *= shares > _LEAST_SHARE
    second = distances.argmax(axis=1)
    split = np.zeros(shares.shape)
    split[cells, second] = shares[cells, second]
    split[cells, scores.best] += 1 - shares[cells, second]
    return distances[cells, second] / np.sqrt(scores.scatter), split
