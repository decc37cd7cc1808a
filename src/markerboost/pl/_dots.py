"""The one routine that draws a dot plot, with its labels and legends."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from .._types import Bools, Floats
from . import _layout as layout
from ._layout import CLEAR, FONT, Heading, Margins

MAX_GENES = 1000
# In inches.
_CELL = 0.2
_LEGEND_WIDTH = 1.5
_MIN_HEIGHT = 1.9
# In square points.
_LARGEST_DOT = 130
_OUTLINE: dict[str, Any] = {"edgecolors": "black", "lw": 0.2}


class Marks(NamedTuple):
    """For dots that show changes in place of expression."""

    outlined: Bools  # rows × genes
    colour_title: str
    size_title: str
    room: float  # inches to leave between the plot and its legends


class Dots(NamedTuple):
    means: Floats  # rows × genes
    fractions: Floats | None  # None for values with a sign
    rows: Sequence[Heading]
    genes: Sequence[str]
    runs: Sequence[Heading]  # what consecutive genes have in common
    run_lengths: Sequence[int]
    marks: Marks | None = None


def draw_dots(
    dots: Dots, *, standard_scale: str | None, swap_axes: bool, cmap: Any, ax: Axes | None
) -> dict[str, Axes]:
    """The axes of the plot and of its legends, under scanpy's names."""
    rows = [layout.one_line(row.name) for row in dots.rows]
    genes = list(map(layout.one_line, dots.genes))
    titles = [layout.one_line(run.name) for run in dots.runs]
    edges = np.cumsum([0, *dots.run_lengths])
    if swap_axes:
        x_labels, y_labels = rows, genes
        above = 0.0
        beside = layout.widest(titles) + 0.15
    else:
        x_labels, y_labels = genes, rows
        titles, upright, above = _titles(titles, _CELL * np.diff(edges))
        beside = dots.marks.room if dots.marks else 0.0
    margins = Margins(
        left=layout.widest(y_labels) + 0.25,
        right=beside + _LEGEND_WIDTH,
        below=max(layout.widest(x_labels) + 0.25, 0.7 if dots.marks else 0.35),
        above=0.25 + above,
    )
    height = max(_CELL * (len(y_labels) + 0.6), _MIN_HEIGHT)
    main = layout.frame(ax, _CELL * (len(x_labels) + 0.6), height, margins)
    if ax is not None and not main.figure.figure.get_constrained_layout():
        # Without a layout engine, shrink the plot so that the legends fit in the given axes.
        share = 1 - margins.right / layout.inches_of(main)[0]
        main.set_position(main.get_position().shrunk(max(share, 0.3), 1))

    points = _scatter(main, dots, standard_scale, swap_axes, cmap)
    main.set(xlim=(-0.3, len(x_labels) + 0.3), ylim=(len(y_labels) + 0.3, -0.3))
    main.grid(visible=False)
    row_axis, gene_axis = (main.xaxis, main.yaxis) if swap_axes else (main.yaxis, main.xaxis)
    layout.name_ticks(gene_axis, np.arange(len(genes)) + 0.5, genes)
    layout.name_ticks(row_axis, np.arange(len(rows)) + 0.5, rows, CLEAR)
    row_side, run_side = ("bottom", "right") if swap_axes else ("left", "top")
    row_spans = [(k + 0.05, k + 0.95) for k in range(len(rows))]
    layout.strips(main, row_side, row_spans, [row.colour for row in dots.rows])
    run_spans = list(zip(edges[:-1] + 0.1, edges[1:] - 0.1, strict=True))
    layout.strips(main, run_side, run_spans, [run.colour for run in dots.runs])
    rule: dict[str, Any] = {"colors": "0.88", "lw": 0.5, "zorder": 0}
    if swap_axes:
        layout.names_right(main, np.mean(run_spans, axis=1), titles, CLEAR)
        main.hlines(edges[1:-1], 0, 1, transform=main.get_yaxis_transform(), **rule)
    else:
        layout.names_above(main, np.mean(run_spans, axis=1), titles, CLEAR, upright=upright)
        main.vlines(edges[1:-1], 0, 1, transform=main.get_xaxis_transform(), **rule)

    title = f"{'Scaled mean' if standard_scale else 'Mean'} expression\nin group"
    size_title = "Fraction of cells\nin group (%)"
    if dots.marks:
        title, size_title = dots.marks.colour_title, dots.marks.size_title
    axes = {"mainplot_ax": main, "color_legend_ax": _colour_legend(main, points, title, beside)}
    if dots.fractions is not None:
        axes["size_legend_ax"] = _size_legend(main, size_title, beside)
    return axes


def _titles(names: list[str], widths: Floats) -> tuple[list[str], bool, float]:
    """Titles over runs of genes, whether they must stand upright, and the height they take."""
    titles = [
        layout.wrapped(name, width, FONT, break_words=False)
        for name, width in zip(names, widths, strict=True)
    ]
    lines = [title.splitlines() for title in titles]
    if max(map(len, lines)) <= 3 and (np.array(list(map(layout.widest, lines))) <= widths).all():
        return titles, False, layout.LINE * max(map(len, lines))
    return names, True, layout.widest(names)


def _scatter(ax: Axes, dots: Dots, scale: str | None, swap_axes: bool, cmap: Any) -> PathCollection:
    means = dots.means
    norm = Normalize()
    default_cmap = "Reds"
    if scale is not None:
        along = 0 if scale == "var" else 1
        spans = np.ptp(means, axis=along, keepdims=True)
        means = (means - means.min(axis=along, keepdims=True)) / np.where(spans > 0, spans, 1)
    limit = 1.0
    if (dots.fractions is None or dots.marks) and scale is None:
        # A rare type's markers have z-scores so large that all others would fade beside them.
        limit = float(np.median(np.nanmax(np.abs(means), axis=0))) or 1.0
        norm = Normalize(-limit, limit)
        default_cmap = "RdBu_r"
    shares = (np.abs(means) / limit).clip(0.15, 1) if dots.fractions is None else dots.fractions
    rows, genes = np.indices(means.shape).reshape(2, -1) + 0.5
    x, y = (rows, genes) if swap_axes else (genes, rows)
    areas = _area(shares.ravel())
    outline = _OUTLINE
    if dots.marks:
        outline = {"edgecolors": np.where(dots.marks.outlined, "black", "0.8").ravel(), "lw": 0.7}
    return ax.scatter(x, y, areas, means.ravel(), cmap=cmap or default_cmap, norm=norm, **outline)


def _area(fractions: Floats) -> Floats:
    """In square points, growing as in scanpy's dot plot."""
    return _LARGEST_DOT * fractions**1.5


def _legend(ax: Axes, beside: float, above: float, height: float, title: str) -> Axes:
    """Axes at some inches from the lower right corner of the plot."""
    corner = ScaledTranslation(1, 0, ax.transAxes)  # type: ignore[arg-type]
    box = beside + 0.2, above, _LEGEND_WIDTH - 0.35, height
    inset = ax.inset_axes(box, transform=ax.figure.dpi_scale_trans + corner)
    inset.set_title(title, size=FONT, y=1.0, **layout.PLAIN)
    inset.tick_params(labelsize=FONT)
    return inset


def _colour_legend(ax: Axes, points: PathCollection, title: str, beside: float) -> Axes:
    bar = _legend(ax, beside, 0, 0.12, title)
    clipped = np.nanmax(np.abs(np.asarray(points.get_array()))) > points.get_clim()[1]
    extend = "both" if clipped else "neither"
    ax.figure.colorbar(points, bar, orientation="horizontal", ticks=MaxNLocator(3), extend=extend)
    return bar


def _size_legend(ax: Axes, title: str, beside: float) -> Axes:
    key = _legend(ax, beside, 1.0, 0.25, title)
    shares = np.arange(20, 101, 20)
    key.scatter(shares, np.zeros(5), _area(shares / 100), "grey", **_OUTLINE)
    key.set(xlim=(10, 110), xticks=shares, yticks=[], frame_on=False)
    key.grid(visible=False)
    return key
