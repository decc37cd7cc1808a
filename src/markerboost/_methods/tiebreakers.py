"""A few more genes, for the groups that the signatures leave confused.

A signature sets its group against all the others, so it may lack what parts two close subtypes.
"""

import numpy as np

from .._matrix import Matrix
from .._solvers.covariates import Covariates
from .._solvers.groups import pair_distances
from .._solvers.panel import Brief, choose_panel
from .._types import Bools, Ints
from .classifier import Training

# The squared Mahalanobis distance below which two groups are confused.
_CONFUSED = 25.0
_PER_GROUP, _MOST = 2, 100
_NOISE_LEVEL = 0.05


def find_tiebreakers(
    matrix: Matrix, labels: Ints, covariates: Covariates, genes: Ints, training: Training,
    allowed: Bools, most: int,
) -> Ints:  # fmt: skip
    """Up to `most` of the allowed genes, to go with `genes`, which `training` describes."""
    if not most:
        return genes[:0]
    means = training.means
    confused = pair_distances(means @ np.linalg.solve(training.covariance, means.T)) < _CONFUSED
    np.fill_diagonal(confused, False)
    groups = confused.sum(axis=1) > 0
    size = min(_PER_GROUP * int(groups.sum()), most, _MOST)
    if not size:
        return genes[:0]

    cells = np.flatnonzero(groups[labels])
    matrix, labels = matrix.take_rows(cells), labels[cells]
    brief = Brief(len(genes) + size, genes, allowed, confused)
    found = choose_panel(matrix, labels, covariates.take_rows(cells), brief).genes[len(genes) :]
    return found[_differ(matrix.take_genes(found), labels, confused, int(allowed.sum()))]


def _differ(matrix: Matrix, labels: Ints, pairs: Bools, n_candidates: int) -> Bools:
    """Which genes differ within some pair by more than the best of the candidates would by luck."""
    moments, bar = matrix.moments(labels, len(pairs)), n_candidates * pairs.sum() / _NOISE_LEVEL
    sizes = moments.sizes.clip(1)[:, None]
    means = moments.sums / sizes
    variances = moments.squares / sizes - means**2
    differ = np.zeros(matrix.shape[1], bool)
    for k, others in enumerate(pairs):
        # The larger variance for both: a rare gene has next to none in most groups.
        errors = np.maximum(variances[k], variances[others]) * (1 / sizes[k] + 1 / sizes[others])
        differ |= ((means[k] - means[others]) ** 2 > 2 * np.log(bar) * errors).any(axis=0)
    return differ
