"""Users' own hierarchies of labels, and the sides of a tree's splits as contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from anndata import AnnData

from .. import _checks
from .._solvers.dataset import Contrast
from .._solvers.groups import renumbered
from .cells import Labels, take_labels
from .contrasts import Contrasts


def take_levels(adata: AnnData, columns: Sequence[str], clusters: Labels) -> list[Labels]:
    """Per column but the last, which holds the `clusters`: the branch of each cluster.

    A name that stands under two parents, such as "Other", is two branches.
    """
    levels: list[Labels] = []
    labelled = clusters.codes >= 0
    paths = np.zeros(len(clusters.names), np.int64)
    for column in columns[:-1]:
        labels = take_labels(adata, column)
        width = len(labels.names) + 1
        pairs = np.unique(clusters.codes[labelled] * width + labels.codes[labelled] + 1)
        owners, codes = np.divmod(pairs, width)
        for owner in owners[codes == 0]:
            raise ValueError(
                f"Some cells of {clusters.names[owner]!r} have no label in adata.obs[{column!r}]."
            )
        for owner in owners[1:][np.diff(owners) == 0]:
            found = [labels.names[code - 1] for code in codes[owners == owner]]
            raise ValueError(
                f"The columns are no hierarchy from coarse to fine: {clusters.names[owner]!r} of "
                f"{columns[-1]!r} has cells in {_checks.listing(found)} of {column!r}."
            )
        branches, paths = renumbered(paths * width + codes)
        levels.append(Labels([labels.names[code - 1] for code in branches % width], paths))
    return levels


@dataclass(frozen=True, kw_only=True)
class Sides:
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
