"""What the plots share: sizes, text and frames.

Layouts are worked out in inches from the text they must hold. So labels cannot collide, and no
layout engine has to run.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation, Transform

from .. import _checks

MAX_PANELS = 400
# Fonts are in points; other lengths are in inches unless they say otherwise.
FONT = 8
TITLE_FONT = 9
LINE = 1.35 * FONT / 72
# Room for an axis with numbers and a label.
LEFT = 0.7
BELOW = 0.55
INK = "0.15"
GREY = "0.45"
# Users' names are never read as formulas.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
# In points: the thickness of a strip of group colour, and how far text must stand off to clear it.
_STRIP = 4
CLEAR = 9
_MAX_LETTERS = 60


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


class TooLargeError(ValueError):
    """There is more to draw than a figure can hold."""


def check_count(n: int, what: str = "panels") -> None:
    if n > MAX_PANELS:
        raise TooLargeError(
            f"There are {n:,} {what}; the limit is {MAX_PANELS}. Draw fewer groups."
        )


def one_line(name: Any) -> str:
    """A name as a label. A very long one loses its middle."""
    text = " ".join(str(name).splitlines())
    half = _MAX_LETTERS // 2
    return text if len(text) <= _MAX_LETTERS else f"{text[:half]}…{text[1 - half :]}"


def widest(texts: Iterable[str], size: float = FONT) -> float:
    """The width of the widest text, in inches."""
    texts = list(texts)
    font = FontProperties(size=size)
    # Adding up letters is many times faster than setting each text.
    widths = {letter: _advance(letter, font) for letter in set().union(*texts)}
    return 1.08 / 72 * max((sum(map(widths.__getitem__, text)) for text in texts), default=0.0)


@lru_cache(maxsize=4096)
def _advance(letter: str, font: FontProperties) -> float:
    """A letter's width in points, measured between two bars so that its blank sides count."""
    within, bars = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{letter}|", "||")
    )
    return within - bars


def inches_of(ax: Axes) -> tuple[float, float]:
    return ax.bbox.width / ax.figure.dpi, ax.bbox.height / ax.figure.dpi


def frame(ax: Axes | None, width: float, height: float, margins: Margins) -> Axes:
    """The user's axes, or else new ones of this size in a new figure."""
    if ax is not None:
        if not isinstance(ax, Axes):
            raise TypeError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
        return ax
    left, right, below, above = margins
    page_width = left + width + right
    page_height = below + height + above
    figure = plt.figure(figsize=(page_width, page_height), layout="none")
    figure.subplots_adjust(
        left / page_width, below / page_height, 1 - right / page_width, 1 - above / page_height
    )
    return figure.add_subplot()


def grid(
    headings: Sequence[Heading],
    width: float,
    heights: Sequence[float],
    margins: Margins,
    *,
    ncols: int | None,
    ax: Axes | None,
    footer: float = 0.0,
) -> list[Axes]:
    """A titled panel per heading, in rows that line up at the top. `footer` is room below them."""
    n = len(headings)
    if ncols is None:
        ncols = n if n <= 4 else math.ceil(n / math.isqrt(n))
    ncols = min(_checks.whole_number("ncols", ncols, least=1), n)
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
        page_width = pitch * ncols
        page_height = ends[-1] + margins.below + footer
        figure = plt.figure(figsize=(page_width, page_height), layout="none")
        axes = []
        for k, height in enumerate(heights):
            row, column = divmod(k, ncols)
            x = column * pitch + margins.left
            y = page_height - ends[row] + tallest[row] - height
            box = x / page_width, y / page_height, width / page_width, height / page_height
            axes.append(figure.add_axes(box))

    for panel, title, heading in zip(axes, titles, headings, strict=True):
        pad = 4 if heading.colour is None else CLEAR + 1
        # Without `y`, matplotlib measures every label to place the title, which is slow.
        panel.set_title(title, fontsize=TITLE_FONT, loc="center", y=1.0, pad=pad, **PLAIN)
        if heading.colour is not None:
            strips(panel, "top", [(0, 1)], [heading.colour], panel.transAxes)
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
    ax: Axes,
    side: str,
    spans: Iterable[tuple[float, float]],
    colours: Sequence[Any],
    transform: Transform | None = None,
) -> None:
    """Strips of group colour along one side of the axes. Spans are in data units by default."""
    edge = float(side in ("top", "right"))
    offset = (_STRIP / 2 + 2) * (1 if edge else -1)
    if side in ("left", "right"):
        lines = [[(edge, a), (edge, b)] for a, b in spans]
        transform = outside(ax, transform or ax.get_yaxis_transform(), offset, 0)
    else:
        lines = [[(a, edge), (b, edge)] for a, b in spans]
        transform = outside(ax, transform or ax.get_xaxis_transform(), 0, offset)
    collection = LineCollection(
        lines, colors=colours, linewidths=_STRIP, capstyle="butt", transform=transform
    )
    # Snapped to pixels, the ends of a strip would move off its row.
    collection.set_snap(False)
    ax.add_collection(collection, autolim=False).set_clip_on(False)


def name_ticks(axis: Axis, places: Any, names: Sequence[str], pad: float = 3) -> None:
    """Names along an axis; on the x axis they stand upright."""
    axis.set_tick_params(length=0, pad=pad)
    turn: dict[str, Any] = {"rotation": 90} if axis is axis.axes.xaxis else {"va": "center"}
    axis.set_ticks(places, names, size=FONT, **turn, **PLAIN)


def names_above(ax: Axes, places: Any, names: Sequence[str], pad: float, *, upright: bool) -> None:
    style = {"ha": "center", "va": "bottom", "size": FONT, "rotation": 90 * upright, **PLAIN}
    above = outside(ax, ax.get_xaxis_transform(), 0, pad)
    for x, name in zip(places, names, strict=True):
        ax.text(x, 1, name, transform=above, **style)


def names_right(ax: Axes, places: Any, names: Sequence[str], pad: float) -> None:
    right = outside(ax, ax.get_yaxis_transform(), pad, 0)
    for y, name in zip(places, names, strict=True):
        ax.text(1, y, name, transform=right, va="center", size=FONT, **PLAIN)


def number_axis(axis: Axis, label: str, *, bins: int = 4, integer: bool = False) -> None:
    ax = axis.axes
    axis.set_label_text(label, size=FONT)
    # A fixed place keeps the label within the margins.
    if axis is ax.xaxis:
        axis.set_label_coords(0.5, 0, outside(ax, ax.transAxes, 0, -20))
    else:
        axis.set_label_coords(0, 0.5, outside(ax, ax.transAxes, -34, 0))
        # A power of ten goes above the label, clear of the title and the ticks.
        axis.get_offset_text().set_x((0.04 - LEFT) / inches_of(ax)[0])
    axis.set_major_locator(MaxNLocator(bins, integer=integer, steps=[1, 2, 5, 10]))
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


def finish[T](axes: T, show: bool | None) -> T | None:
    """Show the figure, or else return its axes."""
    if show is None:
        # Imported here, since scanpy takes seconds to load and the commands do not need it.
        import scanpy as sc

        show = sc.settings.autoshow
    if not show:
        return axes
    plt.show()
    return None
