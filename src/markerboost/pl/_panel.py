"""Held-out scores against the size of a gene panel."""

import math
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

from .. import get
from .._inputs.cells import select_names
from . import _layout as layout
from ._docs import shared_docs
from ._groups import default_palette, gene_column, result_colours
from ._layout import FONT, LINE, Margins, check_count

_MAX_NAMED = 64
_LEGEND_ROWS = 27
# By default, the weakest few of the groups that end below this F1 get a line.
_WEAK = 0.8
_MAX_WEAK = 6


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
    """After `tl.panel`: draw the held-out scores against the number of genes, to choose a budget.

    Black lines are the accuracy and macro F1 over all groups. Coloured ones are the F1 of the
    groups that the panel serves worst, and a grey band spans that of all others. The gene that each
    size adds is named along the top, for up to 64 genes and where names fit. Genes that were given
    rather than chosen are marked along the bottom. The names are those of the final panel; each
    fold chose its own genes, so a jump in a score need not lie under the gene that causes it.

    Parameters
    ----------
    key
        The `key_added` of the panel.
    groups
        The groups that get a line. By default the weakest six of those that end below 0.8.
    {gene_symbols}
    {single}
    """
    genes = get.panel_df(adata, key=key, gene_symbols=gene_symbols)
    genes = genes.set_axis(np.arange(len(genes)) + 1).dropna(subset="accuracy")
    if genes.empty:
        return layout.finish(layout.note(ax, "No held-out scores"), show)
    scores = get.panel_scores_df(adata, key=key)
    f1 = scores.pivot(index="n_genes", columns="group", values="f1").loc[genes.index]
    final = f1.iloc[-1]
    if groups is None:
        drawn = final[final < _WEAK].nsmallest(_MAX_WEAK).index[::-1].tolist()
    else:
        drawn = select_names(groups, scores["group"].unique().tolist())
    check_count(len(drawn), "groups")
    others = f1.drop(columns=drawn)
    sizes = genes.index.to_numpy()
    given = sizes[genes["included"].to_numpy(bool)]
    names = list(map(layout.one_line, genes[gene_column(adata, key, gene_symbols)]))
    names = names if sizes[-1] <= _MAX_NAMED else []

    labels = ["Accuracy", "Macro F1", *map(layout.one_line, drawn)]
    labels += [_band_label(others.shape[1], bool(drawn))] * (not others.empty)
    labels += ["Given genes"] * bool(len(given))
    ncols = math.ceil(len(labels) / _LEGEND_ROWS)
    margins = Margins(right=0.25 + ncols * (layout.widest(labels) + 0.45))
    margins = margins._replace(above=margins.above + layout.widest(names))
    width = max(0.9 * LINE * len(names), 3.2) if names else 5.0
    ax = layout.frame(ax, width, max(1.1 * LINE * math.ceil(len(labels) / ncols), 2.4), margins)

    handles = _draw_scores(ax, genes, f1[drawn], _colours(adata, key, drawn), others)
    if len(given):
        handles.append(ax.axvspan(given[0] - 0.5, given[-1] + 0.5, 0, 0.03, fc="0.4", lw=0))
    ax.set(xlim=(sizes[0] - 0.5, sizes[-1] + 0.5), ylim=(0, 1.02))
    layout.number_axis(ax.xaxis, "Genes in the panel", bins=8, integer=True)
    layout.number_axis(ax.yaxis, "Held-out score (F1 for groups)", bins=6)
    ax.locator_params(axis="x", min_n_ticks=1)
    ax.grid(visible=True, axis="y", color="0.9", lw=0.5)
    ax.set_axisbelow(True)
    if layout.inches_of(ax)[0] >= len(names) * FONT / 72:
        layout.names_above(ax, sizes[: len(names)], names, 3, upright=True)
        height = ax.get_xaxis_transform()
        ax.vlines(sizes[: len(names)], 0, 1, "0.93", lw=0.4, zorder=0.4, transform=height)
    _legend(ax, handles, labels, ncols)
    return layout.finish(ax, show)


def _band_label(n_groups: int, are_others: bool) -> str:
    return f"{n_groups:,} {'other ' * are_others}group{'s' * (n_groups > 1)}"


def _colours(adata: AnnData, key: str, groups: list[str]) -> list[Any]:
    colours = list(result_colours(adata, key, groups).values())
    if len(set(map(to_hex, colours))) < len(colours):
        # scanpy makes over a hundred groups all grey, and here only colour tells lines apart.
        return list(default_palette(len(colours)))[: len(colours)]
    return colours


def _draw_scores(
    ax: Axes, genes: pd.DataFrame, drawn: pd.DataFrame, colours: list[Any], others: pd.DataFrame
) -> list[Any]:
    """The handles for the legend."""
    sizes = genes.index.to_numpy()
    style: dict[str, Any] = {"marker": "o" if len(sizes) == 1 else "", "ms": 3, "clip_on": False}
    handles: list[Any] = [
        *ax.plot(sizes, genes["accuracy"], c="black", lw=1.2, ls=(0, (3, 1.5)), zorder=4, **style),
        *ax.plot(sizes, genes["macro_f1"], c="black", lw=2, zorder=4, **style),
    ]
    for f1, colour in zip(drawn.to_numpy().T, colours, strict=True):
        handles += ax.plot(sizes, f1, color=colour, lw=1.3, zorder=3, **style)
    if not others.empty:
        low, high = others.min(axis=1), others.max(axis=1)
        handles.append(ax.fill_between(sizes, low, high, color="0.5", alpha=0.2, lw=0.8))
    return handles


def _legend(ax: Axes, handles: list[Any], labels: list[str], ncols: int) -> None:
    # Names go in afterwards, since a legend skips a label that starts with an underscore.
    legend = ax.legend(
        handles,
        ["-"] * len(labels),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=ncols,
        fontsize=FONT,
        frameon=False,
        borderpad=0,
        labelspacing=0.3,
        handlelength=1.6,
        handletextpad=0.5,
        columnspacing=1.0,
        borderaxespad=0.8,
    )
    for entry, label in zip(legend.get_texts(), labels, strict=True):
        entry.set(text=label, **layout.PLAIN)
