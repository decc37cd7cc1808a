"""The linear booster on an AnnData."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .._inputs.contrasts import Groups
from .._inputs.dataset import DataOptions
from .._solvers.filters import Filters
from .._solvers.linear.solver import Linear
from ._docs import shared_docs
from ._fit import fit_and_store


@shared_docs
def gblinear(
    adata: AnnData,
    groupby: str,
    *,
    objective: Literal["multi:softprob", "binary:logistic"] = "multi:softprob",
    alpha: float | Literal["cv"] | None = None,
    n_genes: int | None = None,
    reg_lambda: float = 0.001,
    mandatory_genes: Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    direction: Literal["up", "down", "both"] = "up",
    min_fraction: float = 0.1,
    noise_level: float | None = 0.05,
    min_fold_change: float | Literal["auto"] | None = "auto",
    groups: Any = None,
    reference: Any = "rest",
    sample_key: str | None = None,
    conserved_across: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost",
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData | None:
    """Find a short marker signature for each group of cells, with a sparse classifier.

    The classifier is an elastic-net logistic regression in which all groups weigh the same, so
    that rare types get markers too. Its L1 penalty falls step by step, and genes enter as it does.
    A coefficient is the change in the group's log odds per unit of the fitted values.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    groupby
        The column of `obs` with the labels. Cells without one are left out.
    objective
        Softmax over all groups, or each group against the rest. With a `reference`, each group is
        fitted against it alone, and the two are the same.
    alpha, n_genes
        Where a group's path ends: at this L1 penalty, or once the group has this many genes,
        mandatory ones included. With both, at the first of them; with neither, at 10 genes.
        `alpha="cv"` takes the largest penalty whose loss in 5-fold cross-validation is within one
        standard error of the best.
    reg_lambda
        The L2 penalty.
    {filters}
    {min_fold_change}
    {groups}
    {donors}
    {data}
    rng
        A seed or a generator, for the folds of cross-validation.
    """
    return fit_and_store(
        adata,
        Groups(groupby=groupby, groups=groups, reference=reference),
        DataOptions(
            layer=layer,
            use_raw=use_raw,
            normalize=normalize,
            mask_var=mask_var,
            covariates=covariates,
            mandatory_genes=mandatory_genes,
            sample_key=sample_key,
            conserved_across=conserved_across,
            n_jobs=n_jobs,
        ),
        Filters(
            direction=direction,
            min_fraction=min_fraction,
            noise_level=noise_level,
            min_fold_change=min_fold_change,
        ),
        Linear(objective=objective, alpha=alpha, n_genes=n_genes, reg_lambda=reg_lambda),
        key=key_added,
        copy=copy,
        rng=rng,
    )
