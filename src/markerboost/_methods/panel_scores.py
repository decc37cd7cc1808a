"""A panel, and how well its first genes label cells that played no part in choosing them."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from .._matrix import Matrix, Moments
from .._matrix.threads import map_threads, progress
from .._solvers.block_sums import BlockSums
from .._solvers.covariates import Covariates
from .._solvers.dataset import Contrast, Dataset
from .._solvers.groups import variance_floor
from .._solvers.panel import choose, sampled
from .._solvers.panel.draft import Brief, Draft, draft_panel
from .._solvers.panel.search import describe
from .._solvers.sample import Sample
from .._types import Array, Bools, Floats, Ints

_TEST_CELLS = 10_000  # per fold
_CELLS_AT_ONCE = 256
# Smaller steps are mostly Python, and threads would only queue: drafts of so many groups × genes,
# and searches of so many sampled values × genes wanted.
_SMALL_DRAFT, _SMALL_SEARCH = 2**15, 2**24


class Panel(NamedTuple):
    genes: Ints
    gains: Floats  # genes × groups: by how much each gene lowered each group's error
    weights: Floats  # genes × groups, of the linear discriminant
    confounded: Bools  # per group: whether it was left with no other to be told from
    stats: Moments  # of all genes
    accuracy: Floats  # held out, at each size
    f1: Floats  # sizes × groups


class _Run(NamedTuple):
    draft: Draft
    train: Ints
    test: Ints


def panel_with_scores(
    matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief, folds: Ints
) -> Panel:
    """For labels that each occur in two folds or more."""
    dataset = Dataset.of(matrix, labels, covariates=covariates)
    everything = np.ones(dataset.n_labels, bool)
    sums = BlockSums(dataset, [Contrast("", everything, ~everything)], folds)
    [whole] = sums.designs().values()
    order, n_groups = matrix.draw_order(), len(brief.served)
    train = sampled(order, labels, brief.n_genes)

    def prepare(fold: int) -> _Run:
        """Fold -1 trains on all cells."""
        if fold < 0:
            return _Run(draft_panel(whole, brief), train, train[:0])
        [training] = sums.designs(np.arange(folds.max() + 1) != fold, 1).values()
        draft = draft_panel(training, brief)
        test = order.compress(folds[order] == fold)[:_TEST_CELLS]
        return _Run(draft, train.compress(folds[train] != fold), test)

    n_jobs = matrix.n_jobs if whole.stats.sums.size > _SMALL_DRAFT else 1
    runs = list(map_threads(prepare, range(-1, int(folds.max()) + 1), n_jobs))
    sample = Sample.read(
        whole,
        np.concatenate([train, *(run.test for run in runs)]),
        np.concatenate([run.draft.pool for run in runs]),
    )

    def finish(run: _Run) -> Any:
        """The panel on all cells, or the tallies of a fold."""
        draft, cells, test = run
        genes, places, groups, covariance = choose(draft, sample, cells, brief)
        if run is runs[0]:
            return genes, *describe(groups, places)
        means = draft.means[:, places]
        if draft.slopes is not None:
            # New cells are labelled without their covariates.
            covariance, _ = sample.scatter(cells, genes, means)
        calls = discriminant_calls(sample, test, genes, means, covariance, draft.sizes)
        # Where a fold has too few usable genes, its last calls hold for the larger sizes.
        return _tally(calls, labels[test], n_groups).take(np.arange(brief.n_genes), 1, mode="clip")

    n_jobs = matrix.n_jobs if sample.values.size * brief.n_genes > _SMALL_SEARCH else 1
    found, *tallies = progress(map_threads(finish, runs, n_jobs), len(runs), "Panel")
    wrong, right = np.sum(tallies, axis=0)
    true = np.bincount(labels[np.concatenate([run.test for run in runs])], minlength=n_groups)
    genes, gains, weights = found
    return Panel(
        genes, gains, weights, runs[0].draft.neighbours.max(axis=1) < 0, whole.stats,
        right.sum(axis=1) / true.sum(), 2 * right / (wrong + right + true).clip(1),
    )  # fmt: skip


def discriminant_calls(
    sample: Sample, cells: Ints, genes: Ints, means: Floats, covariance: Floats, sizes: Ints
) -> Ints:
    """Sizes × cells: the calls of a linear discriminant on the first 1, 2, ... genes."""
    ridge = 0.1 * covariance.diagonal() + variance_floor(covariance, means)
    # Whitening by a triangular factor treats every prefix of the genes as it would alone.
    whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(ridge)))
    centre = means.mean(axis=0)
    values = sample.projected(cells, genes, centre, whitening)
    means = (whitening @ (means - centre).T).astype(np.float32)
    return _nearest(values, means, 0.5 * np.log(sizes))


@njit(nogil=True, cache=True)
def _tally(calls: Array, labels: Ints, n_groups: int) -> Ints:
    """Sizes × groups counts of wrong calls, and of right ones."""
    counts = np.zeros((2, max(len(calls), 1), n_groups), np.int64)
    for i in range(len(labels)):
        for size in range(len(calls)):
            call = calls[size, i]
            counts[np.uint64(call == labels[i]), size, np.uint64(call)] += 1
    return counts


@njit(nogil=True, cache=True)
def _nearest(values: Array, means: Array, priors: Floats) -> Array:
    """For genes × cells `values` and genes × groups `means`, the best group after each gene."""
    calls = np.zeros(values.shape, np.int32)
    scores = np.empty(_CELLS_AT_ONCE, np.float32)
    tops = np.empty((len(values), _CELLS_AT_ONCE), np.float32)
    for first in range(0, values.shape[1], _CELLS_AT_ONCE):
        cells = slice(first, first + _CELLS_AT_ONCE)
        tops[:] = -np.inf
        for k in range(len(priors)):
            scores[:] = priors[k]
            for gene in range(len(values)):
                mean, own = means[gene, k], values[gene, cells]
                top, call = tops[gene], calls[gene, cells]
                for i in range(len(own)):
                    scores[i] += mean * (own[i] - mean / np.float32(2))
                    # A store on a condition is many times slower on some processors.
                    call[i] = max(call[i], np.int32(k * (scores[i] > top[i])))
                    top[i] = max(top[i], scores[i])
    return calls
