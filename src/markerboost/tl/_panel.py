"""A gene panel for all groups together."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.cells import take_unit_column
from .._inputs.contrasts import Groups
from .._inputs.dataset import DataOptions, take_inputs
from .._inputs.panel import PanelOptions, take_panel_inputs
from .._matrix.threads import serial_blas
from .._methods.panel import find_panel
from .._results.tables import Table
from ._docs import shared_docs
from ._fit import copied


@shared_docs
@serial_blas()
def panel(
    adata: AnnData,
    groupby: str,
    *,
    n_genes: int | None = None,
    include: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    prefer: Sequence[str] | None = None,
    skip_missing: bool = False,
    max_share: float | None = None,
    min_per_group: int = 0,
    min_fraction: float = 0.1,
    sample_key: str | None = None,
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
    """Choose `n_genes` genes for a targeted assay that tell all the groups apart, or score a list.

    Each step adds the gene that does most for the groups that are still confused. Genes are chosen
    and scored on their counts alone, as the assay will see them. Read the panel with
    `get.panel_df`, its groups with `get.summary_df` and `pl.confusion`, and see what smaller
    budgets would give with `pl.panel`.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    groupby
        The column of `obs` with the labels. Cells without one are left out.
    n_genes
        The size of the panel, included genes counted. Without it, `include` is only scored.
    include
        Names of genes that the panel starts from, such as a vendor's base panel.
    exclude
        Names of genes that may not be chosen.
    prefer
        Names of genes to choose unless another would gain half as much again.
    skip_missing
        Go on if the data lack some genes of these lists. An included one keeps its slot in
        `n_genes`, since it is on the assay all the same.
    max_share
        The most of any group's counts that the panel may hold, such as 0.05.
    min_per_group
        The fewest positive markers for each group: genes that are high in it, detected there, and
        at twice their level in the average other group. A group that has fewer gets them all.
    min_fraction
        A chosen gene must be detected in this fraction of some group's cells, and in five of them.
        0 turns that off.
    sample_key
        A column of `obs` with each cell's donor or sample. The scores then hold out whole donors.
    groups, reference
        The groups that the panel is for, and those that they must be told from. By default, all.
    {data}
    rng
        A seed or a generator, for the folds of the held-out scores. The genes do not depend on it.
    """
    _results.check_key(adata, key_added)
    copy = _checks.flag("copy", copy)
    options = PanelOptions(
        n_genes=n_genes,
        include=include,
        exclude=exclude,
        prefer=prefer,
        skip_missing=skip_missing,
        max_share=max_share,
        min_per_group=min_per_group,
        min_fraction=min_fraction,
    )
    data = DataOptions(
        layer=layer,
        use_raw=use_raw,
        normalize=normalize,
        mask_var=mask_var,
        covariates=covariates,
        n_jobs=n_jobs,
    )
    inputs = take_inputs(adata, Groups(groupby=groupby, groups=groups, reference=reference), data)
    taken = take_panel_inputs(inputs, options)
    units = take_unit_column(adata, sample_key, np.isin(inputs.dataset.labels, taken.labels))
    found = find_panel(
        taken.dataset,
        taken.brief,
        strata=inputs.strata()[taken.cells],
        units=None if units is None else units[taken.cells],
        random=np.random.default_rng(rng),
    )
    tables = _results.tabulate_panel(inputs, taken, found)
    _warn(tables, options)

    params = {"method": "panel", "sample_key": column_name(sample_key, "obs"), **taken.params}
    adata = copied(adata) if copy else adata
    _results.write(adata, key_added, inputs, params, tables)
    return adata if copy else None


def _warn(tables: dict[str, Table], options: PanelOptions) -> None:
    summary = tables["summary"]
    scored = ~np.isnan(tables["evaluation_summary"]["f1"])
    if len(lost := summary["group"][scored & ~summary["found"]]):
        _checks.logger.warning(
            "The panel does not find %s in held-out cells. See get.summary_df and pl.confusion.",
            _checks.listing(lost),
        )
    if len(short := summary["group"][scored & (summary["n_markers"] < options.min_per_group)]):
        _checks.logger.warning(
            "Fewer than min_per_group=%d of the usable genes are markers of %s.",
            options.min_per_group,
            _checks.listing(short),
        )
