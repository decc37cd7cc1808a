"""The one routine that draws coefficient paths."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.optimize import isotonic_regression

from .. import _checks
from .._types import Floats
from . import _layout as layout
from ._layout import FONT, LINE, PLAIN, Heading, Margins

_WIDTH = 2.1
_HEIGHT = 1.8
_LEADER = 0.2  # the line from the end of a path to its label
# Dark enough to read as text.
_COLOURS = [
    "#1f77b4",
    "#d95f02",
    "#1b9e4b",
    "#d62728",
    "#7b4fb0",
    "#8c564b",
    "#d63fa0",
    "#8a8a00",
    "#0e9aa7",
    "#222222",
]


class PathPanel(NamedTuple):
    heading: Heading
    path: Floats  # steps × genes, the most important gene first
    names: Sequence[Any]


def draw_panels(
    panels: Sequence[PathPanel],
    quantity: str,
    n_labels: int,
    ncols: int | None,
    ax: Axes | None = None,
) -> list[Axes]:
    _checks.whole_number("n_labels", n_labels, least=0)
    labels = [list(map(layout.one_line, panel.names[:n_labels])) for panel in panels]
    heights = [max(_HEIGHT, LINE * max(map(len, labels)))] * len(panels)
    margins = Margins(right=_LEADER + 0.1 + max(map(layout.widest, labels)))
    headings = [panel.heading for panel in panels]
    axes = layout.grid(headings, _WIDTH, heights, margins, ncols=ncols, ax=ax)
    for panel_ax, panel, names in zip(axes, panels, labels, strict=True):
        if panel.path.size:
            _draw_lines(panel_ax, panel.path, names)
            layout.number_axis(panel_ax.xaxis, "Step", integer=True)
            layout.number_axis(panel_ax.yaxis, quantity, bins=5)
        else:
            layout.note(panel_ax, "No genes", panel.heading.reason)
    return axes


def _draw_lines(ax: Axes, path: Floats, labels: Sequence[str]) -> None:
    width, height = layout.inches_of(ax)
    path = np.vstack([np.zeros(path.shape[1]), path])
    steps = np.arange(len(path))
    n = len(labels)
    colours = [_COLOURS[j % len(_COLOURS)] for j in range(n)]
    margin = 0.04 * np.ptp(path)
    low = path.min() - margin
    high = path.max() + margin
    ax.set_xlim(0, steps[-1])
    ax.set_ylim(low, high)
    if unlabelled := [np.column_stack([steps, line]) for line in path.T[n:]]:
        grey = LineCollection(unlabelled, colors="0.8", linewidths=0.7, zorder=1)
        ax.add_collection(grey, autolim=False)

    ends = (path[-1, :n] - low) / (high - low)
    places = _spread(ends, min(LINE / height, 1 / max(n, 1)))
    x = 1 + _LEADER / width
    style = {"transform": ax.transAxes, "va": "center", "size": FONT, **PLAIN}
    for j, label in enumerate(labels):
        ax.plot(steps, path[:, j], color=colours[j], linewidth=1.3, zorder=3 - j / n)
        ax.text(x, places[j], label, c=colours[j], **style)
    leaders = [[(1, end), (x - 0.015, place)] for end, place in zip(ends, places, strict=True)]
    thin = LineCollection(leaders, colors=colours, linewidths=0.5, transform=ax.transAxes)
    ax.add_collection(thin, autolim=False).set_clip_on(False)


def _spread(wanted: Floats, gap: float) -> Floats:
    """The nearest heights within 0 to 1 that keep their order and lie `gap` apart."""
    order = np.argsort(wanted, kind="stable")
    stack = gap * np.arange(len(wanted))
    places = np.empty(len(wanted))
    if len(wanted):
        fitted = isotonic_regression(wanted[order] - stack).x
        places[order] = np.clip(fitted, gap / 2, 1 - gap / 2 - stack[-1]) + stack
    return places
