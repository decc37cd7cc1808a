"""A panel per group with a bar per gene: coefficients, and selection frequencies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from .. import _checks, _results, get
from . import _layout as layout
from ._docs import shared_docs
from ._groups import coefficient_units, gene_column, panel_headings
from ._layout import FONT, GREY, INK, LINE, PLAIN, Heading, Margins

_WIDTH = 1.6
_EMPTY_HEIGHT = 0.9
_LEGEND_LINE = 0.19
_THRESHOLD: dict[str, Any] = {"color": INK, "lw": 0.8, "ls": (0, (3, 2)), "gapcolor": "white"}


@shared_docs
def coefficients(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_genes: int | None = None,
    standardize: bool = True,
    ncols: int | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Draw the effect of each signature's genes as bars, the most important gene first.

    Parameters
    ----------
    {key}
    {groups}
    {gene_symbols}
    n_genes
        How many genes of each signature to draw; all by default.
    {standardize}
    {panels}
    """
    panels = panel_headings(adata, key, groups)
    table = get.markers_df(adata, groups, key=key, gene_symbols=gene_symbols)
    if n_genes is not None:
        table = table.groupby("group").head(_checks.whole_number("n_genes", n_genes, least=1))
    units, quantity = coefficient_units(table, standardize)
    bars = table.assign(
        label=table[gene_column(adata, key, gene_symbols)],
        value=table["coefficient"] * units,
        filled=True,
    )
    axes = _draw_bars(panels, bars, quantity, ncols=ncols, ax=ax, footer=_LEGEND_LINE)
    if len(bars) and ax is None:
        # The bars are sorted by importance and not by length, which needs saying.
        figure = axes[0].figure
        place = 0.5, 0.08 / (figure.bbox.height / figure.dpi)
        figure.text(*place, "Most important genes first", ha="center", size=FONT, c=GREY)
    return layout.finish(axes, show)


@shared_docs
def stability(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_others: int = 5,
    ncols: int | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """After `tl.stability`: draw how often each gene was chosen, and the threshold for stable.

    The genes of the signature have filled bars. Those that only half-samples chose have open ones.

    Parameters
    ----------
    {key}
    {groups}
    {gene_symbols}
    n_others
        How many genes from outside each signature to draw. Stable ones are always drawn.
    {panels}
    """
    _checks.whole_number("n_others", n_others, least=0)
    panels = panel_headings(adata, key, groups)
    table = get.stability_df(adata, groups, key=key, gene_symbols=gene_symbols)
    threshold = float(_results.read(adata, key).stored["stability_params"]["threshold"])
    others = (~table["in_signature"]).groupby(table["group"]).cumsum()
    table = table[table["in_signature"] | table["stable"] | (others <= n_others)]
    bars = table.assign(
        label=table[gene_column(adata, key, gene_symbols)],
        value=table["frequency"],
        filled=table["in_signature"],
    )
    # The legend is one row, unless the figure is too narrow for that.
    stacked = len(panels) < 3 or ncols in (1, 2)
    footer = 0.05 + _LEGEND_LINE * (3 if stacked else 1)
    axes = _draw_bars(panels, bars, "Selection frequency", ncols=ncols, ax=ax, footer=footer)
    for panel_ax in axes:
        if panel_ax.axison:
            panel_ax.set_xlim(0, 1.02)
            panel_ax.set_xticks([0, 0.5, 1])
            panel_ax.axvline(threshold, **_THRESHOLD)

    handles = [
        Patch(fc=GREY, ec=INK, lw=0.4, label="In the signature"),
        Patch(fc="white", ec=GREY, lw=0.8, label="Not in the signature"),
        Line2D([], [], label=f"Stable from {threshold:g}", **_THRESHOLD),
    ]
    style: dict[str, Any] = {"handles": handles, "fontsize": FONT, "frameon": False}
    if len(bars) and ax is None:
        axes[0].figure.legend(loc="lower center", ncols=1 if stacked else 3, **style)
    elif len(bars):
        axes[0].legend(loc="lower left", bbox_to_anchor=(1, 0), **style)
    return layout.finish(axes, show)


def _draw_bars(
    panels: Sequence[Heading],
    bars: pd.DataFrame,
    quantity: str,
    *,
    ncols: int | None,
    ax: Axes | None,
    footer: float,
) -> list[Axes]:
    """`bars` has a row per bar: its `group`, `label` and `value`, and whether it is `filled`."""
    bars = bars.assign(label=[layout.one_line(label) for label in bars["label"]])
    rows = bars.groupby("group").indices
    tables = [bars.iloc[rows.get(panel.name, [])] for panel in panels]
    heights = [LINE * (len(table) + 0.4) if len(table) else _EMPTY_HEIGHT for table in tables]
    margins = Margins(left=max(layout.widest(bars["label"]) + 0.2, 0.3))
    # The bars carry the colour; a strip above them would look like another bar.
    titles = [panel._replace(colour=None) for panel in panels]
    axes = layout.grid(titles, _WIDTH, heights, margins, ncols=ncols, ax=ax, footer=footer)
    for panel_ax, panel, table in zip(axes, panels, tables, strict=True):
        if len(table):
            _draw_panel(panel_ax, table, panel.colour)
            layout.number_axis(panel_ax.xaxis, quantity, bins=4)
        else:
            layout.note(panel_ax, "No genes", panel.reason)
    return axes


def _draw_panel(ax: Axes, bars: pd.DataFrame, colour: Any) -> None:
    values = bars["value"].to_numpy()
    # One collection and plain texts draw several times faster than patches and ticks.
    boxes = [
        [(0, y - 0.36), (x, y - 0.36), (x, y + 0.36), (0, y + 0.36)] for y, x in enumerate(values)
    ]
    styles = [(colour, INK, 0.4) if filled else ("white", GREY, 0.8) for filled in bars["filled"]]
    faces, edges, widths = zip(*styles, strict=True)
    ax.add_collection(PolyCollection(boxes, fc=faces, ec=edges, lw=widths), autolim=False)
    beside = layout.outside(ax, ax.get_yaxis_transform(), -3, 0)
    for y, (label, filled) in enumerate(zip(bars["label"], bars["filled"], strict=True)):
        ink = "black" if filled else GREY
        ax.text(0, y, label, transform=beside, ha="right", va="center", size=FONT, c=ink, **PLAIN)
    low, high = 1.05 * np.array([min(values.min(), 0), max(values.max(), 0)])
    ax.set_xlim(low, high if high > low else 1)
    ax.set_ylim(len(values) - 0.3, -0.7)
    ax.yaxis.set_major_locator(NullLocator())
    if low < 0:
        ax.spines["left"].set_position("zero")
