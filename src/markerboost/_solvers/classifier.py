"""A softmax classifier on a few genes, and what it needs to cope with other data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from .._matrix import Matrix
from .._matrix.blocks import by_label, in_lanes, transformed
from .._matrix.kernels import Block, read_row, row_buffers
from .._matrix.lanes import LANES, fma, get, put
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

    def of_block(block: Block) -> tuple[Floats, Ints]:
        block = block if transform is None else transformed(transform, block)
        odds, codes = np.empty((len(block.starts), len(bias))), np.empty(len(block.starts), int)
        bars, lanes = np.empty(len(codes)), np.empty((len(runs), LANES))
        _judge(block, *row_buffers(block), lanes, runs, by_group, limits, sure, odds, codes, bars)
        np.exp(odds, out=odds)
        _normalise(odds, codes, bars)
        return odds, codes

    probabilities, codes = zip(*matrix.map(of_block), strict=True)
    if len(codes) == 1:  # which spares the copy
        return probabilities[0], codes[0]
    return np.concatenate(probabilities), np.concatenate(codes)


@njit(nogil=True, cache=True, _nrt=False)
def _judge(
    block: Block, genes: Array, values: Floats, lanes: Floats, runs: Floats, directions: Floats,
    limits: Floats, sure: Floats, margins: Floats, codes: Ints, bars: Floats,
) -> None:  # fmt: skip
    """Fill in each cell's margins less their highest, its group, and the probability to exceed.

    `runs` has for each `LANES` groups their weights by gene, and then their biases.
    """
    for i in range(len(codes)):
        n = read_row(block, i, genes, values)
        for run, table in enumerate(runs):
            total = get(table, len(table) - 1)
            for place in range(n):
                total = fma(values[place], get(table, genes[place]), total)
            put(lanes, run, total)
        best, top = 0, -np.inf
        for k in range(len(limits)):
            margin = margins[i, k] = lanes.flat[k]
            best, top = (k if margin > top else best), max(top, margin)
        for k in range(len(limits)):
            margins[i, k] -= top
        evidence, blank = 0.0, True
        for place in range(n):
            evidence += values[place] * directions[best, genes[place]]
            blank &= values[place] == 0
        bar = sure[best] if blank else 0.0
        codes[i], bars[i] = best, bar if evidence >= limits[best] else np.inf


@njit(nogil=True, cache=True, error_model="numpy")
def _normalise(odds: Floats, codes: Ints, bars: Floats) -> None:
    """`odds` become probabilities, and a code -1 unless its probability is above the bar."""
    for i, best in enumerate(codes):
        total = 0.0
        for k in range(odds.shape[1]):
            total += odds[i, k]
        for k in range(odds.shape[1]):
            odds[i, k] *= 1 / total
        codes[i] = best if odds[i, best] > bars[i] else -1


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
