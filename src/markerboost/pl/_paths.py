"""Coefficient paths, from an AnnData or from an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .. import get
from .._inputs import options
from .._inputs.arrays import finite_array
from ._docs import shared_docs
from ._groups import headings
from ._layout import Heading, finish
from ._path_panels import Panel, draw_panels


@shared_docs
def paths(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_labels: int = 20,
    ncols: int | None = None,
    ax: Axes | None = None,
    show: bool = True,
) -> list[Axes] | None:
    """Draw how each signature grew: one figure with a panel per group and a line per gene.

    Parameters
    ----------
    {key}
    {groups}
    {gene_symbols}
    n_labels
        How many of a panel's most important genes to label. The others are grey.
    {panels}
    """
    steps = get.path_df(adata, groups, key=key, gene_symbols=gene_symbols)
    by_group = dict(iter(steps.groupby("group")))
    panels = []
    for heading in headings(adata, key, groups):
        if heading.name not in by_group:
            panels.append(Panel(heading, np.empty((0, 0)), []))
            continue
        own = by_group[heading.name]
        ranks, firsts, columns = np.unique(own["rank"], return_index=True, return_inverse=True)
        # The table has a row for each change; a coefficient holds until the next one.
        latest = np.zeros((own["step"].max(), len(ranks)), int)
        latest[own["step"] - 1, columns] = np.arange(len(own)) + 1
        path = np.append(0.0, own["coefficient"])[np.maximum.accumulate(latest)]
        panels.append(Panel(heading, path, own[gene_symbols or "names"].iloc[firsts].tolist()))
    return finish(draw_panels(panels, n_labels, ncols, ax), show)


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
        panels.append(Panel(Heading(title), path[:, moved], [names[j] for j in moved]))
    figure = draw_panels(panels, n_labels, ncols)[0].figure
    assert isinstance(figure, Figure)
    return figure


def _names(given: Any, argument: str, noun: str, count: int) -> list[Any]:
    names = [f"{noun} {k}" for k in range(count)] if given is None else options.as_list(given)
    if len(names) != count:
        raise ValueError(f"{argument} has {len(names):,} entries for {count:,} {noun}s.")
    return names
