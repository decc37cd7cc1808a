"""The sums of each block of cells, and the design of any set of blocks from them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._matrix import Matrix
from ..._matrix.parts import part_names, per_part
from ..._types import Bools, Floats, Ints
from ..covariates import Covariates
from ..design import Design
from ..sums import Sums, add_sums, add_to_sums, compact, take_sums, well_conditioned

_MOST_BYTES = 2**30
_TOTALS = 3  # sums over several blocks that are in use at once


class BlockSums:
    """The sums of a set of blocks: from those of each, or if these are too large, from the cells.

    `shifted` is the matrix after `well_conditioned`. Cells of block -1 are in no set. The sums are
    kept only if they leave the caller `wanted` bytes per block.

    Attributes
    ----------
    present
        The blocks that have cells.
    room
        Bytes per block that the caller may keep too; 0 if the sums are not kept.
    """

    def __init__(
        self, matrix: Matrix, shifted: Matrix, blocks: Ints, labels: Ints, covariates: Covariates,
        values: Floats, *, compacted: bool, wanted: int = 0,
    ) -> None:  # fmt: skip
        n_labels, n_vectors = int(labels.max()) + 1, values.shape[1] + covariates.numeric.shape[1]
        offsets = None if shifted.offsets is None else shifted.offsets[shifted.genes]
        self._take = partial(_take_sums, labels, n_labels, covariates, values, offsets, compacted)
        self._matrix, self._blocks, self.present = matrix, blocks, part_names(blocks)
        per_gene = 24 + (12 if compacted else 20) * n_labels + 20 * sum(covariates.n_levels)
        size = (per_gene + 8 * n_vectors) * matrix.shape[1]
        room = (_MOST_BYTES - _TOTALS * size) // max(len(self.present), 1) - size
        self._kept: dict[int, Sums] = {}
        if room >= wanted:
            self._kept = per_part(matrix, blocks, self._take, add_to_sums, size)
        self.room = room if self._kept else 0

    def of(self, chosen: Bools, n_jobs: int) -> tuple[Sums, Ints]:
        """The sums of the chosen blocks, and their cells."""
        cells = np.flatnonzero(np.append(chosen, False)[self._blocks])
        if self._kept:
            return add_sums([own for block, own in self._kept.items() if chosen[block]]), cells
        return self._take(replace(self._matrix.take_rows(cells), n_jobs=n_jobs), cells), cells


def fold_designs(
    matrix: Matrix, folds: Ints, labels: Ints, covariates: Covariates
) -> tuple[Design, Callable[[int], Design]]:
    """The design of all cells, and what gives that of all but a fold. One pass as a rule."""
    nothing, names = np.empty((len(labels), 0)), np.arange(folds.max() + 1)

    def take(shifted: Matrix) -> tuple[BlockSums, Sums]:
        sums = BlockSums(matrix, shifted, folds, labels, covariates, nothing, compacted=False)
        return sums, sums.of(names >= 0, matrix.n_jobs)[0]

    sums, total = take(matrix)
    if (shifted := well_conditioned(matrix, total.stats)) is not matrix:
        sums, total = take(shifted)
    whole = Design(shifted, total, labels, covariates, nothing, True, nothing[0])
    return whole, lambda fold: part_design(whole, *sums.of(names != fold, 1))


def part_design(whole: Design, sums: Sums, cells: Ints, n_jobs: int = 1) -> Design:
    """The design of some of the cells, which have these sums."""
    return Design(
        replace(whole.matrix.take_rows(cells), n_jobs=n_jobs), sums, whole.labels[cells],
        whole.covariates.take_rows(cells), whole.values[cells], whole.center, whole.origins,
    )  # fmt: skip


def _take_sums(
    labels: Ints, n_labels: int, covariates: Covariates, values: Floats, offsets: Floats | None,
    compacted: bool, matrix: Matrix, cells: Ints,
) -> Sums:  # fmt: skip
    """Of some rows of the matrix as given, and their places."""
    stats = matrix.moments(labels[cells], n_labels)
    stats = compact(stats) if compacted else stats
    shifted = matrix if offsets is None else matrix.shifted(offsets)
    return take_sums(shifted, stats, labels[cells], covariates.take_rows(cells), values[cells])
