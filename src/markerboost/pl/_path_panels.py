"""The one routine that draws coefficient paths.

The layout is worked out in inches from the text it must hold, so labels cannot collide.
"""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from scipy.optimize import isotonic_regression

from .._inputs import options
from .._types import Floats

MAX_PANELS = 400
_FONT, _TITLE_FONT = 8, 10
_LINE = 1.35 * _FONT / 72
_WIDTH, _HEIGHT, _LEFT, _BELOW, _LEADER = 2.1, 1.8, 0.7, 0.55, 0.2
# Dark enough to read as text.
_COLOURS = [
    "#1f77b4", "#d95f02", "#1b9e4b", "#d62728", "#7b4fb0",
    "#8c564b", "#d63fa0", "#8a8a00", "#0e9aa7", "#222222",
]  # fmt: skip
# Users' names are never read as formulas.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


class Panel(NamedTuple):
    title: Any
    path: Floats  # steps × genes, the most important gene first
    names: Sequence[Any]
    reason: str = ""  # why there are no genes


def draw_panels(panels: Sequence[Panel], n_labels: int, ncols: int | None) -> list[Axes]:
    options.whole_number("n_labels", n_labels, least=0)
    if len(panels) > MAX_PANELS:
        raise ValueError(
            f"There are {len(panels):,} panels; the limit is {MAX_PANELS}. Draw fewer groups."
        )
    if ncols is None:
        ncols = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    ncols = min(options.whole_number("ncols", ncols, least=1), len(panels))
    nrows = math.ceil(len(panels) / ncols)

    labels = [[" ".join(str(name).splitlines()) for name in p.names[:n_labels]] for p in panels]
    titles = [textwrap.fill(str(panel.title), 28) for panel in panels]
    height = max(_HEIGHT, _LINE * max(map(len, labels)))
    right = _LEADER + 0.1 + max((_inches(text) for own in labels for text in own), default=0.0)
    above = 0.2 + 1.25 * _TITLE_FONT / 72 * max(title.count("\n") + 1 for title in titles)
    cell = np.array([_LEFT + _WIDTH + max(right, 0.5), _BELOW + height + above])
    size = cell * [ncols, nrows]

    figure = plt.figure(figsize=tuple(size), layout="none")
    axes = []
    for k, panel in enumerate(panels):
        row, column = divmod(k, ncols)
        corner = cell * [column, nrows - 1 - row] + [_LEFT, _BELOW]
        ax = figure.add_axes((*corner / size, *[_WIDTH, height] / size))
        # A given height spares matplotlib a slow search for one.
        ax.set_title(titles[k], fontsize=_TITLE_FONT, loc="center", y=1.0, **_PLAIN)
        if panel.path.size:
            _draw_lines(ax, panel.path, labels[k], height)
        else:
            text = textwrap.fill(panel.reason, 30)
            ax.text(0.5, 0.5, f"No genes\n{text}", ha="center", va="center", size=_FONT, c="0.4")
            ax.set_axis_off()
        axes.append(ax)
    return axes


def _draw_lines(ax: Axes, path: Floats, labels: Sequence[str], height: float) -> None:
    path = np.vstack([np.zeros(path.shape[1]), path])
    steps, n = np.arange(len(path)), len(labels)
    colours = [_COLOURS[j % len(_COLOURS)] for j in range(n)]
    margin = 0.04 * np.ptp(path)
    low, high = path.min() - margin, path.max() + margin
    ax.set(xlim=(0, steps[-1]), ylim=(low, high))
    ax.set_autoscale_on(False)
    rest = [np.column_stack([steps, line]) for line in path.T[n:]]
    ax.add_collection(LineCollection(rest, colors="0.8", linewidths=0.7, zorder=1))

    ends = (path[-1, :n] - low) / (high - low)
    places, x = _spread(ends, _LINE / height), 1 + _LEADER / _WIDTH
    for j, label in enumerate(labels):
        ax.plot(steps, path[:, j], color=colours[j], lw=1.3, zorder=3 - j / n)
        ax.text(
            x, places[j], label, transform=ax.transAxes, va="center", size=_FONT, c=colours[j],
            **_PLAIN,
        )  # fmt: skip
    leaders = [[(1, end), (x - 0.015, place)] for end, place in zip(ends, places, strict=True)]
    lines = LineCollection(leaders, colors=colours, linewidths=0.5, transform=ax.transAxes)
    ax.add_collection(lines, autolim=False).set_clip_on(False)

    ax.set_xlabel("Step", size=_FONT + 1)
    ax.set_ylabel("Coefficient", size=_FONT + 1)
    ax.xaxis.set_label_coords(0.5, -0.28 / height)
    ax.yaxis.set_label_coords(-0.5 / _WIDTH, 0.5)
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="y", scilimits=(-3, 4))
    ax.yaxis.get_offset_text().set_fontsize(_FONT)
    ax.tick_params(labelsize=_FONT)
    ax.grid(visible=False)
    ax.spines[["top", "right"]].set_visible(False)


def _spread(wanted: Floats, gap: float) -> Floats:
    """The nearest heights within 0 to 1 that keep their order and lie `gap` apart."""
    order, stack = np.argsort(wanted, kind="stable"), gap * np.arange(len(wanted))
    places = np.empty(len(wanted))
    if len(wanted):
        fitted = isotonic_regression(wanted[order] - stack).x
        places[order] = np.clip(fitted, gap / 2, 1 - gap / 2 - stack[-1]) + stack
    return places


def _inches(text: str) -> float:
    font = FontProperties(size=_FONT)
    return 1.05 * text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72
