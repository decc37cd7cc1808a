"""A panel, and how well its first genes label cells that played no part in choosing them."""

from dataclasses import replace

import numpy as np

from ..._matrix import Matrix
from ..._matrix.threads import map_threads, progress
from ..._types import Floats, Ints
from ..covariates import Covariates
from ..panel import Brief, Panel, choose_panel, held_out_predictions
from .splits import Split

_TEST_CELLS = 10_000  # per fold


def panel_with_scores(
    matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief, split: Split
) -> tuple[Panel, Floats, Floats]:
    """The panel; the accuracy at each size; and sizes × groups F1."""
    serial, n_groups = replace(matrix, n_jobs=1), len(brief.served)

    def run(fold: int) -> tuple[Panel, Floats]:
        """Fold -1 trains on all cells. The tallies are of right, claimed and true cells."""
        train, test = np.flatnonzero(split.blocks != fold), np.flatnonzero(split.blocks == fold)
        panel = choose_panel(
            serial.take_rows(train), labels[train], covariates.take_rows(train), brief
        )
        tallies = np.zeros((3, brief.n_genes, n_groups))
        if len(test) and len(panel.genes):
            test, own = test[:: len(test) // _TEST_CELLS + 1], serial.take_genes(panel.genes)
            calls = held_out_predictions(own.take_rows(train), labels[train], own.take_rows(test))
            for size in range(brief.n_genes):
                called = calls[min(size, len(calls) - 1)]
                for tally, cells in zip(
                    tallies, (called[called == labels[test]], called, labels[test]), strict=True
                ):
                    tally[size] = np.bincount(cells, minlength=n_groups)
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
