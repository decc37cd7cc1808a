"""The cells on an embedding, coloured by group, for the report."""

import math
from collections.abc import Sequence
from itertools import count, product
from string import ascii_uppercase

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patheffects import withStroke

from .._inputs.cells import take_labels
from .._types import Floats
from . import _layout as layout
from ._groups import group_colours
from ._layout import FONT, LINE, PLAIN, Margins

_SIDE = 4.6
_MAX_CELLS = 100_000
_LEGEND_ROWS = 30
_SHORT_NAME = 3


def embedding(adata: AnnData, basis: str, groupby: str) -> Axes:
    """Short names stand on their cells. Longer ones get a key there, and a legend."""
    labels = take_labels(adata, groupby).used()
    layout.check_count(len(labels.names), "groups")
    points = np.asarray(adata.obsm[basis], float)[:, :2]
    if points.shape[1] < 2:
        raise ValueError(f"adata.obsm[{basis!r}] has only one column.")
    colours = list(group_colours(adata, groupby, labels.names).values())
    names = list(map(layout.one_line, labels.names))
    marks = _marks(names)
    entries = zip(marks, names, strict=True)
    legend = [name if mark == name else f"{mark}: {name}" for mark, name in entries]
    legend = [] if marks == names else legend
    n_columns = math.ceil(len(legend) / _LEGEND_ROWS)
    pitch = layout.widest(legend) + 0.35
    ax = layout.frame(None, _SIDE, _SIDE, Margins(0.1, 0.2 + n_columns * pitch, 0.1, 0.1))

    placed = np.isfinite(points).all(axis=1)
    if not placed.any():
        raise ValueError(f"adata.obsm[{basis!r}] holds no coordinates.")
    # In inches, so that the marks can be kept apart.
    low = points[placed].min(axis=0)
    high = points[placed].max(axis=0)
    points = (points - (low + high) / 2) * (_SIDE - 0.5) / ((high - low).max() or 1)
    # In random order, so that no group covers the others.
    cells = np.random.default_rng(0).permutation(np.flatnonzero(placed))[:_MAX_CELLS]
    palette = to_rgba_array([*colours, "0.85"])
    area = np.clip(25_000 / max(len(cells), 1), 0.5, 20)
    ax.scatter(points[cells, 0], points[cells, 1], s=area, c=palette[labels.codes[cells]], lw=0)
    _mark_groups(ax, marks, [points[placed & (labels.codes == k)] for k in range(len(marks))])
    for k, entry in enumerate(legend):
        column, row = divmod(k, math.ceil(len(legend) / n_columns))
        x = 1 + (0.2 + column * pitch) / _SIDE
        y = 1 - (row + 0.5) * LINE / _SIDE
        ax.plot(x, y, "o", ms=5, color=colours[k], transform=ax.transAxes, clip_on=False)
        ax.text(x + 0.1 / _SIDE, y, entry, transform=ax.transAxes, va="center", size=FONT, **PLAIN)
    ax.set(xlim=(-_SIDE / 2, _SIDE / 2), ylim=(-_SIDE / 2, _SIDE / 2))
    ax.set_axis_off()
    return ax


def _marks(names: Sequence[str]) -> list[str]:
    """The keys are letters if numbers would be taken for those of clusters."""
    keys = (str(number) for number in count(1))
    if any(name[:1].isdigit() for name in names):
        keys = ("".join(key) for n in count(1) for key in product(ascii_uppercase, repeat=n))
    free = (key for key in keys if key not in names)
    return [name if len(name) <= _SHORT_NAME else next(free) for name in names]


def _mark_groups(ax: Axes, marks: Sequence[str], groups: Sequence[Floats]) -> None:
    """Each mark takes the nearest place that covers no other mark, and no tiny group."""
    present = [(mark, points) for mark, points in zip(marks, groups, strict=True) if len(points)]
    centres = []
    taken = [np.full(2, np.inf)]
    for _, points in present:
        distances = np.abs(points - np.median(points, axis=0)).sum(axis=1)
        # The middle of a group that lies in two places may be another group's.
        centres.append(points[distances.argmin()])
        if np.median(distances) < LINE / 2:
            taken.append(centres[-1])
    room = np.array([layout.widest(marks) + 0.02, LINE])
    turns = np.arange(200)
    spiral = 0.045 * np.sqrt(turns)[:, None] * np.c_[np.cos(2.4 * turns), np.sin(2.4 * turns)]
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for (mark, _), centre in zip(present, centres, strict=True):
        places = centre + spiral
        covers = (np.abs(places[:, None] - np.array(taken)) < room).all(axis=2).any(axis=1)
        place = places[covers.argmin()]
        taken.append(place)
        ax.plot(*np.c_[centre, place], color=layout.GREY, lw=0.4)
        x, y = place
        ax.text(x, y, mark, ha="center", va="center", size=FONT, path_effects=halo, **PLAIN)
