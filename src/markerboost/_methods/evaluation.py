"""How well signatures tell the groups apart in cells that played no part in choosing them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from .._matrix import Matrix
from .._matrix.parts import at_hand
from .._matrix.threads import map_threads, progress
from .._solvers.block_sums import batches
from .._solvers.dataset import Contrast, Dataset
from .._solvers.linear.softmax import fit_softmax
from .._solvers.screening import Filters
from .._solvers.solver import Solver
from .._types import Bools, Floats, Ints
from .refits import Refits
from .splits import Split
from .tuning import tune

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


def genes_by_fold(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    filters: Filters,
    solver: Solver,
    *,
    split: Split,
    strata: Ints,
    random: np.random.Generator,
) -> Bools:
    """Folds × genes: the signatures from the training cells of each fold."""
    n_folds = len(split.subsets)
    # The stored stopping points have seen the held-out cells, so each fold finds its own.
    stops = [
        tune(dataset, contrasts, filters, solver, np.where(split.blocks == k, -1, strata), random)
        for k in progress(range(n_folds), n_folds, "Tuning")
    ]
    chosen = np.zeros((n_folds, dataset.matrix.shape[1]), bool)
    for batch in batches(dataset, contrasts, whole=solver.carries_state):
        fits = Refits(dataset, batch, filters, split).fits(solver, stops)
        for genes, fit in zip(chosen, progress(fits, n_folds, "Folds"), strict=True):
            for found in fit:
                genes[found.genes] = True
    return chosen


def held_out_scores(
    matrix: Matrix, labels: Ints, n_groups: int, folds: Ints, genes: Bools
) -> Scores:
    """`genes` is folds × genes: those chosen without the cells of each fold."""

    def of_fold(fold: int) -> Tally:
        x = replace(matrix.take_genes(np.flatnonzero(genes[fold])), n_jobs=1)
        train = np.flatnonzero((folds >= 0) & (folds != fold))
        test = np.flatnonzero(folds == fold)
        weights, bias = fit_softmax(x.take_rows(train), labels[train], n_groups, _TRAINING_CELLS)
        return tally(labels[test], log_softmax(x.take_rows(test).dot(weights) + bias, axis=1))

    used = np.flatnonzero(genes.any(axis=0))
    matrix, genes = at_hand(matrix.take_genes(used)), genes[:, used]
    tallies = progress(
        map_threads(of_fold, range(len(genes)), matrix.n_jobs), len(genes), "Scoring"
    )
    return score(reduce(lambda a, b: Tally(*map(np.add, a, b, strict=True)), tallies))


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
    true_positives = confusion.diagonal()
    n_predicted = confusion.sum(axis=0)
    has_cells = confusion.any(axis=1)
    sizes = np.where(has_cells, confusion.sum(axis=1), np.nan)
    return Scores(
        precision=np.where(has_cells, true_positives / np.maximum(n_predicted, 1), np.nan),
        recall=true_positives / sizes,
        f1=2 * true_positives / (sizes + n_predicted),
        auroc=wins / np.where(pairs > 0, pairs, np.nan),
        confusion=confusion,
    )


def swap_rates(confusion: Ints) -> Floats:
    """Groups × groups: of the cells of two groups that went to either, the mean share swapped."""
    own = confusion.diagonal()[:, None]
    swapped = confusion / np.maximum(own + confusion, 1)
    rates = (swapped + swapped.T) / 2
    np.fill_diagonal(rates, 0.0)
    return rates
