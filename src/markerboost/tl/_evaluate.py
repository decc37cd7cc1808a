"""Held-out scores of a stored fit."""

import numpy as np
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.cells import take_samples
from .._matrix.threads import progress, serial_blas
from .._solvers.resampling.evaluation import held_out_scores
from .._solvers.resampling.refit import refit
from .._solvers.resampling.splits import folds
from ._fit import copied, stored_plan


@serial_blas()
def evaluate(
    adata: AnnData,
    *,
    key: str = "markerboost",
    sample_key: str | None = None,
    n_folds: int = 5,
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Score a stored fit on held-out cells, with the genes chosen anew inside each fold.

    A softmax classifier on all of a fold's signature genes labels the cells that the fold left out.
    `get.summary_df` then has each group's precision, recall, F1 and AUROC, and names the groups
    that it cannot be told from. `get.confusion_df` has the confusion matrix.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    sample_key
        A column of `obs` with each cell's donor or sample. Whole donors are then held out, in at
        most as many folds as there are donors.
    n_folds
        The number of folds.
    rng
        A seed or a generator.
    copy, n_jobs
        As in `tl.allboost`.
    """
    n_folds = options.whole_number("n_folds", n_folds, least=2, most=1000)
    copy, result = options.flag("copy", copy), _results.read(adata, key)
    result.require_groups("tl.evaluate")
    plan = stored_plan(adata, result, n_jobs, fit_all=True)
    targets, matrix = plan.request.targets, plan.request.expression.matrix
    strata = targets.strata()
    split = folds(
        strata, take_samples(adata, sample_key, strata >= 0), n_folds, np.random.default_rng(rng)
    )

    solvers = [plan.method.new_solver() for _ in split.subsets]
    chosen = np.zeros((len(solvers), matrix.shape[1]), bool)
    for _, problem in plan.problems():
        _, fits = refit(problem, plan.method, split.within(problem), solvers, prepare=False)
        for genes, fit in zip(chosen, progress(fits, len(solvers), "Folds"), strict=True):
            for found in fit:
                genes[found.genes] = True

    assert targets.labels is not None
    scores = held_out_scores(matrix, targets.labels.codes, len(targets.names), split.blocks, chosen)
    tables = _results.tabulate_scores(targets, scores)
    adata = copied(adata) if copy else adata
    _results.extend(
        adata, result, "evaluation", {"sample_key": sample_key, "n_folds": len(solvers)}, tables
    )
    return adata if copy else None
