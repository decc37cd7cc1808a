"""A softmax classifier on a few genes, and what it needs to cope with other data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .design import Design
from .linear.objectives import OBJECTIVES, Loss
from .linear.optimum import optimum

# Per unit of weight and of the genes' mean variance. Held-out confidence then matches accuracy.
_RIDGE = 0.007
_TOLERANCE, _MAX_ROUNDS = 1.0, 500
_SHRINKAGE = 0.25  # added to the variances of the genes, as a share of them
# A cell is unlike its group if its evidence lies this many times as far below the group's median as
# the lowest tenth does, and at least this many pooled standard deviations.
_REACH, _LEAST_REACH = 1.8, 2.0


class Classifier(NamedTuple):
    weights: Floats  # genes × groups
    bias: Floats
    means: Floats  # groups × genes
    covariance: Floats  # within groups, shrunk
    reach: Floats  # per group: how far evidence may fall below the mean, in standard deviations

    def on_genes(self, present: Bools) -> tuple[Floats, Floats, Floats, Floats]:
        """Weights and biases for the margins, then directions and limits for the evidence.

        A missing gene is taken at its least-squares prediction from the genes that are there.
        """
        weights, bias = self.weights[present], self.bias
        if not present.all():
            centre = self.means.mean(axis=0)
            total = self.covariance + np.cov(self.means.T, bias=True)
            guesses = np.linalg.solve(
                total[np.ix_(present, present)], total[np.ix_(present, ~present)]
            )
            weights = weights + guesses @ self.weights[~present]
            bias = bias + centre @ self.weights - centre[present] @ weights
        directions, typical, spreads = _evidence(
            self.means[:, present], self.covariance[np.ix_(present, present)]
        )
        return weights, bias, directions, typical - self.reach * spreads


def thinned(labels: Ints, most: int) -> Ints:
    """Up to `most` cells of each label, evenly spaced."""
    sizes, order = np.bincount(labels), labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    own = sizes[labels[order]]
    return np.sort(order[ranks * most // own > (ranks - 1) * most // own])


def within_groups(values: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The means of the groups, and the mean of their covariances."""
    sizes = np.bincount(labels)
    means = np.array([values[labels == k].mean(axis=0) for k in range(len(sizes))])
    residuals = (values - means[labels]) / np.sqrt(sizes * len(sizes))[labels, None]
    return means, residuals.T @ residuals


def variance_floor(covariance: Floats, means: Floats) -> Floats:
    """Keeps a covariance invertible when a gene does not vary within groups, or not at all."""
    total = covariance.diagonal() + means.var(axis=0)
    return 1e-3 * np.where(total > 1e-20 * total.max(initial=0), total, total.max(initial=0) or 1.0)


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


def fit_classifier(matrix: Matrix, labels: Ints) -> Classifier:
    """For labels of which none is absent."""
    n_groups = int(labels.max()) + 1
    most = max(30_000 // n_groups, 100)
    weights, bias = fit_softmax(matrix, labels, n_groups, most)
    cells = thinned(labels, most)
    values, labels = matrix.take_rows(cells).to_dense(), labels[cells]
    means, covariance = within_groups(values, labels)
    covariance += np.diag(_SHRINKAGE * covariance.diagonal() + variance_floor(covariance, means))
    directions, typical, spreads = _evidence(means, covariance)
    evidence = [values[labels == k] @ directions[:, k] for k in range(n_groups)]
    tenth, median = np.array([np.quantile(own, [0.1, 0.5]) for own in evidence]).T
    reach = (typical - median + _REACH * (median - tenth)) / np.where(spreads > 0, spreads, 1.0)
    return Classifier(weights, bias, means, covariance, np.maximum(reach, _LEAST_REACH))


def classify(
    classifier: Classifier, matrix: Matrix, present: Bools, transform: Callable | None
) -> tuple[Floats, Ints]:
    """Cells × groups probabilities, and each cell's group or -1. `matrix` has the present genes."""
    weights, bias, directions, limits = classifier.on_genes(present)

    def of_block(values: Any) -> tuple[Floats, Ints]:
        if transform is not None:
            values.data = transform(values.data)
        probabilities = softmax(values @ weights + bias, axis=1)
        best = probabilities.argmax(axis=1)
        # Only the evidence for the likeliest group is needed.
        cells = np.repeat(np.arange(len(best)), np.diff(values.indptr))
        evidence = np.bincount(
            cells, values.data * directions[values.indices, best[cells]], len(best)
        )
        seen = np.bincount(cells, values.data != 0, len(best)) > 0
        return probabilities, np.where(seen & (evidence >= limits[best]), best, -1)

    probabilities, codes = zip(*matrix.map_csr(of_block), strict=True)
    return np.concatenate(probabilities), np.concatenate(codes)


def majority(codes: Ints, confidence: Floats, clusters: Ints) -> tuple[Ints, Floats]:
    """Each cluster's commonest code and its share. Cells in no cluster keep their own."""
    votes = sparse.coo_array((np.ones(len(codes)), (clusters + 1, codes + 1))).tocsr()
    winners, shares = (
        votes.argmax(axis=1) - 1,
        votes.max(axis=1).toarray() / votes.sum(axis=1).clip(1),
    )
    loose = clusters < 0
    return np.where(loose, codes, winners[clusters + 1]), np.where(
        loose, confidence, shares[clusters + 1]
    )


def _evidence(means: Floats, covariance: Floats) -> tuple[Floats, Floats, Floats]:
    """Each group's discriminant against the average group, with its mean and spread in the group.

    Softmax only says which group is the least unlike a cell. This says whether it has the markers.
    """
    directions = np.linalg.solve(covariance, (means - means.mean(axis=0)).T)
    spreads = np.sqrt((covariance @ directions * directions).sum(axis=0))
    return directions, (means.T * directions).sum(axis=0), spreads
