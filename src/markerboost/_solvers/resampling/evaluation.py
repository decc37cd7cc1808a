"""How well signatures tell the groups apart in cells that played no part in choosing them."""

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from ..._matrix import Matrix
from ..._matrix.parts import at_hand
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


class Tally(NamedTuple):
    """What adds up over folds. AUROC thus compares cells within a fold alone."""

    confusion: Ints
    wins: Floats  # per group: pairs of a cell inside and one outside in which the first is likelier
    pairs: Ints


def held_out_scores(
    matrix: Matrix, labels: Ints, n_groups: int, folds: Ints, genes: Bools
) -> Scores:
    """`genes` is folds × genes: those chosen without the cells of each fold."""

    def of_fold(fold: int) -> Tally:
        own = replace(matrix.take_genes(np.flatnonzero(genes[fold])), n_jobs=1)
        train, test = np.flatnonzero((folds >= 0) & (folds != fold)), np.flatnonzero(folds == fold)
        weights, bias = fit_softmax(own.take_rows(train), labels[train], n_groups, _TRAINING_CELLS)
        return tally(labels[test], log_softmax(own.take_rows(test).dot(weights) + bias, axis=1))

    used = np.flatnonzero(genes.any(axis=0))
    matrix, genes = at_hand(matrix.take_genes(used)), genes[:, used]
    tallies = progress(
        map_threads(of_fold, range(len(genes)), matrix.n_jobs), len(genes), "Scoring"
    )
    return score(reduce(lambda a, b: Tally(*map(np.add, a, b)), tallies))


def tally(labels: Ints, log_probabilities: Floats) -> Tally:
    """From cells × groups held-out log probabilities."""
    n_groups = log_probabilities.shape[1]
    predicted = log_probabilities.argmax(axis=1)
    confusion = np.bincount(labels * n_groups + predicted, minlength=n_groups**2)
    sizes, ranks = np.bincount(labels, minlength=n_groups), np.zeros(n_groups)
    for k, values in enumerate(log_probabilities.T):
        inside, ordered = values[labels == k], np.sort(values)
        ranks[k] = (ordered.searchsorted(inside) + ordered.searchsorted(inside, "right")).sum() / 2
    return Tally(
        confusion.reshape(n_groups, -1), ranks - sizes**2 / 2, sizes * (len(labels) - sizes)
    )


def score(total: Tally) -> Scores:
    confusion, wins, pairs = total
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
