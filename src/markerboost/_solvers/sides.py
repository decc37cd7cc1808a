"""What the two sides of some contrasts hold of some genes, from the sums per label."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._matrix.jit import kernel
from .._types import Array, Floats
from .dataset import Contrast
from .design import Design
from .pairs import Pairs


class SideSums(NamedTuple):
    """Sums over cells, as 2 × pairs arrays: those of the group, then those of the reference."""

    sizes: Floats
    counts: Floats  # of non-zero values
    sums: Floats
    squares: Floats


class Sides:
    """Splits the cells of a design into the group and the reference of each contrast.

    The reference comes by subtraction, so the cost does not grow with the number of labels.

    Attributes
    ----------
    groups
        Contrasts × the rows of the design's sums: ones for those of the group.
    sizes
        The cells of each group.
    """

    def __init__(self, design: Design, contrasts: Sequence[Contrast]) -> None:
        self.design = design
        self._stats = design.stats
        self._inside = np.array([contrast.group for contrast in contrasts])[:, design.present]
        rows = np.flatnonzero(self._inside) % len(design.present)
        self._rows = np.append(0, self._inside.sum(axis=1).cumsum()), rows
        ones = np.ones(len(rows), self._stats.counts.dtype)
        self.groups = sparse.csr_array((ones, rows, self._rows[0]), self._inside.shape)
        self.sizes = self._inside @ self._stats.sizes

    def fitted(self, pairs: Pairs) -> SideSums:
        """On the scale of the fit."""
        tables = self._stats.counts, self._stats.sums, self._stats.squares
        return self._split(pairs, tables, self.design.totals)

    def unlogged(self, pairs: Pairs) -> SideSums:
        """Before the logarithm, if there was one."""
        if self.design.dataset.scale != "log":
            return self.fitted(pairs)
        tables = self._stats.counts, self._stats.unlogged_sums, self._stats.unlogged_squares
        return self._split(pairs, tables, self.design.unlogged_totals)

    def unlogged_means(self, pairs: Pairs) -> Floats:
        """2 × pairs: the group's, and what the reference would have with the group's covariates."""
        tally = self.unlogged(pairs)
        means = tally.sums / tally.sizes
        if not self.design.covariates.rank:
            return means
        group, reference = means
        norms = tally.sizes.prod(axis=0) / self.design.n_cells
        explained_products, explained_norms = self._explained
        products = norms * (group - reference) - explained_products[pairs]
        differences = products / (norms - explained_norms[pairs.contrasts])
        return np.array([group, np.maximum(group - differences, 0)])

    def peaks(self, pairs: Pairs) -> Floats:
        """2 × pairs: a value that no cell of the side exceeds."""
        if not self._stats.has_unlogged:
            return np.array([self._stats.highs[pairs.genes]] * 2)
        peaks = np.full((2, len(pairs.genes)), -np.inf)
        _fill_peaks(tuple(pairs), self._inside, self._stats.peaks, peaks)
        return peaks

    @cached_property
    def _explained(self) -> tuple[Floats, Floats]:
        """By the covariates: of each indicator's products with unlogged genes, and with itself."""
        coordinates = self.groups @ self.design.label_coordinates
        return coordinates @ self.design.unlogged_loadings, np.vecdot(coordinates, coordinates)

    def _split(
        self, pairs: Pairs, tables: tuple[Array, ...], totals: tuple[Array, ...]
    ) -> SideSums:
        split = np.empty((4, 2, len(pairs.genes)))
        sizes = self.sizes, self.design.n_cells
        _fill_sums(tuple(pairs), self._rows, sizes, tables, totals, split)
        return SideSums(*split)


@kernel
def _fill_sums(
    pairs: tuple, groups: tuple, sizes: tuple, tables: tuple, totals: tuple, out: Floats
) -> None:
    """`tables` and their `totals` have counts, sums and squares, and `out` a `SideSums`."""
    contrasts, genes = pairs
    starts, rows = groups
    group_sizes, n_cells = sizes
    counts, sums, squares = tables
    all_counts, all_sums, all_squares = totals
    for k in range(len(genes)):
        contrast, gene = np.uint64(contrasts[k]), np.uint64(genes[k])
        count = total = square = 0.0
        for r in range(np.uint64(starts[contrast]), np.uint64(starts[contrasts[k] + 1])):
            row = np.uint64(rows[r])
            count += counts[row, gene]
            total += sums[row, gene]
            square += squares[row, gene]
        out[0, 0, k] = group_sizes[contrast]
        out[1, 0, k] = count
        out[2, 0, k] = total
        out[3, 0, k] = square
        # Subtraction may leave a rounding error where there is nothing.
        is_seen = all_counts[gene] > count
        out[0, 1, k] = n_cells - group_sizes[contrast]
        out[1, 1, k] = all_counts[gene] - count
        out[2, 1, k] = (all_sums[gene] - total) * is_seen
        out[3, 1, k] = (all_squares[gene] - square) * is_seen


@kernel
def _fill_peaks(pairs: tuple, inside: Array, peaks: Floats, out: Floats) -> None:
    contrasts, genes = pairs
    for row in range(len(peaks)):
        for k in range(len(genes)):
            side = 0 if inside[contrasts[k], row] else 1
            if peaks[row, genes[k]] > out[side, k]:
                out[side, k] = peaks[row, genes[k]]
