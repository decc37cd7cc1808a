"""A dot plot of the signatures, on the matrix that was fitted."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.cells import take_labels
from .._results.marker_means import marker_means
from .._results.trees import in_tree_order
from ..get._names import named
from . import _layout as layout
from ._docs import shared_docs
from ._dots import MAX_GENES, Dots, draw_dots
from ._groups import gene_column, group_colours, headings, result_colours
from ._layout import MAX_PANELS, Heading

_DEFAULT_GENES = 60
_WHOLE_PANEL = 300


@shared_docs
def dotplot(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_genes: int | None = None,
    groupby: str | None = None,
    split_by: str | None = None,
    standard_scale: Literal["var", "group"] | None = None,
    swap_axes: bool = False,
    cmap: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> dict[str, Axes] | None:
    """Draw the best genes of each signature as scanpy's dot plot does, on the fitted matrix.

    That is the fit's layer or `.raw`, log-normalised if it holds counts. Cells and genes may have
    been dropped or reordered since, and counts log-normalised to any sum; other changes to the
    values are an error. Data with negative values, such as z-scores, have no detected fraction:
    there a dot's size follows its colour, and the scale ends at a typical gene's largest mean.
    The axes are returned by name, as `sc.pl.dotplot` returns them. After `tl.tree`, the groups are
    in the order of the tree.

    Parameters
    ----------
    {key}
    groups
        The groups whose genes to draw, in this order; all by default. Every group keeps its row.
    {gene_symbols}
    n_genes
        The most genes from each signature. By default from 1 to 10, for about 60 in all. A panel
        of up to 300 genes is drawn whole, each gene once, under the group where it is highest.
    groupby
        The column of `obs` that gives the rows; that of the fit by default. A result of
        `tl.programs` needs one.
    split_by
        A column of `obs`, such as a condition. Each group gets a row for each of its levels.
    standard_scale
        Scale the means of each gene (`"var"`) or each row (`"group"`) to run from 0 to 1.
    swap_axes
        Turn the plot on its side, with a row per gene.
    cmap
        A matplotlib colour map.
    {single}
    """
    _checks.one_of("standard_scale", standard_scale, [None, "var", "group"])
    _checks.flag("swap_axes", swap_axes)
    result = _results.read(adata, key)
    if groups is None and "nodes" not in result.stored:
        groups = in_tree_order(adata, result.params.get("groupby"), result.groups)
    signatures = headings(adata, key, groups)
    if groupby is None:
        result.require_groups("Without groupby=, pl.dotplot")
        groupby = result.params["groupby"]
    groupby = column_name(groupby, "obs")
    labels = take_labels(adata, groupby)
    markers = _genes_to_draw(result, groups, n_genes)
    genes = named(adata, result, markers.copy(), gene_symbols)
    if genes.empty:
        reasons = {signature.reason for signature in signatures}
        reason = reasons.pop() if len(reasons) == 1 else "get.summary_df says why"
        return layout.finish({"mainplot_ax": layout.note(ax, "No genes", reason)}, show)
    owners = np.array(labels.names, object)
    if split_by is not None:
        levels = take_labels(adata, split_by)
        layout.check_count(len(levels.names), "levels")
        labels, owners = labels.crossed(levels), owners.repeat(len(levels.names))
    rows, owners = labels.used().names, owners[labels.sizes > 0].tolist()
    if len(rows) > MAX_PANELS or len(genes) > MAX_GENES:
        raise layout.TooLargeError(
            f"There are {len(rows):,} rows and {len(genes):,} genes; the limits are {MAX_PANELS} "
            f"and {MAX_GENES:,}. Pass a coarser groupby, fewer groups or a lower n_genes."
        )
    if not rows:
        raise ValueError(f"adata.obs[{groupby!r}] has no labelled cell.")
    means, fractions = marker_means(adata, result, markers, labels)
    colours = group_colours(adata, groupby, in_tree_order(adata, groupby, owners))
    order = pd.Index(list(colours)).get_indexer(owners).argsort(kind="stable")

    sizes = genes.groupby("group", sort=False).size()
    runs = result_colours(adata, key, sizes.index.tolist())
    names = genes[gene_column(adata, key, gene_symbols)]
    if result.params["method"] == "autoencoder":
        # Or the two ends of a dimension would read as one program.
        names = names.where(genes["coefficient"] >= 0, names + " (−)")
    dots = Dots(
        means=means[order],
        fractions=None if fractions is None else fractions[order],
        rows=[Heading(rows[place], colours[owners[place]]) for place in order],
        genes=names.tolist(),
        runs=[Heading(*run) for run in runs.items()],
        run_lengths=sizes.tolist(),
    )
    axes = draw_dots(dots, standard_scale=standard_scale, swap_axes=swap_axes, cmap=cmap, ax=ax)
    return layout.finish(axes, show)


def _genes_to_draw(result: _results.Result, groups: Any, n_genes: int | None) -> pd.DataFrame:
    """Rows as in the table of markers, with those of a group together."""
    genes = result.table("markers", groups)
    if "panel" in result.stored:
        genes = _each_once(result, genes, result.select(groups))
        if n_genes is None and len(genes) <= _WHOLE_PANEL:
            return genes
    if n_genes is None:
        n_genes = min(max(round(_DEFAULT_GENES / max(genes["group"].nunique(), 1)), 1), 10)
    return genes.groupby("group").head(_checks.whole_number("n_genes", n_genes, least=1))


def _each_once(result: _results.Result, markers: pd.DataFrame, groups: list[str]) -> pd.DataFrame:
    genes = result.table("panel")
    # An older result does not say where a gene is highest.
    if len(groups) < len(result.groups) or "group" not in genes:
        return markers.loc[markers.groupby("position")["mean"].idxmax().sort_values()]
    # A group of the reference is not among the result's, and comes last.
    places = pd.Index(groups).append(pd.Index(genes["group"])).unique()
    genes = genes.assign(place=places.get_indexer(genes["group"]))
    return genes.sort_values(["place", "gain"], ascending=[True, False])
