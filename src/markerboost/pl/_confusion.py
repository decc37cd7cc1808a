"""The held-out confusion matrix."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from .. import _checks, _results, get
from .._inputs.cells import select_names
from .._results.trees import in_tree_order
from . import _layout as layout
from ._docs import shared_docs
from ._groups import result_colours
from ._layout import CLEAR, FONT, INK, Margins, check_count

# Above this many groups, squares hold no numbers and are only as high as a line of text.
_MAX_NUMBERED = 100
_SMALL_SQUARE = 0.125
_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


@shared_docs
def confusion(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    counts: bool = False,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """After `tl.evaluate` or `tl.panel`: draw what each group's held-out cells were taken for.

    Shades and numbers are percentages of all the cells of a row's group, so a row adds up to less
    than 100 if `groups` leaves some out. Numbers are left out where they round to 0 or do not fit.
    After `tl.tree`, the groups are in the order of the tree.

    Parameters
    ----------
    {key}
    {groups}
    counts
        Write numbers of cells in place of percentages.
    {single}
    """
    result = _results.read(adata, key)
    check_count(len(result.select(groups)), "groups")
    table = get.confusion_df(adata, key=key)
    names = select_names(
        groups, in_tree_order(adata, result.params["groupby"], table.index.tolist())
    )
    n = len(names)
    cells = table.loc[names, names].to_numpy()
    percent = 100 * cells / table.loc[names].sum(axis=1).to_numpy().clip(1)[:, None]
    numbers = cells if _checks.flag("counts", counts) else percent.round().astype(int)
    labels = list(map(layout.one_line, names))
    colours = result_colours(adata, key, names)

    font = FONT - (1 if n <= 20 else 2)
    needed = layout.widest([str(numbers.max())], font)
    pitch = max(needed + 0.02, 0.3 if n <= 20 else 0.2) if n <= _MAX_NUMBERED else _SMALL_SQUARE
    side = max(n * pitch, 1.4)
    room = layout.widest(labels) + 0.5
    ax = layout.frame(ax, side, side, Margins(left=room, right=0.85, below=room))
    # Most squares are empty, and an image would be resampled to every pixel of the page.
    rows, columns = np.nonzero(percent)
    corners = np.column_stack([columns, rows])[:, None] + _SQUARE
    squares = PolyCollection(list(corners), array=percent[rows, columns], cmap="Blues", lw=0)
    squares.set_clim(0, 100)
    ax.add_collection(squares, autolim=False)
    ax.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5), aspect=1, facecolor=squares.cmap(0.0))
    if min(layout.inches_of(ax)) / n >= needed:
        for y, x in np.argwhere(numbers):
            ink = "white" if percent[y, x] > 55 else INK
            ax.text(x, y, str(numbers[y, x]), ha="center", va="center", size=font, c=ink)

    spans = [(k - 0.45, k + 0.45) for k in range(n)]
    for axis, edge, title in ((ax.xaxis, "bottom", "Predicted"), (ax.yaxis, "left", "True")):
        layout.name_ticks(axis, range(n), labels, CLEAR)
        layout.strips(ax, edge, spans, list(colours.values()))
        axis.set_label_text(f"{title} group", size=FONT)
    ax.grid(visible=False)
    height = min(1.4 / side, 1)
    scale = ax.inset_axes((1 + 0.12 / side, 1 - height, 0.1 / side, height))
    bar = ax.figure.colorbar(squares, cax=scale, ticks=[0, 50, 100])
    bar.set_label("Cells of the group (%)", size=FONT)
    scale.tick_params(labelsize=FONT, length=3)
    return layout.finish(ax, show)
