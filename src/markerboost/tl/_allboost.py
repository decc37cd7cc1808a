"""Componentwise L2 boosting on an AnnData."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from anndata import AnnData

from .. import _results
from .._inputs.boosting import take_filters, take_settings
from .._inputs.request import continuous_targets, group_targets, take_request
from .._solvers.boosting import Settings, boosting_solver
from ._shared import fit_and_store, shared_docs


@shared_docs
def allboost(
    adata: AnnData,
    groupby: str,
    *,
    stepno: int = 20,
    nu: float = 0.1,
    csf: float = 0.9,
    independent: bool = True,
    n_genes: int | None = None,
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
    """Find a short marker signature for each group of cells, by componentwise L2 boosting.

    The target is the group's indicator, scaled to variance 1. Each step adds a little of the gene
    that best explains what the signature so far does not. A group with no real marker gets an
    empty signature, and `get.summary_df` says why. Read the genes with `get.markers_df`.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    groupby
        The column of `obs` with the labels. Cells without one are left out.
    stepno, nu, csf, independent
        As in `markerboost.allboost`. With `independent=False`, groups run in the natural order of
        their names.
    n_genes
        Run until each group has this many genes, mandatory ones included, in place of `stepno`.
    {filters}
    {groups}
    {data}
    """
    _results.check_key(adata, key_added)
    filters = take_filters(direction, min_fraction, noise_level)
    settings = take_settings(stepno, nu, csf, independent, filters.sign, n_genes)
    targets = group_targets(adata, groupby, groups, reference, fit_all=not independent)
    request = take_request(
        adata, targets, layer=layer, use_raw=use_raw, normalize=normalize, mask_var=mask_var,
        covariates=covariates, mandatory_genes=mandatory_genes, n_genes=n_genes, n_jobs=n_jobs,
    )  # fmt: skip
    solver = boosting_solver(settings, len(request.allowed))
    params = _params(settings, direction)
    return fit_and_store(adata, request, filters, solver, params, key_added, copy)


@shared_docs
def programs(
    adata: AnnData,
    targets: str | Sequence[str],
    *,
    stepno: int = 20,
    nu: float = 0.1,
    csf: float = 0.9,
    independent: bool = True,
    n_genes: int | None = None,
    mandatory_genes: Sequence[str] | Mapping[Any, Sequence[str]] | None = None,
    direction: Literal["up", "down", "both"] = "both",
    min_fraction: float = 0.0,
    noise_level: float | None = 0.05,
    groups: Any = None,
    layer: str | None = None,
    use_raw: bool = False,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost_programs",
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Find the few genes that track a continuous target, such as pseudotime or a latent dimension.

    This is the fit of `tl.allboost`, with each target scaled to variance 1. Targets take the place
    of groups, here and in `get` and `pl`: "higher in the group" means rising with the target, and
    `min_fraction` applies to all cells.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    targets
        Numeric columns of `obs`, or entries of `obsm`, whose columns are named `X_pca_0`,
        `X_pca_1` and so on. A cell is left out of the targets for which it has no finite value.
    stepno, nu, csf, independent, n_genes
        As in `tl.allboost`.
    {filters}
    groups
        The targets to report; all by default.
    {data}
    """
    _results.check_key(adata, key_added)
    filters = take_filters(direction, min_fraction, noise_level)
    settings = take_settings(stepno, nu, csf, independent, filters.sign, n_genes)
    columns = continuous_targets(adata, targets, groups, fit_all=not independent)
    request = take_request(
        adata, columns, layer=layer, use_raw=use_raw, normalize=normalize, mask_var=mask_var,
        covariates=covariates, mandatory_genes=mandatory_genes, n_genes=n_genes, n_jobs=n_jobs,
    )  # fmt: skip
    solver = boosting_solver(settings, len(request.allowed))
    params = _params(settings, direction)
    return fit_and_store(adata, request, filters, solver, params, key_added, copy)


def _params(settings: Settings, direction: str) -> dict[str, Any]:
    recorded = {name: getattr(settings, name) for name in ("nu", "csf", "independent", "n_genes")}
    stepno = settings.stepno if settings.n_genes is None else None
    return {"method": "allboost", "stepno": stepno, "direction": direction, **recorded}
