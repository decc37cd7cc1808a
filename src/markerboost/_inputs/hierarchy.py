"""Users' own hierarchies of labels, and the sides of a tree's splits as contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from anndata import AnnData

from .. import _checks
from .._methods.tree import MAX_CLUSTERS
from .._solvers.dataset import FEWEST_CELLS, Contrast
from .._solvers.groups import renumbered
from .cells import Labels, take_groups, take_labels
from .contrasts import Contrasts
from .dataset import Inputs


def take_clusters(adata: AnnData, column: str) -> Labels:
    clusters = take_groups(adata, column).used()
    if len(clusters.names) > MAX_CLUSTERS:
        raise ValueError(
            f"adata.obs[{column!r}] has {len(clusters.names):,} clusters; the limit for a tree is "
            f"{MAX_CLUSTERS}. Make a tree of each lineage."
        )
    return clusters


def take_hierarchy(adata: AnnData, columns: Sequence[str], clusters: Labels) -> list[Labels]:
    """Per column but the last, which holds the `clusters`: the branch of each cluster.

    A name that stands under two parents, such as "Other", is two branches.
    """
    levels: list[Labels] = []
    paths = np.zeros(len(clusters.names), np.int64)
    for column in columns[:-1]:
        labels = take_labels(adata, column)
        pairs = np.array(clusters.pairs(labels))
        owners, codes = pairs[:, pairs[0] >= 0]
        for owner in owners[codes < 0]:
            raise ValueError(
                f"Some cells of {clusters.names[owner]!r} have no label in adata.obs[{column!r}]."
            )
        for owner in owners[1:][np.diff(owners) == 0]:
            found = [labels.names[code] for code in codes[owners == owner]]
            raise ValueError(
                f"The columns are no hierarchy from coarse to fine: {clusters.names[owner]!r} of "
                f"{columns[-1]!r} has cells in {_checks.listing(found)} of {column!r}."
            )
        width = len(labels.names)
        branches, paths = renumbered(paths * width + codes)
        levels.append(Labels([labels.names[code] for code in branches % width], paths))
    return levels


@dataclass(frozen=True, kw_only=True)
class TreeSides:
    """Each branch of a tree against the other groups under its parent."""

    groupby: str
    sides: Mapping[str, tuple[list[str], list[str]]]  # by name: its groups, and the parent's

    def contrasts(self, adata: AnnData) -> Contrasts:
        return self.of(take_labels(adata, self.groupby).used())

    def of(self, labels: Labels) -> Contrasts:
        possible = []
        for name, (groups, family) in self.sides.items():
            inside = np.isin(labels.names, groups)
            possible.append(Contrast(name, inside, np.isin(labels.names, family) & ~inside))
        params = {"groupby": self.groupby, "groups": None, "reference": "siblings"}
        return Contrasts(labels, possible, list(self.sides), params)


def for_sides(inputs: Inputs, sides: Contrasts) -> Inputs:
    """The same cells and values under the merged labels, which spares checking them again."""
    assert sides.labels is not None
    dataset = replace(inputs.dataset, labels=sides.labels.codes, n_labels=len(sides.labels.names))
    fitted = [
        side
        for side in sides.possible
        if side.reference.any() and dataset.side_sizes(side)[0] >= FEWEST_CELLS
    ]
    return replace(
        inputs,
        dataset=dataset,
        fitted=fitted,
        reported=sides.possible,
        labels=sides.labels,
        params={**inputs.params, **sides.params},
    )
