"""A softmax classifier on a few genes, and what it needs to cope with other data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from .._matrix import Matrix
from .._matrix.blocks import by_label, in_lanes
from .._matrix.lanes import LANES, fma, get, put
from .._matrix.memory import unsigned
from .._types import Array, Bools, Floats, Ints
from .groups import variance_floor
from .linear.softmax import softmax_weights, thinned_design
from .sample import Sample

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
    by_group, table = np.ascontiguousarray(directions.T), np.vstack([weights, bias])
    runs = np.ascontiguousarray(in_lanes(table).reshape(len(table), -1, LANES).swapaxes(0, 1))

    def of_block(rows: Any) -> tuple[Floats, Ints]:
        values = rows.data if transform is None else transform(rows.data)
        arrays = values, unsigned(rows.indices), unsigned(rows.indptr)
        margins, codes = _margins(*arrays, runs, len(bias))
        _assign(*arrays, np.exp(margins, out=margins), codes, by_group, limits, sure)
        return margins, codes

    probabilities, codes = zip(*matrix.map_csr(of_block), strict=True)
    return np.concatenate(probabilities), np.concatenate(codes)


@njit(nogil=True, cache=True)
def _margins(
    values: Floats, genes: Array, indptr: Array, runs: Floats, n_groups: int
) -> tuple[Floats, Ints]:
    """Cells × groups margins less each cell's highest, and the group that has it.

    `runs` has for each `LANES` groups their weights by gene, and then their biases.
    """
    margins, codes = np.empty((len(indptr) - 1, n_groups)), np.zeros(len(indptr) - 1, np.int64)
    table, lanes = runs.reshape(-1, LANES), np.empty((len(runs), LANES))
    own, height = lanes.reshape(-1), runs.shape[1]
    for i in range(len(codes)):
        for run in range(len(runs)):
            total = get(table, (run + 1) * height - 1)
            for place in range(indptr[i], indptr[i + 1]):
                total = fma(values[place], get(table, run * height + genes[place]), total)
            put(lanes, run, total)
        best, top = 0, -np.inf
        for k in range(n_groups):
            best, top = (k if own[k] > top else best), max(top, own[k])
        codes[i] = best
        for k in range(n_groups):
            margins[i, k] = own[k] - top
    return margins, codes


@njit(nogil=True, cache=True, error_model="numpy")
def _assign(
    values: Floats, genes: Array, indptr: Array, odds: Floats, codes: Ints, directions: Floats,
    limits: Floats, sure: Floats,
) -> None:  # fmt: skip
    """`odds` become probabilities, and a code -1 without evidence. A blank cell needs `sure`."""
    for i, best in enumerate(codes):
        total = 0.0
        for k in range(len(limits)):
            total += odds[i, k]
        for k in range(len(limits)):
            odds[i, k] *= 1 / total
        evidence, seen = 0.0, odds[i, best] > sure[best]
        for place in range(indptr[i], indptr[i + 1]):
            evidence += values[place] * directions[best, genes[place]]
            seen |= values[place] != 0
        codes[i] = best if seen and evidence >= limits[best] else -1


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
