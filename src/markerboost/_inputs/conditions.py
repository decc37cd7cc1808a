"""Conditions within cell types, as contrasts over the crossed labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from anndata import AnnData

from .._solvers.dataset import Contrast
from .accessors import column_name
from .cells import MAX_GROUPS, Labels, take_labels
from .contrasts import Contrasts, Groups

# Each type's genes are measured in every other.
MAX_TYPES = 300


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Each condition against its reference, within each type."""

    types: Labels
    conditions: Labels
    by_condition: dict[str, list[Contrast]]  # one for each type; some may lack cells
    params: dict[str, Any]

    def contrasts(self, adata: AnnData) -> Contrasts:
        possible = [contrast for alike in self.by_condition.values() for contrast in alike]
        names = [contrast.name for contrast in possible]
        return Contrasts(self.types.crossed(self.conditions), possible, names, self.params)


def take_conditions(adata: AnnData, groups: Groups, within: Any) -> Conditions:
    within = column_name(within, "obs")
    overall = groups.contrasts(adata)
    assert overall.labels is not None
    if within == overall.params["groupby"]:
        raise ValueError(
            f"groupby and within are both {within!r}. groupby names the conditions, and within "
            "the cell types."
        )
    types = take_labels(adata, within).used()
    n_types, n_conditions = len(types.names), len(overall.labels.names)
    if not 0 < n_types <= MAX_TYPES or n_types * n_conditions > MAX_GROUPS:
        raise ValueError(
            f"adata.obs[{within!r}] has {n_types:,} types, in {n_conditions:,} conditions. There "
            f"must be 1 to {MAX_TYPES} types, and at most {MAX_GROUPS:,} pairs of the two."
        )
    contrasts = {contrast.name: contrast for contrast in overall.possible}
    by_condition = {
        name: [
            Contrast(
                f"{place} {name}",
                np.kron(is_type, contrasts[name].group),
                np.kron(is_type, contrasts[name].reference),
            )
            for place, is_type in enumerate(np.eye(n_types, dtype=bool))
        ]
        for name in overall.reported
    }
    params = overall.params | {"within": within}
    return Conditions(
        types=types, conditions=overall.labels, by_condition=by_condition, params=params
    )
