"""How well a fit's model labels cells that played no part in choosing its genes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._matrix.parts import copied
from .._matrix.threads import map_threads, progress
from .._solvers.block_sums import BlockSums, batches
from .._solvers.dataset import Contrast, Dataset
from .._solvers.filters import Filters
from .._solvers.groups import renumbered
from .._solvers.solver import Solver
from .._types import Array, Bools, Floats, Ints
from .annotation.classifier import Classifier, fit_classifier
from .annotation.genes import add_tiebreakers
from .annotation.labelling import predict
from .annotation.reference import training_cells
from .refits import Refits
from .splits import Split
from .tuning import tune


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


class _FoldModel(NamedTuple):
    groups: Ints  # those with training cells
    genes: Ints
    classifier: Classifier | None  # if there are genes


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


def held_out_scores(dataset: Dataset, folds: Ints, genes: Bools, tiebreakers: bool) -> Scores:
    """`genes` is folds × genes: the signatures that were chosen without the cells of each fold."""
    n_folds = len(genes)
    labels = np.where(folds >= 0, dataset.labels, -1)
    pool = training_cells(dataset.matrix, labels, n_folds / (n_folds - 1))
    # The values before the logarithm play no part here, and "linear" spares their sums.
    training = replace(dataset.take_rows(pool), scale="linear")
    training = replace(training, matrix=copied(training.matrix))
    everyone = [Contrast.of_all(dataset.n_labels)]
    sums = BlockSums(training, everyone, folds[pool]) if tiebreakers else None

    def fit(fold: int) -> _FoldModel:
        cells = np.flatnonzero(folds[pool] != fold)
        groups, codes = renumbered(training.labels[cells])
        used = np.flatnonzero(genes[fold])
        if not len(used):
            return _FoldModel(groups, used, None)
        if sums is not None:
            [design] = sums.designs(np.arange(n_folds) != fold, n_jobs=1).values()
            used, n_core = add_tiebreakers(design, used)
            used = used[:n_core]
        matrix = replace(training.matrix, n_jobs=1).take_rows(cells).take_genes(used)
        return _FoldModel(groups, used, fit_classifier(matrix.to_dense(np.float32), codes))

    n_jobs = dataset.matrix.n_jobs
    fits = list(progress(map_threads(fit, range(n_folds), n_jobs), n_folds, "Training"))
    union = np.unique(np.concatenate([fit.genes for fit in fits]))
    matrix = replace(copied(dataset.matrix.take_genes(union)), n_jobs=1)

    def test(fold: int) -> Tally:
        groups, used, classifier = fits[fold]
        cells = np.flatnonzero(folds == fold)
        probabilities = np.zeros((len(cells), dataset.n_labels))
        if classifier is None:
            probabilities[:, groups] = 1 / len(groups)
        else:
            held_out = matrix.take_rows(cells).take_genes(union.searchsorted(used))
            probabilities[:, groups] = predict(classifier, held_out)
        return tally(labels[cells], probabilities)

    return score(progress(map_threads(test, range(n_folds), n_jobs), n_folds, "Scoring"))


def tally(labels: Ints, probabilities: Floats) -> Tally:
    """From cells × groups held-out probabilities."""
    n_groups = probabilities.shape[1]
    confusion = confusion_of(labels, probabilities.argmax(axis=1), n_groups)
    sizes, ranks = np.bincount(labels, minlength=n_groups), np.zeros(n_groups)
    for k, values in enumerate(probabilities.T):
        inside, ordered = values[labels == k], np.sort(values)
        ranks[k] = (ordered.searchsorted(inside) + ordered.searchsorted(inside, "right")).sum() / 2
    return Tally(confusion, ranks - sizes**2 / 2, sizes * (len(labels) - sizes))


def confusion_of(labels: Ints, predicted: Ints, n_groups: int) -> Ints:
    return np.bincount(labels * n_groups + predicted, minlength=n_groups**2).reshape(n_groups, -1)


def score(tallies: Iterable[Tally], weights: Array | int = 1) -> Scores:
    """Over all folds. `weights` has a row per group: the cells that each of its own stands for."""
    confusion, wins, pairs = reduce(lambda a, b: Tally(*map(np.add, a, b, strict=True)), tallies)
    confusion = confusion * weights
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
    """Groups × groups: the mean of the two shares of cells that go to the other group.

    Such cells are weighed against those that go to the commonest other place, as a rule their own
    group. A group that is lost among its neighbours is then not linked to a stranger by a stray.
    """
    second, first = np.sort(confusion, axis=1)[:, -2:].T[..., None]
    elsewhere = np.where(confusion == first, second, first)
    swapped = confusion / np.maximum(confusion + elsewhere, 1)
    rates = np.where(confusion + confusion.T > 1, (swapped + swapped.T) / 2, 0.0)
    np.fill_diagonal(rates, 0.0)
    return rates
