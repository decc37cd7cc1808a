"""A panel, and how well its first genes label cells that played no part in choosing them."""

from dataclasses import replace

import numpy as np
from numba import njit
from scipy.linalg import solve_triangular

from ..._matrix import Matrix
from ..._matrix.parts import at_hand
from ..._matrix.threads import map_threads, progress
from ..._types import Floats, Ints
from ..covariates import Covariates
from ..groups import renumbered, variance_floor, within_groups
from ..panel import Brief, Panel, choose_panel, panel_sample
from .splits import Split

_TEST_CELLS = 10_000  # per fold
_CELLS_AT_ONCE = 256


def panel_with_scores(
    matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief, split: Split
) -> tuple[Panel, Floats, Floats]:
    """The panel; the accuracy at each size; and sizes × groups F1."""
    serial, n_groups = replace(at_hand(matrix), n_jobs=1), len(brief.served)

    def run(fold: int) -> tuple[Panel, Floats]:
        """Fold -1 trains on all cells. The tallies are of right, claimed and true cells."""
        train, test = np.flatnonzero(split.blocks != fold), np.flatnonzero(split.blocks == fold)
        panel = choose_panel(
            serial.take_rows(train), labels[train], covariates.take_rows(train), brief
        )
        tallies = np.zeros((3, brief.n_genes, n_groups))
        if len(test) and len(panel.genes):
            test = np.sort(test[serial.take_rows(test).draw_order()[:_TEST_CELLS]])
            own = serial.take_genes(panel.genes)
            calls = held_out_predictions(own.take_rows(train), labels[train], own.take_rows(test))
            calls = calls[np.arange(brief.n_genes).clip(max=len(calls) - 1)]
            codes = calls + n_groups * np.arange(brief.n_genes)[:, None]
            for tally, counted in zip(tallies, (codes[calls == labels[test]], codes), strict=False):
                tally.ravel()[:] = np.bincount(counted.ravel(), minlength=tally.size)
            tallies[2] = np.bincount(labels[test], minlength=n_groups)
        return panel, tallies

    folds = range(-1, len(split.subsets))
    panels, tallies = zip(
        *progress(map_threads(run, folds, matrix.n_jobs), len(folds), "Panel"), strict=True
    )
    right, claimed, true = np.sum(tallies, axis=0)
    return (
        panels[0],
        right.sum(axis=1) / true.sum(axis=1).clip(1),
        2 * right / (claimed + true).clip(1),
    )


def held_out_predictions(train: Matrix, labels: Ints, test: Matrix) -> Ints:
    """Sizes × cells: the calls of a linear discriminant on the first 1, 2, ... genes."""
    cells = panel_sample(train, labels)
    present, labels = renumbered(labels[cells])
    means, covariance = within_groups(train.take_rows(cells).to_dense(), labels)
    covariance += np.diag(0.1 * covariance.diagonal() + variance_floor(covariance, means))
    # Whitening by a triangular factor treats every prefix of the genes as it would alone.
    factor, centre = np.linalg.cholesky(covariance), means.mean(axis=0)
    means, values = (
        np.ascontiguousarray(solve_triangular(factor, (own - centre).T, lower=True))
        for own in (means, test.to_dense())
    )
    return present[_nearest(values, means, 0.5 * np.log(np.bincount(labels)))]


@njit(nogil=True, cache=True)
def _nearest(values: Floats, means: Floats, priors: Floats) -> Ints:
    """For genes × cells `values` and genes × groups `means`, the best group after each gene."""
    calls, tops = np.zeros(values.shape, np.int64), np.full(values.shape, -np.inf)
    scores = np.empty(_CELLS_AT_ONCE)
    for first in range(0, values.shape[1], _CELLS_AT_ONCE):
        cells = slice(first, first + _CELLS_AT_ONCE)
        for k in range(len(priors)):
            scores[:] = priors[k]
            for gene in range(len(values)):
                mean, own = means[gene, k], values[gene, cells]
                top, call = tops[gene, cells], calls[gene, cells]
                for i in range(len(own)):
                    scores[i] += mean * (own[i] - mean / 2)
                    call[i] = k if scores[i] > top[i] else call[i]
                    top[i] = max(top[i], scores[i])
    return calls
