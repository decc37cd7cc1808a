"""Coefficient paths from an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .. import _checks
from .._inputs.arrays import finite_array
from ._layout import Heading, check_count
from ._path_panels import PathPanel, draw_panels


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
    check_count(len(cube))
    names = _names(gene_names, "gene_names", "feature", cube.shape[2])
    titles = _names(cluster_labels, "cluster_labels", "target", len(cube))
    panels = []
    for title, path in zip(titles, cube, strict=True):
        moved = np.flatnonzero(path.any(axis=0))
        lines = path[:, moved]
        order = np.argsort(-np.abs(lines[-1]), kind="stable")
        panels.append(PathPanel(Heading(title), lines[:, order], [names[j] for j in moved[order]]))
    figure = draw_panels(panels, "Coefficient", n_labels, ncols)[0].figure
    assert isinstance(figure, Figure)
    return figure


def _names(given: Any, argument: str, noun: str, count: int) -> list[Any]:
    if given is None:
        return [f"{noun} {k}" for k in range(count)]
    names = _checks.as_list(given)
    if len(names) != count:
        raise ValueError(f"{argument} has {len(names):,} entries for {count:,} {noun}s.")
    return names
