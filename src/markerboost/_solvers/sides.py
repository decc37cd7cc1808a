"""What the two sides of a contrast hold of some genes, from the sums per label."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._types import Array, Floats, Ints
from .design import Design


class Tally(NamedTuple):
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

    def fitted(self, rows: Ints, genes: Ints) -> Tally:
        """On the scale of the fit."""
        tables = self._stats.counts, self._stats.sums, self._stats.squares
        return self._split(rows, genes, tables, self._fitted_totals)

    def unlogged(self, rows: Ints, genes: Ints) -> Tally:
        """Before the logarithm, if there was one."""
        if self.design.dataset.scale != "log":
            return self.fitted(rows, genes)
        tables = self._stats.counts, self._stats.unlogged_sums, self._stats.unlogged_squares
        return self._split(rows, genes, tables, self._unlogged_totals)

    def unlogged_means(self, rows: Ints, genes: Ints) -> Floats:
        """2 × genes: the group's, and what the reference would have with the group's covariates."""
        design = self.design
        is_log = design.dataset.scale == "log"
        table = self._stats.unlogged_sums if is_log else self._stats.sums
        totals = self._unlogged_totals if is_log else self._fitted_totals
        size = self._size(rows)
        inside = _total(table, rows, genes)
        is_seen = design.counts.take(genes) > _total(self._stats.counts, rows, genes)
        group = inside / size
        reference = (totals[1].take(genes) - inside) * is_seen / (design.n_cells - size)
        if not design.covariates.rank:
            return np.array([group, reference])
        coordinates = design.label_coordinates[rows].sum(axis=0)
        norm = size * (design.n_cells - size) / design.n_cells
        products = norm * (group - reference) - coordinates @ design.unlogged_loadings[:, genes]
        differences = products / (norm - coordinates @ coordinates)
        return np.array([group, np.maximum(group - differences, 0)])

    def peaks(self, rows: Ints, genes: Ints) -> Floats:
        """Per side, a value that none of its cells exceeds."""
        if not self._stats.has_unlogged:
            return self._stats.highs[genes]
        peaks = self._stats.peaks.take(genes, axis=1)
        inside = peaks[rows].max(axis=0)
        peaks[rows] = -np.inf
        return np.array([inside, peaks.max(axis=0)])

    @cached_property
    def _fitted_totals(self) -> list[Array]:
        return [self.design.counts, self._stats.sums.sum(axis=0), self._stats.squares.sum(axis=0)]

    @cached_property
    def _unlogged_totals(self) -> list[Array]:
        tables = self._stats.unlogged_sums, self._stats.unlogged_squares
        return [self.design.counts, *(table.sum(axis=0) for table in tables)]

    def _split(
        self, rows: Ints, genes: Ints, tables: tuple[Array, ...], totals: list[Array]
    ) -> Tally:
        size = self._size(rows)
        split = np.empty((3, 2, len(genes)))
        for sides, table, total in zip(split, tables, totals, strict=True):
            sides[0] = _total(table, rows, genes)
            sides[1] = total.take(genes) - sides[0]
        # Subtraction may leave a rounding error where there is nothing.
        split[1:, 1] *= split[0, 1] > 0
        return Tally(np.array([[size], [self.design.n_cells - size]]), *split)

    def _size(self, rows: Ints) -> int:
        return sum(self._stats.sizes[rows].tolist())


def _total(table: Array, rows: Ints, genes: Ints) -> Array:
    first, *others = (table[row].take(genes) for row in rows.tolist())
    return sum(others, first)


def median(values: Floats) -> float:
    """`np.median` spends most of its time on checks if the values are few."""
    ordered = np.sort(values)
    return float(ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2
