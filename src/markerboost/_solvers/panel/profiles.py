"""Where each gene is seen, and how strongly."""

from typing import NamedTuple, Self

import numpy as np

from ..._types import Bools, Floats, Ints
from ..design import Design

# A gene is detected in a group only if so many of its cells have it, or all that there are.
_FEWEST_DETECTED = 5
# A marker is this many times as high as in the average other group.
_MARKER_FOLD = 2.0


class Profiles(NamedTuple):
    """Tables are groups × genes."""

    shares: Floats  # of the group's counts; NaN for values with a sign
    levels: Floats  # to compare groups by: the shares, or the means of values that are no logs
    detected: Bools
    high: Bools  # nearer to the highest group than to the lowest, and above the average one
    markers: Bools

    @classmethod
    def of(cls, design: Design, min_fraction: float) -> Self:
        stats = design.stats
        scale = design.dataset.scale
        sizes = stats.sizes[:, None]
        shares = as_shares(stats.unlogged_sums if scale == "log" else stats.sums)
        levels = shares if scale == "log" else stats.sums / sizes.clip(1)
        # Without a donor, a fold may lack a group.
        present = levels[stats.sizes > 0]
        others = (present.sum(axis=0) - levels) / max(len(present) - 1, 1)
        high = (levels > others) & (2 * levels >= present.max(axis=0) + present.min(axis=0))
        high &= sizes > 0
        if scale == "signed":
            return cls(shares * np.nan, levels, np.ones_like(high), high, high)
        least = np.maximum(min_fraction * sizes, sizes.clip(1, _FEWEST_DETECTED))
        detected = stats.counts >= (least if min_fraction else 0)
        markers = high & detected & (levels >= _MARKER_FOLD * others)
        return cls(shares, levels, detected, high, markers)

    def take_genes(self, genes: Ints) -> Self:
        return type(self)(*(np.take(table, genes, axis=1) for table in self))


def as_shares(sums: Floats) -> Floats:
    """Groups × genes sums, each over its group's total."""
    totals = sums.sum(axis=1, keepdims=True)
    return sums / np.where(totals > 0, totals, 1.0)
