"""Coefficient paths from an array."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .._inputs import options
from .._inputs.arrays import LARGEST, finite_array, real_array
from ._layout import Heading
from ._limits import check_count
from ._path_panels import Panel, draw_panels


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
    cube = real_array(beta_path, "beta_path")
    if cube.ndim != 3 or cube.size == 0:
        raise ValueError(f"beta_path must be targets × steps × features, not shape {cube.shape}.")
    check_count(len(cube))
    names = _names(gene_names, "gene_names", "feature", cube.shape[2])
    titles = _names(cluster_labels, "cluster_labels", "target", len(cube))
    panels = []
    for k, path in enumerate(cube):
        # Few features ever move, and only those can hold a bad value.
        moved = np.flatnonzero((path != 0).any(axis=0))
        lines = path[:, moved].astype(float)
        if not (np.abs(lines) <= LARGEST).all():
            finite_array(cube, "beta_path")
        order = np.argsort(-np.abs(lines[-1]), kind="stable")
        panels.append(Panel(Heading(titles(k)), lines[:, order], list(map(names, moved[order]))))
    figure = draw_panels(panels, n_labels, ncols)[0].figure
    assert isinstance(figure, Figure)
    return figure


def _names(given: Any, argument: str, noun: str, count: int) -> Callable[[Any], Any]:
    """The name at each position."""
    if given is None:
        return f"{noun} {{}}".format
    names = options.as_list(given)
    if len(names) != count:
        raise ValueError(f"{argument} has {len(names):,} entries for {count:,} {noun}s.")
    return names.__getitem__
