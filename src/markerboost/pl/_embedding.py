"""The cells on an embedding, coloured by group, for the report."""

import math

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array

from .._inputs.cells import take_labels
from . import _layout as layout
from ._groups import group_colours
from ._layout import FONT, LINE, PLAIN, Margins

_SIDE = 4.6
_MAX_CELLS = 100_000
_LEGEND_ROWS = 30
_SHORT_NAME = 3


def embedding(adata: AnnData, basis: str, groupby: str) -> Axes:
    """Short names stand on their cells. Longer ones get a number there, and a legend."""
    labels = take_labels(adata, groupby).used()
    layout.check_count(len(labels.names), "groups")
    points = np.asarray(adata.obsm[basis], float)[:, :2]
    if points.shape[1] < 2:
        raise ValueError(f"adata.obsm[{basis!r}] has only one column.")
    colours = list(group_colours(adata, groupby, labels.names).values())
    names = list(map(layout.one_line, labels.names))
    numbered = max(map(len, names), default=0) > _SHORT_NAME
    marks = [str(k + 1) for k in range(len(names))] if numbered else names
    legend = [f"{mark}  {name}" for mark, name in zip(marks, names, strict=True)] * numbered
    n_columns = math.ceil(len(legend) / _LEGEND_ROWS)
    pitch = layout.widest(legend) + 0.35
    ax = layout.frame(None, _SIDE, _SIDE, Margins(0.1, 0.2 + n_columns * pitch, 0.1, 0.1))

    placed = np.isfinite(points).all(axis=1)
    # In random order, so that no group covers the others.
    cells = np.random.default_rng(0).permutation(np.flatnonzero(placed))[:_MAX_CELLS]
    palette = to_rgba_array([*colours, "0.85"])
    area = np.clip(25_000 / max(len(cells), 1), 0.5, 20)
    ax.scatter(*points[cells].T, s=area, c=palette[labels.codes[cells]], lw=0)
    tag = {"boxstyle": "round,pad=0.15", "fc": "white", "alpha": 0.8, "lw": 0}
    for code, mark in enumerate(marks):
        members = points[placed & (labels.codes == code)]
        if len(members):
            # The middle of a group that lies in two places may be another group's.
            x, y = members[np.abs(members - np.median(members, axis=0)).sum(axis=1).argmin()]
            ax.text(x, y, mark, ha="center", va="center", size=FONT, bbox=tag, **PLAIN)
    for k, entry in enumerate(legend):
        column, row = divmod(k, math.ceil(len(legend) / n_columns))
        x = 1 + (0.2 + column * pitch) / _SIDE
        y = 1 - (row + 0.5) * LINE / _SIDE
        ax.plot(x, y, "o", ms=5, color=colours[k], transform=ax.transAxes, clip_on=False)
        ax.text(x + 0.1 / _SIDE, y, entry, transform=ax.transAxes, va="center", size=FONT, **PLAIN)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax
