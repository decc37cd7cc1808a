"""What the plots share: sizes, text and frames.

Layouts are worked out in inches from the text they must hold. So labels cannot collide, and no
layout engine has to run.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, Transform

from .._inputs import options

T = TypeVar("T")

FONT, TITLE_FONT = 8, 9
LINE = 1.35 * FONT / 72
# Room for an axis with numbers and a label.
LEFT, BELOW = 0.7, 0.55
INK, GREY = "0.15", "0.45"
# Users' names are never read as formulas.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# In points: the thickness of a strip of group colour, and how far text must keep off to clear it.
_STRIP, CLEAR = 4, 9
_LONGEST = 60


class Margins(NamedTuple):
    left: float = LEFT
    right: float = 0.25
    below: float = BELOW
    above: float = 0.15


class Heading(NamedTuple):
    """What a panel is about."""

    name: Any
    colour: Any = None
    reason: str = ""  # why it has no genes


def one_line(name: Any) -> str:
    """A name as a label. A very long one loses its middle."""
    text = " ".join(str(name).splitlines())
    half = _LONGEST // 2
    return text if len(text) <= _LONGEST else f"{text[:half]}…{text[1 - half :]}"


def widest(texts: Iterable[str], size: float = FONT) -> float:
    """In inches."""
    texts, font = list(texts), FontProperties(size=size)
    # Adding up letters is many times faster than setting each text.
    widths = {letter: _advance(letter, font) for letter in set().union(*texts)}
    return 1.08 / 72 * max((sum(map(widths.__getitem__, text)) for text in texts), default=0.0)


@lru_cache(maxsize=4096)
def _advance(letter: str, font: FontProperties) -> float:
    """In points. Between two bars, the blank sides of a letter count too."""
    within, bars = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{letter}|", "||")
    )
    return within - bars


def inches_of(ax: Axes) -> tuple[float, float]:
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def frame(ax: Axes | None, width: float, height: float, margins: Margins) -> Axes:
    """The user's axes, or else new ones of this size in a figure of their own."""
    if ax is not None:
        if not isinstance(ax, Axes):
            raise TypeError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
        return ax
    left, right, below, above = margins
    across, up = left + width + right, below + height + above
    figure = plt.figure(figsize=(across, up), layout="none")
    figure.subplots_adjust(left / across, below / up, 1 - right / across, 1 - above / up)
    return figure.add_subplot()


def grid(
    headings: Sequence[Heading], width: float, heights: Sequence[float], margins: Margins,
    ncols: int | None, ax: Axes | None, footer: float = 0.0,
) -> list[Axes]:  # fmt: skip
    """A titled panel per heading, in rows that line up at the top. `footer` is room below them."""
    n = len(headings)
    if ncols is None:
        ncols = n if n <= 4 else math.ceil(n / math.isqrt(n))
    ncols = min(options.whole_number("ncols", ncols, least=1), n)
    titles = [wrapped(str(heading.name), width + 0.3, TITLE_FONT) for heading in headings]

    if ax is not None:
        if n > 1:
            raise ValueError(f"ax holds one group, but there are {n:,}. Choose one with groups=.")
        axes = [frame(ax, width, heights[0], margins)]
    else:
        rows = [slice(start, start + ncols) for start in range(0, n, ncols)]
        n_lines = np.array([max(title.count("\n") + 1 for title in titles[row]) for row in rows])
        tallest = np.array([max(heights[row]) for row in rows])
        ends = np.cumsum(margins.above + 0.1 + 1.3 * TITLE_FONT / 72 * n_lines + tallest)
        ends += margins.below * np.arange(len(rows))
        pitch = margins.left + width + margins.right
        across, up = pitch * ncols, ends[-1] + margins.below + footer
        figure, axes = plt.figure(figsize=(across, up), layout="none"), []
        for k, height in enumerate(heights):
            row, column = divmod(k, ncols)
            x, y = column * pitch + margins.left, up - ends[row] + tallest[row] - height
            axes.append(figure.add_axes((x / across, y / up, width / across, height / up)))

    for own, title, heading in zip(axes, titles, headings, strict=True):
        # A given height spares matplotlib a slow search for one.
        pad = 4 if heading.colour is None else CLEAR + 1
        own.set_title(title, fontsize=TITLE_FONT, loc="center", y=1.0, pad=pad, **PLAIN)
        if heading.colour is not None:
            strips(own, "top", [(0, 1)], [heading.colour], own.transAxes)
    return axes


def wrapped(title: str, width: float, size: float, *, break_words: bool = True) -> str:
    """In lines of at most `width` inches, as far as that can be done."""
    for columns in range(40, 3, -2):
        lines = textwrap.wrap(title, columns, break_long_words=break_words)
        if widest(lines, size) <= width:
            break
    return "\n".join(lines)


def outside(ax: Axes, transform: Transform, x: float, y: float) -> Transform:
    """`transform`, moved by some points."""
    return transform + ScaledTranslation(x / 72, y / 72, ax.figure.dpi_scale_trans)


def strips(
    ax: Axes, side: str, spans: Iterable[tuple[float, float]], colours: Sequence[Any],
    transform: Transform | None = None,
) -> None:  # fmt: skip
    """Strips of group colour along the left, bottom or top. Spans are in data units by default."""
    off = _STRIP / 2 + 2
    if side == "left":
        lines = [[(0.0, a), (0.0, b)] for a, b in spans]
        transform = outside(ax, transform or ax.get_yaxis_transform(), -off, 0)
    else:
        y = float(side == "top")
        lines = [[(a, y), (b, y)] for a, b in spans]
        transform = outside(ax, transform or ax.get_xaxis_transform(), 0, off if y else -off)
    collection = LineCollection(
        lines, colors=colours, linewidths=_STRIP, capstyle="butt", transform=transform
    )
    ax.add_collection(collection, autolim=False).set_clip_on(False)


def name_ticks(axis: Axis, places: Any, names: Sequence[str], pad: float = 3) -> None:
    """Names along an axis; on the x axis they stand upright."""
    axis.set_tick_params(length=0, pad=pad)
    rotation = 90 if axis is axis.axes.xaxis else 0
    axis.set_ticks(places, names, size=FONT, rotation=rotation, **PLAIN)


def names_above(ax: Axes, places: Any, names: Sequence[str], pad: float, *, upright: bool) -> None:
    style = {"ha": "center", "va": "bottom", "size": FONT, "rotation": 90 * upright, **PLAIN}
    above = outside(ax, ax.get_xaxis_transform(), 0, pad)
    for x, name in zip(places, names, strict=True):
        ax.text(x, 1, name, transform=above, **style)


class _TicksInView(MaxNLocator):
    """Ticks are the dearest part of a panel, and matplotlib also makes those that it will hide."""

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks = np.asarray(super().tick_values(vmin, vmax))
        return ticks[np.abs(ticks - (vmin + vmax) / 2) <= abs(vmax - vmin) * (0.5 + 1e-9)]


def number_axis(axis: Axis, label: str, *, bins: int = 4, integer: bool = False) -> None:
    ax = axis.axes
    axis.set_label_text(label, size=FONT)
    # As for titles, a given place spares a search.
    if axis is ax.xaxis:
        axis.set_label_coords(0.5, 0, outside(ax, ax.transAxes, 0, -20))
    else:
        axis.set_label_coords(0, 0.5, outside(ax, ax.transAxes, -34, 0))
        # A power of ten goes above the label, clear of the title and the ticks.
        axis.get_offset_text().set_x((0.04 - LEFT) / inches_of(ax)[0])
    axis.set_major_locator(_TicksInView(bins, integer=integer, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="x" if axis is ax.xaxis else "y", scilimits=(-3, 4))
    axis.get_offset_text().set_fontsize(FONT)
    axis.set_tick_params(labelsize=FONT, length=3, gridOn=False)
    ax.spines[["top", "right"]].set_visible(False)


def note(ax: Axes | None, text: str, reason: str = "") -> Axes:
    """Say why there is nothing to draw."""
    ax = frame(ax, 2.5, 1.0, Margins(0.1, 0.1, 0.1, 0.1))
    text = "\n".join([text, *textwrap.wrap(reason, 28)])
    ax.text(
        0.5, 0.5, text, transform=ax.transAxes, ha="center", va="center", size=FONT, c=GREY, **PLAIN
    )
    ax.set_axis_off()
    return ax


def finish(axes: T, show: bool) -> T | None:
    if not show:
        return axes
    plt.show()
    return None
