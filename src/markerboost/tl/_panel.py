"""A gene panel for all groups together."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.contrasts import Groups
from .._inputs.dataset import DataOptions, take_inputs
from .._inputs.panel import take_brief
from .._matrix.threads import serial_blas
from .._methods.panel_scores import panel_with_scores
from .._methods.splits import folds
from .._solvers.groups import renumbered
from ._docs import shared_docs
from ._fit import copied

_FOLDS = 3


@shared_docs
@serial_blas()
def panel(
    adata: AnnData,
    groupby: str,
    *,
    n_genes: int,
    include: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    groups: Any = None,
    reference: Any = "rest",
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost_panel",
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData | None:
    """Choose exactly `n_genes` genes that together tell all the groups apart.

    The groups share one path. Each step adds the gene that does most for the groups that are still
    confused, given the genes before it, so that one gene may serve several groups. Read the panel
    with `get.panel_df`, and see what smaller budgets would give with `pl.panel`.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    groupby
        The column of `obs` with the labels. Cells without one are left out.
    n_genes
        The size of the panel, included genes counted.
    include
        Names of genes that the panel starts from, such as an existing panel.
    exclude
        Names of genes that may not be chosen.
    groups, reference
        The groups that the panel is for, and those that they must be told from. By default, all.
    {data}
    rng
        A seed or a generator, for the folds of the held-out scores. The genes do not depend on it.
    """
    _results.check_key(adata, key_added)
    copy = _checks.flag("copy", copy)
    data = DataOptions(
        layer=layer,
        use_raw=use_raw,
        normalize=normalize,
        mask_var=mask_var,
        covariates=covariates,
        n_jobs=n_jobs,
    )
    inputs = take_inputs(adata, Groups(groupby=groupby, groups=groups, reference=reference), data)
    brief, rows = take_brief(inputs, n_genes, include, exclude)
    dataset = inputs.dataset.take_rows(rows)
    matrix = dataset.matrix
    present, labels = renumbered(dataset.labels)

    random = np.random.default_rng(rng)
    split = folds(matrix.draw_order(), inputs.strata()[rows], None, _FOLDS, random)
    found = panel_with_scores(
        matrix, labels, dataset.covariates, brief.among(present), split.blocks
    )
    if found.confounded.all():
        raise ValueError("The groups are confounded: the covariates explain them fully.")
    if len(found.genes) < n_genes:
        raise ValueError(
            f"n_genes is {n_genes:,}, but only {len(found.genes):,} genes are usable: the others "
            "are constant, masked or excluded."
        )
    tables = _results.tabulate_panel(inputs, found, present, len(brief.include))

    names = inputs.expression.var.index
    params = {
        "method": "panel",
        "n_genes": int(n_genes),
        "include": list(names[brief.include]),
    }
    params["exclude"] = list(names[dataset.allowed & ~brief.allowed])
    adata = copied(adata) if copy else adata
    _results.write(adata, key_added, inputs, params, tables)
    return adata if copy else None
