"""Sums by label and by a second column of the cells, such as the donor.

They are of the values before the logarithm, since the mean of log values rises with depth.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from .. import _checks
from .._matrix import Matrix
from .._matrix.parts import together
from .._settings import settings
from .._types import Bools, Floats, Ints
from .dataset import Contrast, Dataset, Partition
from .design import Design
from .groups import renumbered

#: The rows that some cells add to, and rows × statistics × genes sums.
type Partial = tuple[Ints, Floats]


class Breakdown:
    """The cells of one design by part, on some sorted `genes`.

    Each cell has one of the `rows` of the `table`, which it shares only with cells of its label
    and part.
    """

    def __init__(
        self, design: Design, partition: Partition, genes: Ints, rows: Ints, table: Floats
    ) -> None:
        self.design = design
        self.partition = partition
        self._genes = genes
        self._table = table
        self._sizes = np.bincount(rows, minlength=len(table))
        self._labels = np.full(len(table), -1)
        self._labels[rows] = design.dataset.labels
        self._parts = np.full(len(table), -1)
        self._parts[rows] = partition.codes
        self._totals = self._by_part(np.ones(design.dataset.n_labels, bool))

    def sides(self, contrast: Contrast, genes: Ints) -> tuple[Ints, Floats]:
        """Cells, as 2 × parts, and their statistics × 2 × parts × genes means: the group first."""
        columns = self._genes.searchsorted(genes)
        n_group, group = self._by_part(contrast.group)
        n_cells, totals = self._totals
        sizes = np.array([n_group, n_cells - n_group])
        sums = np.array([group.take(columns, axis=2), totals.take(columns, axis=2)])
        sums[1] -= sums[0]
        sums /= sizes.clip(1)[:, :, None, None]
        return sizes, np.moveaxis(sums, 2, 0)

    def _by_part(self, labels: Bools) -> tuple[Ints, Floats]:
        rows = np.flatnonzero(np.append(labels, False)[self._labels] & (self._parts >= 0))
        shape = len(self.partition.names), len(self._table)
        members = sparse.csr_array((np.ones_like(rows), (self._parts[rows], rows)), shape)
        sums = members @ self._table.reshape(len(self._table), -1)
        return members @ self._sizes, sums.reshape(shape[0], *self._table.shape[1:])


def breakdowns(wanted: Mapping[Design, tuple[Partition, Ints]]) -> dict[Design, Breakdown]:
    """For each design, by a partition of its data set and on some sorted genes. One pass."""
    found, unread, tasks, sizes = {}, {}, [], []
    for design, (partition, genes) in wanted.items():
        if partition.kept is not None:
            everything = np.arange(design.matrix.shape[1])
            found[design] = Breakdown(design, partition, everything, *partition.kept)
            continue
        unread[design] = rows = _rows(design.dataset.labels, partition)
        tasks.append(partial(_sums, rows, genes, partition.with_moments))
        sizes.append(_n_values(rows, len(genes), partition))
    _checks.fits_in_memory("The sums by group and donor or level", sum(sizes), 1)
    views = [design.dataset.matrix.unlogged() for design in unread]
    tables = together(views, tasks, _add, 8 * max(sizes, default=0))
    for (design, rows), (_, table) in zip(unread.items(), tables, strict=True):
        found[design] = Breakdown(design, *wanted[design], rows, table)
    return found


def keep_breakdowns(dataset: Dataset, contrasts: Sequence[Contrast], blocks: Ints) -> Dataset:
    """With sums that serve the contrasts on any of the blocks, if there is room for them."""

    def with_sums(partition: Partition | None) -> Partition | None:
        if partition is None:
            return None
        fitted = dataset.has_label(np.logical_or.reduce([c.labels for c in contrasts]))
        cells = np.flatnonzero(fitted & (blocks >= 0))
        pairs = blocks[cells] * dataset.n_labels + dataset.labels[cells]
        rows = np.full(len(blocks), -1)
        rows[cells] = _rows(pairs, partition.take_rows(cells))
        genes = np.arange(dataset.matrix.shape[1])
        if 8 * _n_values(rows, len(genes), partition) > settings.working_memory / 2:
            return partition
        matrix = dataset.matrix.unlogged().take_rows(cells)
        _, table = _sums(rows, genes, partition.with_moments, matrix, cells)
        return replace(partition, kept=(rows, table))

    return replace(dataset, samples=with_sums(dataset.samples), levels=with_sums(dataset.levels))


def _rows(labels: Ints, partition: Partition) -> Ints:
    """A code for each pair of a label and a part that occurs. The part may be -1."""
    return renumbered(labels * (len(partition.names) + 1) + partition.codes + 1)[1]


def _n_values(rows: Ints, n_genes: int, partition: Partition) -> int:
    return (int(rows.max()) + 1) * n_genes * (3 if partition.with_moments else 1)


def _sums(rows: Ints, genes: Ints, with_moments: bool, piece: Matrix, cells: Ints) -> Partial:
    present, codes = renumbered(rows[cells])
    piece = piece.take_genes(genes)
    if not with_moments:
        return present, piece.label_sums(codes, len(present))[:, None]
    moments = piece.moments(codes, len(present))
    return present, np.stack([moments.sums, moments.squares, moments.counts], axis=1)


def _add(total: Partial, more: Partial) -> Partial:
    present, table = total
    if len(rows := np.union1d(present, more[0])) > len(present):
        # Room for the rows in between, so that the table seldom has to grow again.
        rows = np.arange(rows[-1] + 1)
        table = np.zeros((len(rows), *table.shape[1:]))
        table[present] = total[1]
    for row, sums in zip(rows.searchsorted(more[0]).tolist(), more[1], strict=True):
        table[row] += sums
    return rows, table
