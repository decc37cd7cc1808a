"""Held-out scores of a stored fit."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.cells import take_samples
from .._matrix.threads import progress, serial_blas
from .._solvers.resampling.evaluation import held_out_scores
from .._solvers.resampling.refit import refit
from .._solvers.resampling.splits import Split, folds
from .._solvers.resampling.subsets import Blocks
from .._solvers.signatures import Solver
from .._types import Bools
from ._fit import Plan, copied, stored_plan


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
    that it cannot be told from. `get.confusion_df` has the confusion matrix. After a fit with
    `"cv"`, each fold also cross-validates where to stop, within its training cells.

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
    units, random = take_samples(adata, sample_key, strata >= 0), np.random.default_rng(rng)
    split = folds(matrix.draw_order(), strata, units, n_folds, random)
    chosen = _chosen_genes(plan, split, random)

    assert targets.labels is not None
    scores = held_out_scores(matrix, targets.labels.codes, len(targets.names), split.blocks, chosen)
    tables = _results.tabulate_scores(targets, scores)
    adata = copied(adata) if copy else adata
    _results.extend(
        adata, result, "evaluation", {"sample_key": sample_key, "n_folds": len(chosen)}, tables
    )
    return adata if copy else None


def _chosen_genes(plan: Plan, split: Split, random: np.random.Generator) -> Bools:
    """Folds × genes: the signatures from the training cells of each fold."""
    strata, n_folds = plan.request.targets.strata(), len(split.subsets)
    # The stored stopping points have seen the held-out cells, so each fold finds its own.
    stops = [
        plan.tuned(np.where(split.blocks == fold, -1, strata), random)
        for fold in progress(range(n_folds), n_folds, "Tuning")
    ]
    solvers = [plan.method.new_solver() for _ in range(n_folds)]
    chosen = np.zeros((n_folds, len(plan.request.allowed)), bool)
    for targets, problem in plan.request.problems(plan.filters):
        stopped = [
            _stopping_at([own[t].value for t in targets], solver) if own else solver
            for own, solver in zip(stops, solvers, strict=True)
        ]
        fits = refit(Blocks(problem, split.within(problem).blocks), split.subsets, stopped)
        for genes, fit in zip(chosen, progress(fits, n_folds, "Folds"), strict=True):
            for found in fit:
                genes[found.genes] = True
    return chosen


def _stopping_at(stops: list[float], solver: Solver) -> Solver:
    return lambda problem, design, targets: solver(replace(problem, stops=stops), design, targets)
