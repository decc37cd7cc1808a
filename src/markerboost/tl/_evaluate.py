"""Held-out scores of a stored fit."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.cells import take_unit_column
from .._inputs.scale import training_scale
from .._matrix.threads import serial_blas
from .._methods.evaluation import genes_by_fold, held_out_scores
from .._methods.splits import folds
from ._fit import copied


@serial_blas()
def evaluate(
    adata: AnnData,
    *,
    key: str = "markerboost",
    sample_key: str | None = None,
    n_folds: int = 5,
    tiebreakers: bool = True,
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Score a stored fit on held-out cells, with the genes chosen anew inside each fold.

    The model that `get.model` would make of a fold's training cells labels the cells that the fold
    left out, as `tl.annotate` would. Each cell counts under its best guess.
    `get.summary_df` then has each group's precision, recall, F1 and AUROC, and names the groups
    that it cannot be told from. `get.confusion_df` has the confusion matrix. After a fit with
    `"cv"`, each fold also cross-validates where to stop, within its training cells.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    sample_key
        A column of `obs` with each cell's donor or sample. Whole donors are then held out, in at
        most as many folds as there are donors. By default that of the fit.
    n_folds
        The number of folds.
    tiebreakers
        As in `get.model`. False scores the signatures' genes alone.
    rng
        A seed or a generator.
    copy, n_jobs
        As in `tl.allboost`.
    """
    n_folds = _checks.whole_number("n_folds", n_folds, least=2, most=1000)
    tiebreakers = _checks.flag("tiebreakers", tiebreakers)
    copy = _checks.flag("copy", copy)
    result = _results.read(adata, key)
    result.require_groups("tl.evaluate")
    result.refuse_tree("tl.evaluate")
    inputs, filters, solver = _results.stored_fit(adata, result, n_jobs, fit_all=True)
    dataset, strata = inputs.dataset, inputs.strata()
    sample_key = inputs.params["sample_key"] if sample_key is None else sample_key
    units = take_unit_column(adata, sample_key, strata >= 0)
    random = np.random.default_rng(rng)
    split = folds(dataset.matrix.draw_order(), strata, units, n_folds, random)
    genes = genes_by_fold(
        dataset, inputs.fitted, filters, solver, split=split, strata=strata, random=random
    )
    _, matrix = training_scale(inputs.expression)
    scores = held_out_scores(replace(dataset, matrix=matrix), split.blocks, genes, tiebreakers)

    params = {
        "sample_key": column_name(sample_key, "obs"),
        "n_folds": len(genes),
        "tiebreakers": tiebreakers,
    }
    tables = _results.tabulate_scores(inputs, scores)
    adata = copied(adata) if copy else adata
    _results.extend(adata, result, "evaluation", params, tables)
    return adata if copy else None
