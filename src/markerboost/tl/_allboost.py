"""Componentwise L2 boosting on an AnnData."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .._inputs.contrasts import Continuous, Groups
from .._inputs.dataset import DataOptions
from .._solvers.boosting import Boosting
from .._solvers.filters import Filters
from ._docs import shared_docs
from ._fit import fit_and_store


@shared_docs
def allboost(
    adata: AnnData,
    groupby: str,
    *,
    stepno: int | Literal["cv"] = 20,
    nu: float = 0.1,
    csf: float = 0.9,
    independent: bool = True,
    n_genes: int | None = None,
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
    stepno
        Steps per group. `"cv"` takes for each group the fewest steps whose error in 5-fold
        cross-validation is within one standard error of the best, which may be none.
    nu, csf, independent
        As in `markerboost.allboost`. With `independent=False`, groups run in the natural order of
        their names.
    n_genes
        Run until each group has this many genes, mandatory ones included, in place of `stepno`.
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
        Boosting(stepno=stepno, nu=nu, csf=csf, independent=independent, n_genes=n_genes),
        key=key_added,
        copy=copy,
        rng=rng,
    )


@shared_docs
def programs(
    adata: AnnData,
    targets: str | Sequence[str],
    *,
    stepno: int | Literal["cv"] = 20,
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
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost_programs",
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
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
        `X_pca_1` and so on, or some such columns. A cell is left out of the targets for which it
        has no finite value.
    stepno, nu, csf, independent, n_genes
        As in `tl.allboost`.
    {filters}
    groups
        The targets to report; all by default.
    {data}
    rng
        A seed or a generator, for the folds of cross-validation.
    """
    return fit_and_store(
        adata,
        Continuous(targets=targets, groups=groups),
        DataOptions(
            layer=layer,
            use_raw=use_raw,
            normalize=normalize,
            mask_var=mask_var,
            covariates=covariates,
            mandatory_genes=mandatory_genes,
            n_jobs=n_jobs,
        ),
        Filters(direction=direction, min_fraction=min_fraction, noise_level=noise_level),
        Boosting(stepno=stepno, nu=nu, csf=csf, independent=independent, n_genes=n_genes),
        key=key_added,
        copy=copy,
        rng=rng,
    )
