"""A dot plot of the signatures, on the matrix that was fitted."""

from typing import Any, Literal

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from .. import _results, get
from .._inputs import options
from .._inputs.cells import take_labels
from .._results.unchanged import marker_means
from .._types import Floats
from . import _layout as layout
from ._docs import shared_docs
from ._groups import group_colours, headings
from ._layout import CLEAR, FONT, MAX_PANELS, Margins

# In inches.
_CELL = 0.2
_LEGEND_WIDTH = 1.5
_MIN_HEIGHT = 1.9
# In square points.
_LARGEST_DOT = 130
_DEFAULT_GENES = 60
_MAX_GENES = 1000


@shared_docs
def dotplot(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_genes: int | None = None,
    groupby: str | None = None,
    standard_scale: Literal["var", "group"] | None = None,
    cmap: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> dict[str, Axes] | None:
    """Draw the best genes of each signature as scanpy's dot plot does, on the fitted matrix.

    That is the fit's layer or `.raw`, log-normalised if it holds counts. Cells and genes may have
    been dropped or reordered since, and counts log-normalised to any sum; other changes to the
    values are an error. Data with negative values have no detected fraction, so their dots are of
    one size. The axes are returned by name, as `sc.pl.dotplot` returns them.

    Parameters
    ----------
    {key}
    groups
        The groups whose genes to draw, in this order; all by default. Every group keeps its row.
    {gene_symbols}
    n_genes
        The most genes from each signature. By default from 1 to 10, for about 60 in all.
    groupby
        The column of `obs` that gives the rows; that of the fit by default. A result of
        `tl.programs` needs one.
    standard_scale
        Scale the means of each gene (`"var"`) or each row (`"group"`) to run from 0 to 1.
    cmap
        A matplotlib colour map.
    {single}
    """
    options.one_of("standard_scale", standard_scale, [None, "var", "group"])
    result = _results.read(adata, key)
    signatures = headings(adata, key, groups)
    if groupby is None:
        result.require_groups("Without groupby=, pl.dotplot")
        groupby = result.params["groupby"]
    labels = take_labels(adata, groupby)
    genes = get.markers_df(adata, groups, key=key, gene_symbols=gene_symbols)
    if n_genes is None:
        n_genes = min(max(round(_DEFAULT_GENES / max(genes["group"].nunique(), 1)), 1), 10)
    genes = genes.groupby("group").head(options.whole_number("n_genes", n_genes, least=1))
    if genes.empty:
        reasons = {signature.reason for signature in signatures}
        reason = reasons.pop() if len(reasons) == 1 else "get.summary_df says why"
        return layout.finish({"mainplot_ax": layout.note(ax, "No genes", reason)}, show)
    rows = [name for name, size in zip(labels.names, labels.sizes, strict=True) if size]
    if len(rows) > MAX_PANELS or len(genes) > _MAX_GENES:
        raise ValueError(
            f"There are {len(rows):,} rows and {len(genes):,} genes; the limits are {MAX_PANELS} "
            f"and {_MAX_GENES:,}. Pass a coarser groupby, fewer groups or a lower n_genes."
        )
    if not rows:
        raise ValueError(f"adata.obs[{groupby!r}] has no labelled cell.")
    markers = result.table("markers", groups).loc[genes.index]
    means, fractions = marker_means(adata, result, markers, labels)

    row_labels = list(map(layout.one_line, rows))
    gene_labels = list(map(layout.one_line, genes[gene_symbols or "names"]))
    sizes = genes["group"].value_counts()
    signatures = [signature for signature in signatures if signature.name in sizes]
    edges = np.cumsum([0, *(sizes[signature.name] for signature in signatures)])
    names = [signature.name for signature in signatures]
    titles, upright, room = _titles(names, _CELL * np.diff(edges))
    margins = Margins(
        left=layout.widest(row_labels) + 0.25,
        right=_LEGEND_WIDTH,
        below=max(layout.widest(gene_labels) + 0.15, 0.35),
        above=0.25 + room,
    )
    size = _CELL * (len(genes) + 0.6), max(_CELL * (len(rows) + 1), _MIN_HEIGHT)
    main = layout.frame(ax, *size, margins)
    if ax is not None and not main.figure.figure.get_constrained_layout():
        # Without a layout engine, shrink the plot so that the legends fit in the given axes.
        box = main.get_position()
        width = layout.inches_of(main)[0]
        main.set_position(box.shrunk(max(1 - _LEGEND_WIDTH / width, 0.3), 1))
    axes = _draw_dots(main, means, fractions, standard_scale, cmap)
    layout.name_ticks(main.xaxis, np.arange(len(genes)) + 0.5, gene_labels)
    layout.name_ticks(main.yaxis, np.arange(len(rows)) + 0.5, row_labels, CLEAR)
    colours = list(group_colours(adata, groupby, rows).values())
    layout.strips(main, "left", [(k + 0.05, k + 0.95) for k in range(len(rows))], colours)
    spans = list(zip(edges[:-1] + 0.1, edges[1:] - 0.1, strict=True))
    layout.strips(main, "top", spans, [signature.colour for signature in signatures])
    layout.names_above(main, np.mean(spans, axis=1), titles, CLEAR, upright=upright)
    main.vlines(edges[1:-1], 0, 1, "0.88", lw=0.5, zorder=0, transform=main.get_xaxis_transform())
    return layout.finish(axes, show)


def _titles(names: list[str], widths: Floats) -> tuple[list[str], bool, float]:
    """Titles over runs of genes, whether they must stand upright, and the height they take."""
    names = list(map(layout.one_line, names))
    titles = [
        layout.wrapped(name, width, FONT, break_words=False)
        for name, width in zip(names, widths, strict=True)
    ]
    lines = [title.splitlines() for title in titles]
    if max(map(len, lines)) <= 3 and (np.array(list(map(layout.widest, lines))) <= widths).all():
        return titles, False, layout.LINE * max(map(len, lines))
    return names, True, layout.widest(names)


def _draw_dots(
    ax: Axes, means: Floats, fractions: Floats | None, scale: str | None, cmap: Any
) -> dict[str, Axes]:
    """Rows × genes of dots, and their legends. Signed values have no `fractions`."""
    if scale is not None:
        along = 0 if scale == "var" else 1
        spans = np.ptp(means, axis=along, keepdims=True)
        means = (means - means.min(axis=along, keepdims=True)) / np.where(spans > 0, spans, 1)
    limit = np.abs(means).max() if fractions is None and scale is None else 0
    y, x = np.indices(means.shape).reshape(2, -1) + 0.5
    areas = _LARGEST_DOT if fractions is None else _area(fractions.ravel())
    cmap = cmap or ("RdBu_r" if limit else "Reds")
    norm = Normalize(-limit, limit) if limit else Normalize()
    dots = ax.scatter(x, y, areas, means.ravel(), cmap=cmap, norm=norm, edgecolors="black", lw=0.2)
    ax.set(xlim=(-0.3, means.shape[1] + 0.3), ylim=(len(means) + 0.5, -0.5))
    ax.grid(visible=False)

    def legend(above: float, height: float, title: str) -> Axes:
        corner = ScaledTranslation(1, 0, ax.transAxes)  # type: ignore[arg-type]
        inches = ax.figure.dpi_scale_trans + corner
        inset = ax.inset_axes((0.2, above, _LEGEND_WIDTH - 0.35, height), transform=inches)
        inset.set_title(title, size=FONT, y=1.0)
        inset.tick_params(labelsize=FONT)
        return inset

    bar = legend(0, 0.12, f"{'Scaled mean' if scale else 'Mean'} expression\nin group")
    ax.figure.colorbar(dots, cax=bar, orientation="horizontal", ticks=MaxNLocator(3))
    axes = {"mainplot_ax": ax, "color_legend_ax": bar}
    if fractions is not None:
        key = axes["size_legend_ax"] = legend(1.0, 0.25, "Fraction of cells\nin group (%)")
        shares = np.arange(20, 101, 20)
        key.scatter(shares, np.zeros(5), _area(shares / 100), "grey", edgecolors="black", lw=0.2)
        key.set(xlim=(10, 110), xticks=shares, yticks=[], frame_on=False)
        key.grid(visible=False)
    return axes


def _area(fractions: Floats) -> Floats:
    """In square points, growing as in scanpy's dot plot."""
    return _LARGEST_DOT * fractions**1.5
