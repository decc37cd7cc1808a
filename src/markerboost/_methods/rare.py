"""The genes that `min_fraction` would turn down in every subset. Refits need not read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._settings import settings
from .._solvers.dataset import Contrast, Dataset
from .._solvers.filters import Filters
from .._types import Array, Bools
from .splits import Split

# If a larger share of the genes is left, dropping the others saves less than it costs.
_MOST_KEPT = 0.6
_SUBSETS_AT_ONCE = 128


class Rare(NamedTuple):
    """With the genes that are not allowed."""

    genes: Bools
    seen: Array  # blocks × labels × bits: the allowed ones that are not all zero there


def rare_genes(
    dataset: Dataset, contrasts: Sequence[Contrast], filters: Filters, split: Split
) -> Rare | None:
    """One pass; `None` if there are too few."""
    has_groups = all(contrast.column is None for contrast in contrasts)
    detects = filters.min_fraction and dataset.scale != "signed"
    # Covariates may explain a rare gene fully, and it would then have no share of the noise level.
    # The test between samples takes its background from genes that need not be candidates.
    if not has_groups or not detects or dataset.covariates.rank or dataset.samples:
        return None
    n_blocks, n_genes = split.subsets.shape[1], len(dataset.allowed)
    n_pairs = n_blocks * dataset.n_labels
    if n_pairs * n_genes > settings.working_memory / 2:
        return None
    cells = np.flatnonzero(split.blocks >= 0)
    pairs = split.blocks[cells] * dataset.n_labels + dataset.labels[cells]
    counts = dataset.matrix.take_rows(cells).label_counts(pairs, n_pairs)
    counts = counts.reshape(n_blocks, -1, n_genes)
    sizes = np.bincount(pairs, minlength=n_pairs).reshape(n_blocks, -1)
    kept = np.zeros(n_genes, bool)

    def keep_common(found: Array, side: Bools) -> None:
        """A gene is kept if it would pass in some subset. `found` is blocks × genes."""
        needed = (1 - 1e-9) * filters.min_fraction * sizes[:, side].sum(axis=1, keepdims=True)
        genes = np.flatnonzero(~kept & (found > needed).any(axis=0))
        excess = found[:, genes] - needed
        for first in range(0, len(split.subsets), _SUBSETS_AT_ONCE):
            subsets = split.subsets[first : first + _SUBSETS_AT_ONCE]
            kept[genes] |= (subsets @ excess).max(axis=0) > 0

    for alike in dataset.by_cells(contrasts):
        total = counts[:, alike[0].labels].sum(axis=1, dtype=int) if filters.sign <= 0 else 0
        for contrast in alike:
            inside = counts[:, contrast.group].sum(axis=1, dtype=int)
            if filters.sign >= 0:
                keep_common(inside, contrast.group)
            if filters.sign <= 0:
                keep_common(total - inside, contrast.reference)
    kept &= dataset.allowed
    kept[np.concatenate([contrast.mandatory for contrast in contrasts])] = True
    if not 0 < kept.mean() < _MOST_KEPT:
        return None
    return Rare(~kept, np.packbits(counts > 0, axis=2) & np.packbits(~kept & dataset.allowed))
