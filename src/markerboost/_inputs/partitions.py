"""The columns that `sample_key` and `conserved_across` name."""

from typing import Any

import numpy as np
from anndata import AnnData

from .._solvers.dataset import Partition
from .._solvers.groups import crossed, label_sizes
from .._types import Bools
from .cells import MAX_GROUPS, Labels, as_labels, check_discrete, obs_column

# A table has three columns for each.
MAX_LEVELS = 200


def take_samples(adata: AnnData, name: Any, labels: Labels, used: Bools) -> Partition | None:
    """Only the `used` cells need one."""
    if name is None:
        return None
    donors = _take_parts(adata, "sample_key", name, MAX_GROUPS)
    if n_missing := np.count_nonzero(donors.codes[used] < 0):
        raise ValueError(
            f"adata.obs[{name!r}] is missing for {n_missing:,} cells. Fill it in or drop them."
        )
    return _partition(labels, donors, with_moments=False)


def take_levels(adata: AnnData, name: Any, labels: Labels) -> Partition | None:
    """A cell without a level is fitted, but has no say in whether a gene is conserved."""
    if name is None:
        return None
    levels = _take_parts(adata, "conserved_across", name, MAX_LEVELS)
    return _partition(labels, levels, with_moments=True)


def _take_parts(adata: AnnData, option: str, name: Any, most: int) -> Labels:
    column = obs_column(adata, name)
    source = f"{option} is adata.obs[{name!r}], which"
    check_discrete(column, option)
    parts = as_labels(column).used()
    if not parts.names:
        raise ValueError(f"{source} is missing for all cells.")
    if len(parts.names) > most:
        raise ValueError(f"{source} has {len(parts.names):,} values; the limit is {most:,}.")
    return parts


def _partition(labels: Labels, parts: Labels, *, with_moments: bool) -> Partition:
    shape = len(labels.names), len(parts.names)
    pairs = crossed(labels.codes, parts.codes, shape[1])
    sizes = label_sizes(pairs, shape[0] * shape[1]).reshape(shape)
    return Partition(names=parts.names, codes=parts.codes, sizes=sizes, with_moments=with_moments)
