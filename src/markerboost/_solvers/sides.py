"""What the two sides of a contrast hold of some genes, from the sums per label."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._matrix.jit import kernel
from .._types import Array, Floats, Ints
from .design import Design


class SideSums(NamedTuple):
    """Sums over cells, as 2 × genes arrays: those of the group, then those of the reference."""

    sizes: Ints  # 2 × 1
    counts: Floats  # of non-zero values
    sums: Floats
    squares: Floats


class Sides:
    """Splits a design's cells into a group, given by its `rows` of the sums, and a reference.

    The reference comes by subtraction, so the cost does not grow with the number of labels.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self._stats = design.stats

    def fitted(self, rows: Ints, genes: Ints) -> SideSums:
        """On the scale of the fit."""
        tables = self._stats.counts, self._stats.sums, self._stats.squares
        return self._split(rows, genes, tables, self._fitted_totals)

    def unlogged(self, rows: Ints, genes: Ints) -> SideSums:
        """Before the logarithm, if there was one."""
        if self.design.dataset.scale != "log":
            return self.fitted(rows, genes)
        tables = self._stats.counts, self._stats.unlogged_sums, self._stats.unlogged_squares
        return self._split(rows, genes, tables, self._unlogged_totals)

    def unlogged_means(self, rows: Ints, genes: Ints) -> Floats:
        """2 × genes: the group's, and what the reference would have with the group's covariates."""
        design = self.design
        tally = self.unlogged(rows, genes)
        means = tally.sums / tally.sizes
        if not design.covariates.rank:
            return means
        group, reference = means
        size = int(tally.sizes[0, 0])
        coordinates = design.label_coordinates[rows].sum(axis=0)
        norm = size * (design.n_cells - size) / design.n_cells
        products = norm * (group - reference) - coordinates @ design.unlogged_loadings[:, genes]
        differences = products / (norm - coordinates @ coordinates)
        return np.array([group, np.maximum(group - differences, 0)])

    def peaks(self, rows: Ints, genes: Ints) -> Floats:
        """Per side, a value that none of its cells exceeds."""
        if not self._stats.has_unlogged:
            return np.array([self._stats.highs[genes]] * 2)
        peaks = self._stats.peaks.take(genes, axis=1)
        inside = peaks[rows].max(axis=0)
        peaks[rows] = -np.inf
        return np.array([inside, peaks.max(axis=0)])

    @cached_property
    def _fitted_totals(self) -> tuple[Array, ...]:
        return self.design.counts, self._stats.sums.sum(axis=0), self._stats.squares.sum(axis=0)

    @cached_property
    def _unlogged_totals(self) -> tuple[Array, ...]:
        tables = self._stats.unlogged_sums, self._stats.unlogged_squares
        return self.design.counts, *(table.sum(axis=0) for table in tables)

    def _split(
        self, rows: Ints, genes: Ints, tables: tuple[Array, ...], totals: tuple[Array, ...]
    ) -> SideSums:
        size = sum(self._stats.sizes[rows].tolist())
        split = np.empty((3, 2, len(genes)))
        _fill_sides(rows, genes, tables, totals, split)
        return SideSums(np.array([[size], [self.design.n_cells - size]]), *split)


@kernel
def _fill_sides(rows: Ints, genes: Ints, tables: tuple, totals: tuple, out: Floats) -> None:
    """`tables`, their `totals` and `out` each have counts, sums and squares."""
    counts, sums, squares = tables
    all_counts, all_sums, all_squares = totals
    for k in range(len(genes)):
        gene = genes[k]
        count = total = square = 0.0
        for r in range(len(rows)):
            count += counts[rows[r], gene]
            total += sums[rows[r], gene]
            square += squares[rows[r], gene]
        out[0, 0, k] = count
        out[1, 0, k] = total
        out[2, 0, k] = square
        # Subtraction may leave a rounding error where there is nothing.
        is_seen = all_counts[gene] > count
        out[0, 1, k] = all_counts[gene] - count
        out[1, 1, k] = (all_sums[gene] - total) * is_seen
        out[2, 1, k] = (all_squares[gene] - square) * is_seen


def median(values: Floats) -> float:
    """`np.median` spends most of its time on checks if the values are few."""
    middle = len(values) // 2
    parted = np.partition(values, middle)
    return float(parted[middle] + parted[: middle + len(values) % 2].max()) / 2
