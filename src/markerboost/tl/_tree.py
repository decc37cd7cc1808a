"""The tree of the clusters: which splits are real, and what marks their sides."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.contrasts import Groups
from .._inputs.dataset import DataOptions, take_inputs
from .._inputs.hierarchy import for_sides, take_clusters, take_hierarchy
from .._matrix.threads import serial_blas
from .._methods.tree import MERGING, grow_tree
from .._results import trees
from .._solvers.boosting import Boosting
from .._solvers.filters import Filters
from ._docs import shared_docs
from ._fit import copied, fit


@shared_docs
@serial_blas()
def tree(
    adata: AnnData,
    groupby: str | Sequence[str],
    *,
    keep: Literal["distinct", "graded", "all"] = "distinct",
    n_genes: int | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost_tree",
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Join clusters into a tree, judge each split, and merge the clusters that do not differ.

    A split is `"distinct"` if a gap lies between its sides, `"graded"` if it cuts a real axis
    somewhere along it, and else `"noise"`. The verdicts hold although the same data made the
    clusters. A split with too few cells, or in a single gene, gets none and stays. With
    `covariates`, clusters that differ only by donor or condition are noise.

    `obs[key_added]` gets the merged labels. Each side of each split that stays gets a signature
    against the other side, as by `tl.allboost`, which `get` and `pl` read with `key=key_added`.
    See the tree with `get.splits_df` and `pl.tree`.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    groupby
        The column of `obs` with the clusters. Or a hierarchy of columns from coarse to fine, such
        as `["class", "subclass", "cell_type"]`, whose branches are then those of the tree. Only
        clusters of one finest branch can merge.
    keep
        The weakest kind of split that stays: `"graded"` merges noise only, and `"all"` nothing.
    n_genes
        As in `tl.allboost`.
    {data}
    """
    columns = [column_name(column, "obs") for column in _checks.as_list(groupby)]
    if not columns:
        raise ValueError("groupby names no column.")
    trees.check_tree_key(adata, key_added, columns)
    _checks.one_of("keep", keep, list(MERGING))
    copy = _checks.flag("copy", copy)
    solver = Boosting(stepno=20, nu=0.1, csf=0.9, n_genes=n_genes)
    filters = Filters(direction="up", min_fraction=0.1, noise_level=0.05, min_fold_change="auto")
    data = DataOptions(
        layer=layer,
        use_raw=use_raw,
        normalize=normalize,
        mask_var=mask_var,
        covariates=covariates,
        n_jobs=n_jobs,
    )
    clusters = take_clusters(adata, columns[-1])
    levels = take_hierarchy(adata, columns, clusters)
    inputs = take_inputs(adata, Groups(groupby=columns[-1]), data)

    root = grow_tree(inputs.dataset, keep, [level.codes for level in levels])
    tables = trees.tabulate_tree(root, clusters, levels)
    grown = trees.Tree(tables["nodes"])
    merged = grown.merged(clusters)
    inputs = for_sides(inputs, grown.sides(key_added).of(merged))
    params, signatures = fit(inputs, filters, solver, np.random.default_rng(0))
    tables |= signatures
    if root.is_merged:
        tables["summary"]["reason"][:] = "all clusters merged"
    params |= {"hierarchy": columns, "keep": keep}
    adata = copied(adata) if copy else adata
    _results.write(adata, key_added, inputs, params, tables)
    trees.write_labels(adata, key_added, merged, clusters)
    _checks.logger.info("%d clusters merged into %d.", len(clusters.names), len(merged.names))
    return adata if copy else None
