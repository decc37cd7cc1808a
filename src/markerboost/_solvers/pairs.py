"""Some entries of a contrasts × genes table, so that one call judges the genes of all contrasts."""

from typing import NamedTuple, Self

import numpy as np

from .._types import Bools, Floats, Ints


class Pairs(NamedTuple):
    """A contrast and a gene each, contrast by contrast. They index a table: `table[pairs]`."""

    contrasts: Ints
    genes: Ints

    @classmethod
    def where(cls, table: Bools) -> Self:
        # `np.nonzero` is many times slower on a table than on a flat array.
        places = np.flatnonzero(table)
        contrasts = places // table.shape[1]
        return cls(contrasts, places - contrasts * table.shape[1])

    @classmethod
    def of_one(cls, genes: Ints) -> Self:
        """For a table of one contrast."""
        return cls(np.zeros_like(genes), genes)

    def take(self, kept: Bools) -> Self:
        return type(self)(self.contrasts[kept], self.genes[kept])


def medians(values: Floats, contrasts: Ints, n_contrasts: int = 0) -> Floats:
    """Of each contrast's values, or 0 if it has none."""
    counts = np.bincount(contrasts, minlength=n_contrasts)
    middle = int(counts.max(initial=0)) // 2 + 1
    # With as many infinities below its values as above, a row's median lies at the middle.
    table = _padded(values, counts, middle - counts // 2, 2 * middle)
    table.partition(middle)
    upper = table[:, middle]
    lower = np.where(counts % 2, upper, table[:, :middle].max(axis=1))
    return np.add(lower, upper, out=np.zeros(len(counts)), where=counts > 0) / 2


def nth_highest(values: Floats, contrasts: Ints, n: int) -> Floats:
    """Of each contrast's values, or its lowest if it has fewer."""
    counts = np.bincount(contrasts)
    table = _padded(values, counts, np.zeros_like(counts), int(counts.max(initial=0)))
    table.sort()
    return table[np.arange(len(counts)), np.maximum(counts - n, 0)]


def _padded(values: Floats, counts: Ints, n_below: Ints, width: int) -> Floats:
    """A row for each contrast: some `-inf`, its values, then `inf`."""
    lengths = np.column_stack([n_below, counts, width - n_below - counts]).ravel()
    table = np.tile([-np.inf, 0.0, np.inf], len(counts)).repeat(lengths)
    table[table == 0] = values
    return table.reshape(len(counts), width)
