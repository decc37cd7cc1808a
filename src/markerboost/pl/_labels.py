"""What `tl.annotate` made of a query."""

from contextlib import suppress

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from .. import _results, get
from . import _layout as layout
from ._docs import shared_docs
from ._groups import group_colours
from ._layout import CLEAR, FONT, Margins

_BY_CONFIDENCE = {
    "confidence over 0.9": "#08519c",
    "0.7 to 0.9": "#4f9bcb",
    "under 0.7": "#bdd7e7",
}
_BY_STATUS = {
    "unknown type": "#d55e00",
    "mixture": "#f0c04a",
    "too few counts": "#8c8c8c",
    "unassigned": "#333333",  # for results that have no status
}
_WIDTH = 3.2
_ROW = 0.2
_SHOWN_MARKERS = 4


@shared_docs
def labels(
    query: AnnData,
    *,
    key: str = "markerboost_label",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """After `tl.annotate`: draw how sure each label is, and which cells have none.

    Each group has a bar of the cells whose best guess it is, divided by their confidence or by the
    reason why they are unassigned. New populations have bars of their own, with their markers.

    Parameters
    ----------
    key
        The `key_added` of `tl.annotate`.
    {single}
    """
    counts = _count_cells(_results.read_labels(query, key))
    layout.check_count(len(counts), "groups")
    sizes = counts.sum(axis=1)
    notes = sizes.map("{:,}".format)
    # After a subset or a join, the bars are still right.
    with suppress(ValueError):
        for row in get.populations_df(query, key=key).itertuples():
            markers = ", ".join(row.markers.split(", ")[:_SHOWN_MARKERS])
            notes[row.population] += layout.one_line(f"   {markers}; nearest: {row.nearest}")

    names = list(map(layout.one_line, counts.index))
    margins = Margins(layout.widest(names) + 0.3, layout.widest(notes) + 0.25, above=0.7)
    ax = layout.frame(ax, _WIDTH, _ROW * max(len(names), 2), margins)
    rows = np.arange(len(names))
    shares = 100 * counts.div(sizes, axis=0)
    starts = shares.cumsum(axis=1) - shares
    for kind, colour in (_BY_CONFIDENCE | _BY_STATUS).items():
        if kind in _BY_CONFIDENCE or counts[kind].any():
            ax.barh(rows, shares[kind], 0.75, starts[kind], color=colour, label=kind, lw=0)
    ax.set(xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
    layout.number_axis(ax.xaxis, "Cells with this best guess (%)", bins=5)
    layout.name_ticks(ax.yaxis, rows, names, CLEAR)
    layout.names_right(ax, rows, notes.tolist(), 4)
    colours = group_colours(query, key, counts.index.tolist())
    layout.strips(ax, "left", [(row - 0.375, row + 0.375) for row in rows], [*colours.values()])
    ax.grid(visible=False)
    ax.legend(loc="lower left", bbox_to_anchor=(-0.02, 1), ncols=2, fontsize=FONT, frameon=False)
    return layout.finish(ax, show)


def _count_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Groups and then populations × kinds of cells, without empty rows."""
    edges = [-np.inf, 0.7, 0.9, np.inf]
    kinds = pd.cut(cells["confidence"], edges, labels=[*_BY_CONFIDENCE][::-1]).astype(object)
    kinds = kinds.where(cells["label"].notna(), cells.get("status", "unassigned"))
    rows = cells.get("best", cells["label"]).astype("category")
    order = rows.cat.categories.tolist()
    if "population" in cells:
        order += cells["population"].astype("category").cat.categories.tolist()
        rows = cells["population"].astype(object).where(cells["population"].notna(), rows)
    counts = pd.crosstab(rows.astype(object).fillna("no label").to_numpy(), kinds.to_numpy())
    order = [name for name in dict.fromkeys([*order, "no label"]) if name in counts.index]
    return counts.reindex(index=order, columns=[*_BY_CONFIDENCE, *_BY_STATUS], fill_value=0)
