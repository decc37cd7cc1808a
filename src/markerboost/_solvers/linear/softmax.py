"""The classifier on a few genes that models and held-out scores share."""

import numpy as np

from ..._matrix import Matrix
from ..._types import Floats, Ints
from ..design import Design
from ..groups import thinned
from .objectives import OBJECTIVES, Loss
from .optimum import optimum

# Per unit of weight and of the genes' mean variance. Held-out confidence then matches accuracy.
_RIDGE = 0.007
_TOLERANCE, _MAX_ROUNDS = 1.0, 500


def fit_softmax(matrix: Matrix, labels: Ints, n_groups: int, most: int) -> tuple[Floats, Floats]:
    """Genes × groups weights, and biases, from up to `most` cells a group.

    A group weighs as the square root of its size: rare types are found, yet common ones stay
    likelier. One without cells never wins.
    """
    present, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights, bias = np.zeros((matrix.shape[1], n_groups)), np.full(n_groups, -np.inf)
    bias[present] = 0.0
    if matrix.shape[1] and len(present) > 1:
        cells = thinned(labels, most)
        design, labels = Design.of(matrix.take_rows(cells)), labels[cells]
        shares = (np.sqrt(sizes) / np.bincount(labels))[labels]
        y = labels == np.arange(len(present))[:, None]
        loss = Loss(OBJECTIVES["multi:softprob"], y, shares / shares.sum())
        ridge = _RIDGE * float(design.spreads.mean()) ** 2
        fit = optimum(design, loss, 0.0, ridge, _TOLERANCE, _MAX_ROUNDS)
        weights[:, present], bias[present] = fit.weights.T, fit.bias
    return weights, bias
