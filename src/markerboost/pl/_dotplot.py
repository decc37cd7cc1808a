"""scanpy's dot plot of the signatures, on the matrix that was fitted."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine

from .. import _results, get
from .._inputs import options
from .._inputs.cells import Labels, take_labels
from .._inputs.expression import Expression
from .._results.replay import stored_expression
from .._types import Floats, Ints
from . import _layout as layout
from ._docs import shared_docs
from ._groups import group_colours, headings
from ._layout import CLEAR, FONT, MAX_PANELS, Margins

# Inches: a dot's square, the legends, and the least size that holds them.
_CELL, _LEGENDS, _LEAST = 0.2, 1.5, 1.9
_LARGEST_DOT = 130
_USUAL_GENES, _MOST_GENES = 60, 1000


@shared_docs
def dotplot(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_genes: int | None = None,
    groupby: str | None = None,
    standard_scale: Literal["var", "group"] | None = None,
    cmap: Any = None,
    ax: Axes | None = None,
    show: bool = True,
) -> dict[str, Axes] | None:
    """Draw the best genes of each signature with scanpy's dot plot, on the matrix that was fitted.

    That is the fit's layer or `.raw`, log-normalised if it holds counts. Cells and genes may have
    been dropped or reordered since, and counts log-normalised to any sum; other changes to the
    values are an error. Data with negative values have no detected fraction, so their dots are of
    one size. The axes are returned by name, as `sc.pl.dotplot` returns them.

    Parameters
    ----------
    {key}
    groups
        The groups whose genes to draw, in this order; all by default. Every group keeps its row.
    {gene_symbols}
    n_genes
        The most genes from each signature. By default from 1 to 10, for about 60 in all.
    groupby
        The column of `obs` that gives the rows; that of the fit by default. A result of
        `tl.programs` needs one.
    standard_scale
        Scale the means of each gene (`"var"`) or each row (`"group"`) to run from 0 to 1.
    cmap
        A matplotlib colour map.
    {single}
    """
    import scanpy as sc

    options.one_of("standard_scale", standard_scale, [None, "var", "group"])
    result, signatures = _results.read(adata, key), headings(adata, key, groups)
    if groupby is None:
        result.require_groups("Without groupby=, pl.dotplot")
        groupby = result.params["groupby"]
    labels = take_labels(adata, groupby)
    genes = get.markers_df(adata, groups, key=key, gene_symbols=gene_symbols)
    if n_genes is None:
        n_genes = min(max(round(_USUAL_GENES / max(genes["group"].nunique(), 1)), 1), 10)
    genes = genes.groupby("group").head(options.whole_number("n_genes", n_genes, least=1))
    if genes.empty:
        reasons = {signature.reason for signature in signatures}
        reason = reasons.pop() if len(reasons) == 1 else "get.summary_df says why"
        return layout.finish({"mainplot_ax": layout.note(ax, "No genes", reason)}, show)
    rows = [name for name, size in zip(labels.names, labels.sizes, strict=True) if size]
    if len(rows) > MAX_PANELS or len(genes) > _MOST_GENES:
        raise ValueError(
            f"There are {len(rows):,} rows and {len(genes):,} genes; the limits are {MAX_PANELS} "
            f"and {_MOST_GENES:,}. Pass a coarser groupby, fewer groups or a lower n_genes."
        )
    if not rows:
        raise ValueError(f"adata.obs[{groupby!r}] has no labelled cell.")
    markers = result.table("markers", groups).loc[genes.index]
    expression, positions = stored_expression(adata, result, markers)
    means, fractions = _summarise(expression, positions, labels)

    row_labels = list(map(layout.one_line, rows))
    gene_labels = list(map(layout.one_line, genes[gene_symbols or "names"]))
    sizes = genes["group"].value_counts()
    signatures = [signature for signature in signatures if signature.name in sizes]
    edges = np.cumsum([0, *(sizes[signature.name] for signature in signatures)])
    titles, upright, room = _titles([own.name for own in signatures], _CELL * np.diff(edges))
    size = _CELL * (len(genes) + 0.6) + _LEGENDS, max(_CELL * (len(rows) + 1), _LEAST)
    margins = Margins(
        left=layout.widest(row_labels) + 0.25,
        below=max(layout.widest(gene_labels) + 0.15, 0.35),
        above=0.25 + room,
    )
    outer = layout.frame(ax, *size, margins)
    engine = outer.figure.figure.get_layout_engine()
    if outer.get_subplotspec() is None or isinstance(engine, ConstrainedLayoutEngine):
        raise ValueError(
            "scanpy's dot plot needs an ax that is a subplot of a figure without constrained "
            'layout, as from plt.subplots(layout="none").'
        )

    # scanpy gets one cell per row, holding its means, and numbers for names: it would read names
    # as formulas, and could not tell two genes of one name apart.
    index, columns = (pd.RangeIndex(n).astype(str) for n in means.shape)
    obs = pd.DataFrame({"row": pd.Categorical(index, index)}, index=index)
    signed = expression.scale == "signed"
    limit = np.abs(means).max() if signed and standard_scale is None else None
    plot = sc.pl.DotPlot(
        AnnData(means, obs=obs, var=pd.DataFrame(index=columns)), list(columns), "row",
        dot_size_df=pd.DataFrame(np.ones_like(means) if signed else fractions, index, columns),
        standard_scale=standard_scale, figsize=layout.inches_of(outer), ax=outer,
        vmin=-limit if limit else None, vmax=limit or None,
    )  # fmt: skip
    cmap = cmap or ("RdBu_r" if limit else "Reds")
    plot.style(cmap=cmap, dot_min=0, dot_max=1, largest_dot=_LARGEST_DOT)
    plot.legend(
        show_size_legend=not signed,
        colorbar_title=f"{'Scaled mean' if standard_scale else 'Mean'} expression\nin group",
        width=_LEGENDS,
    )
    axes = dict(plot.get_axes())

    main = axes["mainplot_ax"]
    for legend in (own for own in axes.values() if own is not main):
        legend.title.set_size(FONT)
        legend.tick_params(labelsize=FONT)
    if ax is None:
        _place_legends(axes)
    layout.name_ticks(main.xaxis, main.get_xticks(), gene_labels)
    layout.name_ticks(main.yaxis, main.get_yticks(), row_labels, CLEAR)
    colours = list(group_colours(adata, groupby, rows).values())
    layout.strips(main, "left", [(k + 0.05, k + 0.95) for k in range(len(rows))], colours)
    spans = list(zip(edges[:-1] + 0.1, edges[1:] - 0.1, strict=True))
    layout.strips(main, "top", spans, [signature.colour for signature in signatures])
    layout.names_above(main, np.mean(spans, axis=1), titles, CLEAR, upright=upright)
    main.vlines(edges[1:-1], 0, 1, "0.88", lw=0.5, zorder=0, transform=main.get_xaxis_transform())
    return layout.finish(axes, show)


def _titles(names: list[str], widths: Floats) -> tuple[list[str], bool, float]:
    """Titles over runs of genes, whether they must stand upright, and the height they take."""
    names = list(map(layout.one_line, names))
    titles = [
        layout.wrapped(name, width, FONT, break_words=False)
        for name, width in zip(names, widths, strict=True)
    ]
    lines = [title.splitlines() for title in titles]
    if max(map(len, lines)) <= 3 and (np.array(list(map(layout.widest, lines))) <= widths).all():
        return titles, False, layout.LINE * max(map(len, lines))
    return names, True, layout.widest(names)


def _place_legends(axes: dict[str, Axes]) -> None:
    """Give the legends one size. scanpy stretches them with the number of rows."""
    main = axes["mainplot_ax"]
    inch = main.get_position().height / layout.inches_of(main)[1]
    for name, above, height in (("color_legend_ax", 0.0, 0.12), ("size_legend_ax", 0.85, 0.5)):
        if name in axes:
            box = axes[name].get_position()
            bottom = main.get_position().y0 + above * inch
            axes[name].set_position((box.x0, bottom, box.width, height * inch))


def _summarise(expression: Expression, positions: Ints, labels: Labels) -> tuple[Floats, Floats]:
    """Means and detected fractions of some genes, in the groups that have cells."""
    genes, columns = np.unique(positions, return_inverse=True)
    cells = np.flatnonzero(labels.codes >= 0)
    matrix = expression.matrix.take_rows(cells).take_genes(genes)
    moments = matrix.moments(labels.codes[cells], len(labels.names))
    present = np.flatnonzero(moments.sizes)[:, None]
    sizes = moments.sizes[present]
    return moments.sums[present, columns] / sizes, moments.counts[present, columns] / sizes
