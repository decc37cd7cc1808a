"""What the two sides of a contrast hold of some genes, from the sums per label."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._types import Array, Floats, Ints
from .design import Design


class Tally(NamedTuple):
    """Sums over the cells of one side. Arrays run over the genes that were asked for."""

    size: int
    counts: Floats  # of non-zero values
    sums: Floats
    squares: Floats

    @property
    def means(self) -> Floats:
        return self.sums / self.size


class Sides:
    """Splits a design's cells into a group, given by its `rows` of the sums, and a reference.

    The reference comes by subtraction, so the cost does not grow with the number of labels.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        self._stats = design.stats

    def fitted(self, rows: Ints, genes: Ints) -> tuple[Tally, Tally]:
        """On the scale of the fit."""
        tables = self._stats.counts, self._stats.sums, self._stats.squares
        return self._split(rows, genes, tables, self._fitted_totals)

    def unlogged(self, rows: Ints, genes: Ints) -> tuple[Tally, Tally]:
        """Before the logarithm, if there was one."""
        if self.design.dataset.scale != "log":
            return self.fitted(rows, genes)
        tables = self._stats.counts, self._stats.unlogged_sums, self._stats.unlogged_squares
        return self._split(rows, genes, tables, self._unlogged_totals)

    def unlogged_means(self, rows: Ints, genes: Ints) -> Floats:
        """2 × genes: the group's, and what the reference would have with the group's covariates."""
        design = self.design
        group, reference = self.unlogged(rows, genes)
        if not design.covariates.rank:
            return np.array([group.means, reference.means])
        coordinates = design.label_coordinates[rows].sum(axis=0)
        norm = group.size * reference.size / design.n_cells
        products = norm * (group.means - reference.means)
        products -= coordinates @ design.unlogged_loadings[:, genes]
        differences = products / (norm - coordinates @ coordinates)
        return np.array([group.means, (group.means - differences).clip(0)])

    def peaks(self, rows: Ints, genes: Ints) -> tuple[Floats, Floats]:
        """Per side, a value that none of its cells exceeds."""
        highs = self._stats.highs[genes]
        if not self._stats.has_unlogged:
            return highs, highs
        peaks = self._stats.peaks
        inside = peaks[np.ix_(rows, genes)].max(axis=0)
        in_group = inside >= highs
        highs[in_group] = np.delete(peaks[:, genes[in_group]], rows, axis=0).max(axis=0)
        return inside, highs

    @cached_property
    def _fitted_totals(self) -> list[Array]:
        return [self.design.counts, self._stats.sums.sum(axis=0), self._stats.squares.sum(axis=0)]

    @cached_property
    def _unlogged_totals(self) -> list[Array]:
        tables = self._stats.unlogged_sums, self._stats.unlogged_squares
        return [self.design.counts, *(table.sum(axis=0) for table in tables)]

    def _split(
        self, rows: Ints, genes: Ints, tables: tuple[Array, ...], totals: list[Array]
    ) -> tuple[Tally, Tally]:
        size = int(self._stats.sizes[rows].sum())
        inside = np.array([sum(table[row][genes] for row in rows) for table in tables], float)
        outside = np.array([total[genes] for total in totals], float) - inside
        # Subtraction may leave a rounding error where there is nothing.
        outside[1:] *= outside[0] > 0
        return Tally(size, *inside), Tally(self.design.n_cells - size, *outside)
