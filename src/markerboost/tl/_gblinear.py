"""The linear booster on an AnnData."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from anndata import AnnData

from .. import _results
from .._inputs.boosting import take_filters
from .._inputs.linear import take_path_settings
from .._inputs.request import group_targets, take_request
from .._solvers.linear.path import linear_solver
from ._shared import fit_and_store, shared_docs


@shared_docs
def gblinear(
    adata: AnnData,
    groupby: str,
    *,
    objective: Literal["multi:softprob", "binary:logistic"] = "multi:softprob",
    alpha: float | None = None,
    n_genes: int | None = None,
    reg_lambda: float = 0.001,
    mandatory_genes: Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    direction: Literal["up", "down", "both"] = "up",
    min_fraction: float = 0.1,
    noise_level: float | None = 0.05,
    groups: Any = None,
    reference: Any = "rest",
    layer: str | None = None,
    use_raw: bool = False,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost",
    copy: bool = False,
    n_jobs: int | None = None,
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
    reg_lambda
        The L2 penalty.
    {filters}
    {groups}
    {data}
    """
    _results.check_key(adata, key_added)
    filters = take_filters(direction, min_fraction, noise_level)
    settings = take_path_settings(objective, alpha, n_genes, reg_lambda)
    targets = group_targets(adata, groupby, groups, reference, fit_all=True)
    request = take_request(
        adata, targets, layer=layer, use_raw=use_raw, normalize=normalize, mask_var=mask_var,
        covariates=covariates, mandatory_genes=mandatory_genes, n_genes=n_genes, n_jobs=n_jobs,
    )  # fmt: skip
    params = {"method": "gblinear", "direction": direction, **settings._asdict()}
    return fit_and_store(adata, request, filters, linear_solver(settings), params, key_added, copy)
