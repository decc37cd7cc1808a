"""A softmax classifier on a few genes, and what it needs to cope with other data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

from .._matrix import Matrix
from .._matrix.sampling import by_label
from .._solvers.groups import variance_floor
from .._solvers.linear.softmax import softmax_weights, thinned_design
from .._solvers.sample import Sample
from .._types import Bools, Floats, Ints

_CELLS, _FEWEST_PER_GROUP = 30_000, 100
_SHRINKAGE = 0.25  # added to the variances of the genes, as a share of them
# A cell is unlike its group if its evidence lies this many times as far below the group's median as
# the lowest tenth does, and at least this many pooled standard deviations.
_REACH, _LEAST_REACH = 1.8, 2.0
# So is a cell with none of the genes, unless its group's cells show few, and no other group's do.
_FEW_DETECTED, _SURE = 3.0, 0.8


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


class Training(NamedTuple):
    """Some cells of each group, and what they say about the groups."""

    sample: Sample
    sizes: Ints  # of the whole groups
    means: Floats
    covariance: Floats  # within groups, shrunk


def describe_groups(matrix: Matrix, labels: Ints) -> Training:
    """For labels of which none is absent."""
    sizes = np.bincount(labels)
    design = thinned_design(matrix, labels, max(_CELLS // len(sizes), _FEWEST_PER_GROUP))
    cells, genes = np.arange(design.n_cells), np.arange(matrix.shape[1])
    sample = Sample.read(design, cells, genes)
    means = design.stats.sums / design.stats.sizes[:, None]
    covariance, _ = sample.scatter(cells, genes, means - (design.means - design.centres))
    covariance += np.diag(_SHRINKAGE * covariance.diagonal() + variance_floor(covariance, means))
    return Training(sample, sizes, means, covariance)


def fit_classifier(training: Training) -> Classifier:
    sample, sizes, means, covariance = training
    design, genes = sample.design, np.arange(len(covariance))
    weights, bias = softmax_weights(design, sizes)
    directions, typical, spreads = _evidence(means, covariance)
    members = np.split(by_label(design.labels), design.stats.sizes.cumsum()[:-1])
    evidence = (
        sample.projected(cells, genes, design.centres, directions.T[k : k + 1])
        for k, cells in enumerate(members)
    )
    quantiles = np.array([np.quantile(own, [0.1, 0.5]) for own in evidence]).T
    tenth, median = quantiles + design.means @ directions
    reach = (typical - median + _REACH * (median - tenth)) / np.where(spreads > 0, spreads, 1.0)
    return Classifier(weights, bias, means, covariance, np.maximum(reach, _LEAST_REACH))


def classify(
    classifier: Classifier, matrix: Matrix, present: Bools, transform: Callable | None
) -> tuple[Floats, Ints]:
    """Cells × groups probabilities, and each cell's group or -1. `matrix` has the present genes."""
    weights, bias, directions, limits = classifier.on_genes(present)
    # A squared mean over the mean square is about the share of cells in which a gene is detected.
    squares = classifier.means[:, present] ** 2
    detected = (squares / (squares + classifier.covariance.diagonal()[present])).sum(axis=1)

    sure = np.where(detected < _FEW_DETECTED, _SURE, np.inf)

    def of_block(rows: sparse.csr_array) -> tuple[Floats, Ints]:
        if transform is not None:
            rows.data = transform(rows.data)
        probabilities = softmax(rows @ weights + bias, axis=1)
        cells, best = np.arange(rows.shape[0]), probabilities.argmax(axis=1)
        has_markers = (rows @ directions)[cells, best] >= limits[best]
        is_blank = abs(rows).sum(axis=1) == 0
        assigned = has_markers & (~is_blank | (probabilities[cells, best] > sure[best]))
        return probabilities, np.where(assigned, best, -1)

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
    gaps = (means - means.mean(axis=0)).T
    directions = np.linalg.solve(covariance, gaps)
    spreads = np.sqrt((gaps * directions).sum(axis=0))
    return directions, (means.T * directions).sum(axis=0), spreads
