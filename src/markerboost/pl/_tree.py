"""The tree of the clusters, with a verdict at each split and genes on the branches.

The axes count in inches, downwards from the top, so that the text decides where everything goes.
"""

from typing import Any, NamedTuple

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from .._results.branches import Tree
from .._results.trees import read_tree
from .._types import Floats
from ..get._tables import shown_genes
from . import _layout as layout
from ._docs import shared_docs
from ._groups import group_colours
from ._layout import FONT, GREY, INK, PLAIN, Margins

_GENE_FONT = FONT - 1
# Inches: a line of genes, the row of a merged cluster, a step within a group, and padding.
_LINE, _CLUSTER_ROW, _STEP, _PAD = 1.2 * _GENE_FONT / 72, 0.13, 0.1, 0.09
_TITLE: dict[str, Any] = {"weight": "bold"}
_GENE: dict[str, Any] = {"style": "italic"}
_MARKS: dict[str, dict[str, Any]] = {
    "distinct": {"marker": "o", "c": INK},
    "graded": {"marker": "D", "c": "#e69f00", "ms": 4.5},
    "noise": {"marker": "X", "c": "#d55e00", "mew": 0, "ms": 6.5},
    "no verdict": {"marker": "o", "c": GREY, "mfc": "white"},
}


class _Label(NamedTuple):
    """The lines of text on the way to a node."""

    title: list[str]  # the user's name for a branch, if it has one
    above: list[str]
    below: list[str]

    @property
    def width(self) -> float:
        genes = layout.widest([*self.above, *self.below], _GENE_FONT)
        return max(genes, 1.15 * layout.widest(self.title, _GENE_FONT)) + 2 * _PAD


@shared_docs
def tree(
    adata: AnnData,
    *,
    key: str = "markerboost_tree",
    n_genes: int = 3,
    gene_symbols: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """After `tl.tree`: draw the tree, with the verdict on each split and the genes of each side.

    Clusters that were merged hang on grey lines, beside one bar of their group's colour.

    Parameters
    ----------
    {key}
    n_genes
        The most genes on a branch.
    {gene_symbols}
    {single}
    """
    result, shape = read_tree(adata, key)
    genes = shown_genes(adata, result, n_genes, gene_symbols)
    labels = [_label(shape, node, genes) for node in shape.below(0)]
    y, height = _heights(shape, labels)
    x = _depths(shape, labels)

    groups = shape.groups(0)
    merged = [leaf for leaf in shape.leaves(0) if shape.is_inside[leaf]]
    clusters = [layout.one_line(shape.clusters[leaf]) for leaf in merged]
    names = [f"{layout.one_line(shape.names[node])}  ({shape.sizes[node]:,})" for node in groups]
    bar = x.max() + layout.widest(clusters, _GENE_FONT) + (1.5 if merged else 0.5) * _PAD
    width = bar + _PAD + layout.widest(names)
    ax = layout.frame(ax, max(width, 3.6), height, Margins(0.15, 0.15, 0.45, 0.15))
    ax.set(xlim=(-_PAD, max(width, 3.6)), ylim=(height, 0))
    ax.set_axis_off()

    ends = x.copy()
    ends[[node for node in groups if not shape.children[node]]] = bar - _PAD / 2
    _draw_branches(ax, shape, ends, y, labels)
    for leaf, name in zip(merged, clusters, strict=True):
        ax.text(x[leaf] + _PAD / 2, y[leaf], name, va="center", size=_GENE_FONT, c=GREY, **PLAIN)
    colours = group_colours(adata, key, shape.groups_of(0))
    for node, name in zip(groups, names, strict=True):
        rows = y[shape.leaves(node)]
        span = [rows.min() - 0.06, rows.max() + 0.06]
        ax.plot([bar, bar], span, c=colours[shape.names[node]], lw=4, solid_capstyle="butt")
        ax.text(bar + _PAD, np.mean(span), name, va="center", size=FONT, **PLAIN)

    splits = result.table("splits")
    splits["verdict"] = splits["verdict"].replace("", "no verdict")
    n_children = np.array(list(map(len, shape.children)))
    for verdict, style in _MARKS.items():
        lefts = splits.loc[splits["verdict"] == verdict, "left"].to_numpy()
        parents = np.take(shape.parents, lefts)
        # Among more than two children, each has a verdict of its own.
        rows = y[np.where(n_children[parents] > 2, lefts, parents)]
        if len(rows):
            ax.plot(x[parents], rows, **{"ls": "", "ms": 5, **style}, label=verdict, clip_on=False)
    ax.legend(
        loc="upper left",
        bbox_to_anchor=(0, 0),
        ncols=len(_MARKS),
        frameon=False,
        fontsize=FONT,
        handletextpad=0,
        columnspacing=0.8,
    )
    return layout.finish(ax, show)


def _label(shape: Tree, node: int, genes: dict[str, list[str]]) -> _Label:
    """A group has the room for one long line, and a branch for several short ones."""
    if node == 0 or shape.is_inside[node]:
        return _Label([], [], [])
    names = list(map(layout.one_line, genes[shape.names[node]]))
    if shape.is_group[node]:
        return _Label([], [", ".join(names)], [])
    title = [layout.one_line(shape.given_names[node])] if shape.given_names[node] else []
    n_above = (len(names) + 1 - len(title)) // 2
    return _Label(title, names[:n_above], names[n_above:])


def _heights(shape: Tree, labels: list[_Label]) -> tuple[Floats, float]:
    """Of each node, and in all. A branch lies a row or more from both ends of its groups' rows."""
    n_lines = max(max(len(label.title + label.above), len(label.below)) for label in labels)
    row = max(n_lines * _LINE + 0.04, 0.22)
    y, top = np.zeros(len(labels)), 0.0
    for group in shape.groups(0):
        leaves = shape.leaves(group)
        y[leaves] = top + row / 2 + _CLUSTER_ROW * np.arange(len(leaves))
        top = y[leaves[-1]] + row / 2
    for node in reversed(shape.below(0)):
        if children := shape.children[node]:
            y[node] = (y[children[0]] + y[children[-1]]) / 2
    return y + 0.05, top + 0.05


def _depths(shape: Tree, labels: list[_Label]) -> Floats:
    """Branches are as long as their text. The clusters line up on the right."""
    x, steps = np.zeros(len(labels)), np.zeros(len(labels))
    for node in shape.below(0)[1:]:
        x[node] = x[shape.parents[node]] + labels[node].width * (not shape.is_inside[node])
    for node in reversed(shape.below(0)[1:]):
        steps[shape.parents[node]] = max(steps[shape.parents[node]], steps[node] + _STEP)
    right = (x + steps)[shape.groups(0)].max()
    return np.where(np.logical_or(shape.is_group, shape.is_inside), right - steps, x)


def _draw_branches(ax: Axes, shape: Tree, x: Floats, y: Floats, labels: list[_Label]) -> None:
    lines, colours = [], []
    for node in shape.below(0)[1:]:
        parent = shape.parents[node]
        lines.append([(x[parent], y[parent]), (x[parent], y[node]), (x[node], y[node])])
        colours.append("0.7" if shape.is_inside[node] else INK)
        label = labels[node]
        above = [*label.title, *label.above]
        for k, text in enumerate([*above, *label.below]):
            place = y[node] + (k - len(above) + 0.5) * _LINE + (0.02 if k >= len(above) else -0.005)
            style = _TITLE if k < len(label.title) else _GENE
            ax.text(x[parent] + _PAD, place, text, va="center", size=_GENE_FONT, **style, **PLAIN)
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=0.8), autolim=False)
