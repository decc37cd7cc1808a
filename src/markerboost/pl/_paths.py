"""Coefficient paths of a stored result."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from .. import get
from ._docs import shared_docs
from ._groups import coefficient_units, gene_column, panel_headings
from ._layout import finish
from ._path_panels import PathPanel, draw_panels


@shared_docs
def paths(
    adata: AnnData,
    *,
    key: str = "markerboost",
    groups: Any = None,
    gene_symbols: str | None = None,
    n_labels: int = 20,
    standardize: bool = True,
    ncols: int | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """Draw how each signature grew: one figure with a panel per group and a line per gene.

    Parameters
    ----------
    {key}
    {groups}
    {gene_symbols}
    n_labels
        How many of a panel's most important genes to label. The others are grey.
    {standardize}
    {panels}
    """
    headings = panel_headings(adata, key, groups)
    column = gene_column(adata, key, gene_symbols)
    steps = get.path_df(adata, groups, key=key, gene_symbols=gene_symbols)
    markers = get.markers_df(adata, groups, key=key)
    units, quantity = coefficient_units(markers, standardize)
    by_group = dict(iter(steps.groupby("group")))
    panels = []
    for heading in headings:
        if heading.name not in by_group:
            panels.append(PathPanel(heading, np.empty((0, 0)), []))
            continue
        changes = by_group[heading.name]
        ranks, firsts, columns = np.unique(changes["rank"], return_index=True, return_inverse=True)
        # The table has a row for each change; a coefficient holds until the next one.
        latest = np.zeros((changes["step"].max(), len(ranks)), int)
        latest[changes["step"] - 1, columns] = np.arange(len(changes)) + 1
        path = np.append(0.0, changes["coefficient"])[np.maximum.accumulate(latest)]
        path *= units[markers["group"] == heading.name].to_numpy()[ranks - 1]
        panels.append(PathPanel(heading, path, changes[column].iloc[firsts].tolist()))
    return finish(draw_panels(panels, quantity, n_labels, ncols, ax), show)
