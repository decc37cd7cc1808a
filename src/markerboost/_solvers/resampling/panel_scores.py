"""A panel, and how well its first genes label cells that played no part in choosing them."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..._matrix import Matrix, Moments
from ..._matrix.threads import map_threads, progress
from ..._types import Array, Bools, Floats, Ints
from ..covariates import Covariates
from ..groups import variance_floor
from ..panel import choose, sampled
from ..panel.draft import Brief, Draft, draft_panel
from ..panel.sample import Sample
from ..panel.search import describe
from .block_sums import part_design, sums_per_block

_TEST_CELLS = 10_000  # per fold
_CELLS_AT_ONCE = 256
_SERIAL = 2**15  # groups × genes below which drafts are mostly Python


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
    whole, parts = sums_per_block(matrix, folds, labels, covariates)
    order, n_groups = matrix.draw_order(), len(brief.served)

    def prepare(fold: int) -> _Run:
        """Fold -1 trains on all cells."""
        design, held = whole, folds[order] == fold
        if fold >= 0:
            cells = np.flatnonzero(folds != fold)
            design = part_design(whole, [parts[k] for k in parts if k != fold], cells)
        train, test = sampled(order[~held], labels), order[held][:_TEST_CELLS]
        return _Run(draft_panel(design, brief), train, test)

    n_jobs = matrix.n_jobs if whole.stats.sums.size > _SERIAL else 1
    runs = list(map_threads(prepare, [-1, *parts], n_jobs))
    sample = Sample.read(
        whole,
        np.concatenate([cells for run in runs for cells in run[1:]]),
        np.concatenate([run.draft.pool for run in runs]),
    )

    def finish(run: _Run) -> Any:
        """The panel on all cells, or the tallies of a fold."""
        draft, train, test = run
        genes, places, groups, covariance = choose(draft, sample, train, brief)
        if run is runs[0]:
            return genes, *describe(groups, places)
        means, sizes = draft.means[:, places], np.bincount(labels[train])
        if draft.slopes is not None:
            # New cells are labelled without their covariates.
            covariance, _ = sample.scatter(train, genes, means)
        calls = discriminant_calls(sample, test, genes, means, covariance, sizes)
        return _tallies(calls, labels[test], brief.n_genes, n_groups)

    found, *tallies = progress(map_threads(finish, runs, matrix.n_jobs), len(runs), "Panel")
    right, claimed, true = np.sum(tallies, axis=0)
    genes, gains, weights = found
    return Panel(
        genes, gains, weights, runs[0].draft.neighbours.max(axis=1) < 0, whole.stats,
        right.sum(axis=1) / true.sum(axis=1).clip(1), 2 * right / (claimed + true).clip(1),
    )  # fmt: skip


def discriminant_calls(
    sample: Sample, cells: Ints, genes: Ints, means: Floats, covariance: Floats, sizes: Ints
) -> Ints:
    """Sizes × cells: the calls of a linear discriminant on the first 1, 2, ... genes."""
    covariance = covariance + np.diag(
        0.1 * covariance.diagonal() + variance_floor(covariance, means)
    )
    # Whitening by a triangular factor treats every prefix of the genes as it would alone.
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    means = whitening @ (means - sample.design.centres[genes]).T
    values = sample.projected(cells, genes, whitening)
    return _nearest(values, means.astype(np.float32), 0.5 * np.log(sizes))


@njit(nogil=True, cache=True)
def _tallies(calls: Array, labels: Ints, n_sizes: int, n_groups: int) -> Ints:
    """Sizes × groups counts of right, claimed and true cells. The last calls hold for the rest."""
    tallies = np.zeros((3, n_sizes, n_groups), np.int64)
    for size in range(n_sizes if len(calls) else 0):
        own = calls[min(size, len(calls) - 1)]
        for i in range(len(labels)):
            tallies[0, size, labels[i]] += own[i] == labels[i]
            tallies[1, size, own[i]] += 1
            tallies[2, size, labels[i]] += 1
    return tallies


@njit(nogil=True, cache=True)
def _nearest(values: Array, means: Array, priors: Floats) -> Array:
    """For genes × cells `values` and genes × groups `means`, the best group after each gene."""
    calls, tops = np.zeros(values.shape, np.int32), np.full(values.shape, -np.inf, np.float32)
    scores = np.empty(_CELLS_AT_ONCE, np.float32)
    for first in range(0, values.shape[1], _CELLS_AT_ONCE):
        cells = slice(first, first + _CELLS_AT_ONCE)
        for k in range(len(priors)):
            scores[:] = priors[k]
            for gene in range(len(values)):
                mean, own = means[gene, k], values[gene, cells]
                top, call = tops[gene, cells], calls[gene, cells]
                for i in range(len(own)):
                    scores[i] += mean * (own[i] - mean / np.float32(2))
                    call[i] = k if scores[i] > top[i] else call[i]
                    top[i] = max(top[i], scores[i])
    return calls
