"""How well signatures tell the groups apart in cells that played no part in choosing them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ..._matrix import Matrix
from ..._matrix.threads import map_threads, progress
from ..._types import Bools, Floats, Ints
from ..linear.softmax import fit_softmax

# The swap rate from which two groups cannot be told apart. At 0.5, they are the same.
CONFUSED = 0.2
_TRAINING_CELLS = 150  # per group and fold


class Scores(NamedTuple):
    """Per group; NaN for one without cells."""

    precision: Floats
    recall: Floats
    f1: Floats
    auroc: Floats
    confusion: Ints  # true × predicted


def held_out_scores(
    matrix: Matrix, labels: Ints, n_groups: int, folds: Ints, genes: Bools
) -> Scores:
    """`genes` is folds × genes: those chosen without the cells of each fold."""
    results = np.empty((len(labels), n_groups))

    def predict(fold: int) -> None:
        own = replace(matrix.take_genes(np.flatnonzero(genes[fold])), n_jobs=1)
        train, test = np.flatnonzero((folds >= 0) & (folds != fold)), np.flatnonzero(folds == fold)
        weights, bias = fit_softmax(own.take_rows(train), labels[train], n_groups, _TRAINING_CELLS)
        results[test] = log_softmax(own.take_rows(test).times(weights) + bias, axis=1)

    list(progress(map_threads(predict, range(len(genes)), matrix.n_jobs), len(genes), "Scoring"))
    return score(labels[folds >= 0], results[folds >= 0], folds[folds >= 0])


def score(labels: Ints, log_probabilities: Floats, folds: Ints) -> Scores:
    """From each cell's held-out log probabilities. AUROC compares cells within a fold alone."""
    n_groups = log_probabilities.shape[1]
    predicted = log_probabilities.argmax(axis=1)
    confusion = np.bincount(labels * n_groups + predicted, minlength=n_groups**2).reshape(
        n_groups, -1
    )
    wins, pairs = np.zeros((2, n_groups))
    for fold in np.unique(folds):
        own = labels[folds == fold]
        for k, values in enumerate(log_probabilities[folds == fold].T):
            inside, outside = values[own == k], np.sort(values[own != k])
            wins[k] += (
                outside.searchsorted(inside) + outside.searchsorted(inside, "right")
            ).sum() / 2
            pairs[k] += len(inside) * len(outside)
    right, claimed = confusion.diagonal(), confusion.sum(axis=0)
    sizes = np.where(confusion.any(axis=1), confusion.sum(axis=1), np.nan)
    precision = right / np.maximum(claimed, 1) + 0 * sizes
    auroc = wins / np.where(pairs > 0, pairs, np.nan)
    return Scores(precision, right / sizes, 2 * right / (sizes + claimed), auroc, confusion)


def swap_rates(confusion: Ints) -> Floats:
    """Groups × groups: of the cells of two groups that went to either, the mean share swapped."""
    own = confusion.diagonal()[:, None]
    swapped = confusion / np.maximum(own + confusion, 1)
    rates = (swapped + swapped.T) / 2
    np.fill_diagonal(rates, 0.0)
    return rates
