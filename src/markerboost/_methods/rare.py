"""The genes that `min_fraction` would turn down in every subset. Refits need not read them."""

from collections.abc import Sequence

import numpy as np

from .._solvers.dataset import Contrast, Dataset
from .._solvers.screening import Filters
from .._types import Bools
from .splits import Split

# If a larger share of the genes is left, dropping the others saves less than it costs.
_MOST_KEPT = 0.6


def rare_genes(
    dataset: Dataset, contrasts: Sequence[Contrast], filters: Filters, split: Split
) -> Bools | None:
    """With the genes that are not allowed. One pass; `None` if there are too few."""
    has_groups = all(contrast.column is None for contrast in contrasts)
    detects = filters.min_fraction and dataset.scale != "signed"
    # Covariates may explain a rare gene fully, and it would then have no share of the noise level.
    if not has_groups or not detects or dataset.covariates.rank:
        return None
    cells = np.flatnonzero(split.blocks >= 0)
    labels, n_labels = dataset.labels[cells], dataset.n_labels
    counts = dataset.matrix.take_rows(cells).moments(labels, n_labels).counts
    n_pairs = split.subsets.shape[1] * n_labels
    per_block = np.bincount(split.blocks[cells] * n_labels + labels, minlength=n_pairs)
    sizes = split.subsets @ per_block.reshape(-1, n_labels)

    def smallest(side: Bools) -> int:
        return max(int(sizes[:, side].sum(axis=1).min()), 1)

    # A gene is kept if it would pass with all its non-zero values in the smallest subset.
    kept = np.zeros(len(dataset.allowed), bool)
    for alike in dataset.by_cells(contrasts):
        total = counts[alike[0].labels].sum(axis=0)
        for contrast in alike:
            inside = counts[contrast.group].sum(axis=0)
            if filters.sign >= 0:
                kept |= inside / smallest(contrast.group) >= filters.min_fraction
            if filters.sign <= 0:
                kept |= (total - inside) / smallest(contrast.reference) >= filters.min_fraction
    kept &= dataset.allowed
    kept[np.concatenate([contrast.mandatory for contrast in contrasts])] = True
    return ~kept if 0 < kept.mean() < _MOST_KEPT else None
