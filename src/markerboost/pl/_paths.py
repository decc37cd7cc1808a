"""Coefficient paths, from an AnnData or from an array."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import get
from .._inputs import options
from .._inputs.cells import find_names
from .._inputs.matrix import finite_array
from ._path_panels import Panel, draw_panels


def paths(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_labels: int = 20,
    ncols: int | None = None,
    show: bool = True,
) -> list[Axes] | None:
    """Draw how each signature grew: one figure with a panel per group and a line per gene.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    groups
        The groups to draw; all by default.
    gene_symbols
        A column of `var` to label the genes with.
    n_labels
        How many of a panel's most important genes to label. The others are grey.
    ncols
        Panels per row.
    show
        Show the figure. If false, return its axes, one per group.
    """
    summary = get.summary_df(adata, key=key)
    if groups is not None:
        summary = summary.iloc[find_names(groups, summary["group"].tolist())]
    steps = get.path_df(adata, groups, key=key, gene_symbols=gene_symbols)
    by_group = dict(iter(steps.groupby("group")))
    panels = []
    for group, reason in zip(summary["group"], summary["reason"], strict=True):
        if group not in by_group:
            panels.append(Panel(group, np.empty((0, 0)), [], reason))
            continue
        own = by_group[group]
        ranks, firsts, columns = np.unique(own["rank"], return_index=True, return_inverse=True)
        # The table has a row for each change; a coefficient holds until the next one.
        latest = np.zeros((own["step"].max(), len(ranks)), int)
        latest[own["step"] - 1, columns] = np.arange(len(own)) + 1
        path = np.append(0.0, own["coefficient"])[np.maximum.accumulate(latest)]
        panels.append(Panel(group, path, own[gene_symbols or "names"].iloc[firsts].tolist()))
    axes = draw_panels(panels, n_labels, ncols)
    if not show:
        return axes
    plt.show()
    return None


def plot_boosting_coefficient_paths(
    beta_path: Any,
    gene_names: Sequence[str] | None = None,
    cluster_labels: Sequence[str] | None = None,
    *,
    n_labels: int = 20,
    ncols: int | None = None,
) -> Figure:
    """Draw `AllboostHistory.beta_path` as one figure with a panel per target.

    Parameters
    ----------
    beta_path
        Targets × steps × features.
    gene_names, cluster_labels
        A name per feature and per target; their positions by default.
    n_labels
        How many features of a panel to label, by the size of their last coefficient.
    ncols
        Panels per row.
    """
    cube = finite_array(beta_path, "beta_path")
    if cube.ndim != 3 or cube.size == 0:
        raise ValueError(f"beta_path must be targets × steps × features, not shape {cube.shape}.")
    names = _names(gene_names, "gene_names", "feature", cube.shape[2])
    titles = _names(cluster_labels, "cluster_labels", "target", len(cube))
    panels = []
    for title, path in zip(titles, cube, strict=True):
        moved = np.flatnonzero(path.any(axis=0))
        moved = moved[np.argsort(-np.abs(path[-1, moved]), kind="stable")]
        panels.append(Panel(title, path[:, moved], [names[j] for j in moved]))
    figure = draw_panels(panels, n_labels, ncols)[0].figure
    assert isinstance(figure, Figure)
    return figure


def _names(given: Any, argument: str, noun: str, count: int) -> list[Any]:
    names = [f"{noun} {k}" for k in range(count)] if given is None else options.as_list(given)
    if len(names) != count:
        raise ValueError(f"{argument} has {len(names):,} entries for {count:,} {noun}s.")
    return names
