"""Held-out accuracy against the size of a gene panel."""

import math
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from .. import get
from . import _layout as layout
from ._docs import shared_docs
from ._groups import chosen, default_palette, gene_column, result_colours
from ._layout import FONT, LINE, Margins

_MAX_NAMED = 64
_MAX_IN_LEGEND = 102
_LEGEND_ROWS = 27
_LEGEND_STYLE: dict[str, Any] = {
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
    "fontsize": FONT,
    "frameon": False,
    "borderpad": 0,
    "labelspacing": 0.3,
    "handlelength": 1.6,
    "handletextpad": 0.5,
    "columnspacing": 1.0,
}


@shared_docs
def panel(
    adata: AnnData,
    *,
    key: str = "markerboost_panel",
    groups: Any = None,
    gene_symbols: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """After `tl.panel`: draw held-out accuracy against the number of genes, to choose a budget.

    Thick lines are the accuracy and macro F1 over all groups, and thin ones the F1 of each group.
    The gene that each size adds is named along the top, for up to 64 genes and where names fit.
    Genes that were given rather than chosen are shaded. The names are those of the final panel;
    each fold chose its genes anew, so a jump in a score need not lie under the gene that causes it.

    Parameters
    ----------
    key
        The `key_added` of the panel.
    groups
        The groups that get a thin line; all by default.
    {gene_symbols}
    {single}
    """
    genes = get.panel_df(adata, key=key, gene_symbols=gene_symbols)
    scores = get.panel_scores_df(adata, key=key)
    if genes["accuracy"].isna().all():
        text = "No held-out scores" if len(genes) else "No genes"
        return layout.finish(layout.note(ax, text), show)
    colours = result_colours(adata, key, chosen(groups, scores["group"].unique().tolist()))
    if len(colours) > 1 and len(set(map(to_hex, colours.values()))) == 1:
        # scanpy makes over a hundred groups all grey, and here only colour tells lines apart.
        colours = dict(zip(colours, default_palette(len(colours)), strict=False))
    sizes = np.arange(len(genes)) + 1
    given = genes["included"].to_numpy(bool)
    names = list(map(layout.one_line, genes[gene_column(adata, key, gene_symbols)]))
    names = names if len(names) <= _MAX_NAMED else []

    labels = ["Accuracy", "Macro F1"]
    if given.any():
        labels.append("Given genes")
    if len(colours) <= _MAX_IN_LEGEND:
        labels += map(layout.one_line, colours)
    else:
        labels.append("F1 of a group")
    ncols = math.ceil(len(labels) / _LEGEND_ROWS)
    margins = Margins(right=0.25 + ncols * (layout.widest(labels) + 0.45))
    margins = margins._replace(above=margins.above + layout.widest(names))
    width = max(0.9 * LINE * len(names), 3.2) if names else 5.0
    ax = layout.frame(ax, width, max(1.1 * LINE * math.ceil(len(labels) / ncols), 2.4), margins)

    style: dict[str, Any] = {"marker": "o" if len(genes) == 1 else "", "ms": 3, "clip_on": False}
    handles: list[Any] = [
        *ax.plot(sizes, genes["accuracy"], c="black", lw=2, zorder=4, **style),
        *ax.plot(sizes, genes["macro_f1"], c="black", lw=1.5, ls=(0, (3, 1.5)), zorder=4, **style),
    ]
    shades = [ax.axvspan(x - 0.5, x + 0.5, fc="0.92", lw=0, zorder=0) for x in sizes[given]]
    handles += shades[:1]
    f1 = scores.pivot(index="group", columns="n_genes", values="f1").loc[list(colours)]
    for row, colour in zip(f1.to_numpy(), colours.values(), strict=True):
        handles += ax.plot(f1.columns, row, color=colour, linewidth=0.8, **style)
    ax.set(xlim=(0.5, len(genes) + 0.5), ylim=(0, 1.02))
    layout.number_axis(ax.xaxis, "Genes in the panel", bins=8, integer=True)
    layout.number_axis(ax.yaxis, "Held-out score (F1 for groups)", bins=6)
    ax.locator_params(axis="x", min_n_ticks=1)
    ax.grid(visible=True, axis="y", color="0.9", lw=0.5)
    ax.set_axisbelow(True)
    if layout.inches_of(ax)[0] >= len(names) * FONT / 72:
        layout.names_above(ax, sizes[: len(names)], names, 3, upright=True)
        height = ax.get_xaxis_transform()
        ax.vlines(sizes[: len(names)], 0, 1, "0.93", lw=0.4, zorder=0.4, transform=height)

    # Names go in afterwards, since a legend skips a label that starts with an underscore.
    legend = ax.legend(handles[: len(labels)], ["-"] * len(labels), ncols=ncols, **_LEGEND_STYLE)
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=label, **layout.PLAIN)
    for line in legend.get_lines()[2:]:
        line.set_linewidth(2)
    return layout.finish(ax, show)
