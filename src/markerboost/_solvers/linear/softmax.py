"""The classifier on a few genes that models and held-out scores share."""

import numpy as np

from ..._matrix import Matrix
from ..._types import Bools, Floats, Ints
from ..design import Design
from ..groups import thinned
from .objectives import OBJECTIVES, Loss
from .optimum import optimum

# Per unit of weight and of the genes' mean variance. Held-out confidence then matches accuracy.
_RIDGE = 0.007
_TOLERANCE, _MAX_ROUNDS = 1.0, 500
# Beyond this many groups and weights, each group has weights for only some of the genes.
_MANY_GROUPS, _MANY_WEIGHTS, _FEWEST_GENES = 64, 2**14, 16


def fit_softmax(matrix: Matrix, labels: Ints, n_groups: int, most: int) -> tuple[Floats, Floats]:
    """Genes × groups weights, and biases, from up to `most` cells a group.

    A group weighs as the square root of its size: rare types are found, yet common ones stay
    likelier. One without cells never wins.
    """
    present, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights, bias = np.zeros((matrix.shape[1], n_groups)), np.full(n_groups, -np.inf)
    bias[present] = 0.0
    if matrix.shape[1] and len(present) > 1:
        cells = thinned(matrix, labels, most)
        labels = labels[cells]
        design = Design.of(matrix.take_rows(cells), labels=labels)
        shares = (np.sqrt(sizes) / np.bincount(labels))[labels]
        y = labels == np.arange(len(present))[:, None]
        loss = Loss(OBJECTIVES["multi:softprob"], y, shares / shares.sum())
        ridge = _RIDGE * float(design.spreads.mean()) ** 2
        fit = optimum(design, loss, 0.0, ridge, _TOLERANCE, _MAX_ROUNDS, _opened(design, sizes))
        weights[:, present], bias[present] = fit.weights.T, fit.bias
    return weights, bias


def _opened(design: Design, sizes: Ints) -> Bools | None:
    """Groups × genes: those in which a group differs most, in standard deviations."""
    n_genes = len(design.means)
    share = (_MANY_GROUPS / len(sizes)) ** 2
    kept = max(int(n_genes * share), _MANY_WEIGHTS // len(sizes), _FEWEST_GENES)
    if kept >= n_genes:
        return None
    means = design.stats.sums / design.stats.sizes[:, None]
    gaps = np.abs(means - np.average(means, axis=0, weights=np.sqrt(sizes)))
    gaps /= np.where(design.usable, design.spreads, np.inf)
    # Genes that are tied but for rounding stay together.
    return gaps >= (1 - 1e-9) * np.partition(gaps, -kept)[:, -kept, None]
