"""A stored fit in the layout of `sc.tl.rank_genes_groups`."""

from typing import Any

from anndata import AnnData

from .. import _checks, _results
from .._results import export
from ._fit import copied


def to_rank_genes_groups(
    adata: AnnData,
    *,
    key: str = "markerboost",
    key_added: str = "rank_genes_groups",
    groups: Any = None,
    overwrite: bool = False,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Write a fit for `sc.get.rank_genes_groups_df` and the `sc.pl.rank_genes_groups*` plots.

    These need every gene ranked, so each group's signature comes first, with its `importance` as
    the score. **Genes with a score of 0 are not markers.** They follow by Welch's t statistic,
    without covariates, highest first (lowest after `direction="down"`). Genes outside `mask_var`
    count as unchanged. Fold changes are real, or NaN for data with negative values. P-values are
    NaN, so a `pval_cutoff` leaves nothing.

    scanpy's plots choose their own matrix: pass them `layer` or `use_raw`, and know that they
    draw counts as counts. `pl.dotplot` draws what was fitted. scanpy's violin plot knows one
    reference group or the rest, so after a fit against several groups it draws the rest.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    key_added
        The key in `adata.uns` to write.
    groups
        The groups to export; by default all that had enough cells to be fitted. An h5ad file
        holds about 1,000 in this layout, or fewer with long names; more are refused.
    overwrite
        Replace a ranking that scanpy made. An earlier export is always replaced.
    copy, n_jobs
        As in `tl.allboost`.
    """
    copy = _checks.flag("copy", copy)
    result = _results.read(adata, key)
    result.require_groups("tl.to_rank_genes_groups")
    result.refuse_tree("tl.to_rank_genes_groups")
    export.check_destination(adata, key_added, _checks.flag("overwrite", overwrite))
    inputs = _results.stored_fit(adata, result, n_jobs).inputs
    entry = export.ranking(result, inputs, groups)
    adata = copied(adata) if copy else adata
    export.write(adata, key_added, entry)
    return adata if copy else None
