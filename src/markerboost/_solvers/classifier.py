"""A softmax classifier on a few genes."""

import numpy as np

from .._matrix import Matrix
from .._types import Floats, Ints
from .design import Design
from .linear.objectives import OBJECTIVES, Loss
from .linear.optimum import optimum

# The ridge, per unit of weight and of the genes' mean variance.
_RIDGE = 0.005
_TOLERANCE, _MAX_ROUNDS = 1.0, 500


def thinned(labels: Ints, most: int) -> Ints:
    """Up to `most` cells of each label, evenly spaced."""
    sizes, order = np.bincount(labels), labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    own = sizes[labels[order]]
    return np.sort(order[ranks * most // own > (ranks - 1) * most // own])


def fit_classifier(matrix: Matrix, labels: Ints, n_groups: int) -> tuple[Floats, Floats]:
    """Genes × groups weights, and biases. Groups weigh the same; one without cells never wins."""
    present, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    weights, bias = np.zeros((matrix.shape[1], n_groups)), np.full(n_groups, -np.inf)
    bias[present] = 0.0
    if matrix.shape[1] and len(present) > 1:
        y = labels == np.arange(len(present))[:, None]
        loss = Loss(OBJECTIVES["multi:softprob"], y, 1 / sizes[labels] / len(present))
        design = Design.of(matrix)
        ridge = _RIDGE * float(design.spreads.mean()) ** 2
        fit = optimum(design, loss, 0.0, ridge, _TOLERANCE, _MAX_ROUNDS)
        weights[:, present], bias[present] = fit.weights.T, fit.bias
    return weights, bias
