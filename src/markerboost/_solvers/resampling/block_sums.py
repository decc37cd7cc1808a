"""The sums of each block of cells, and the design of any set of blocks from them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._matrix import Matrix
from ..._matrix.parts import per_part
from ..._types import Floats, Ints
from ..covariates import Covariates
from ..design import Design
from ..sums import Sums, add_sums, add_to_sums, compact, take_sums, well_conditioned

# Blocks whose sums would take more than this are not kept, and each training set takes its own.
_MOST_BYTES = 2**29


def fold_designs(
    matrix: Matrix, folds: Ints, labels: Ints, covariates: Covariates
) -> tuple[Design, Callable[[int], Design]]:
    """The design of all cells, and what gives that of all but a fold. One pass as a rule."""
    nothing = np.empty((len(labels), 0))
    size = 20 * (int(labels.max()) + 1 + sum(covariates.n_levels)) * matrix.shape[1]

    def take(shifted: Matrix) -> tuple[Sums, dict[int, Sums]]:
        task = sums_task(shifted, labels, covariates, nothing, compacted=False)
        parts = per_part(matrix, folds, task, add_to_sums, size)
        return add_sums([*parts.values()]), parts

    parts: dict[int, Sums] = {}
    if size * (int(folds.max()) + 1) > _MOST_BYTES:
        whole = Design.of(matrix, labels=labels, covariates=covariates)
    else:
        total, parts = take(matrix)
        shifted = well_conditioned(matrix, total.stats)
        if shifted is not matrix:
            total, parts = take(shifted)
        whole = Design(shifted, total, labels, covariates, nothing, True, nothing[0])

    def without(fold: int) -> Design:
        cells = np.flatnonzero(folds != fold)
        if parts:
            return part_design(whole, add_sums([parts[k] for k in parts if k != fold]), cells)
        task = sums_task(whole.matrix, labels, covariates, nothing, compacted=False)
        return part_design(whole, task(replace(matrix.take_rows(cells), n_jobs=1), cells), cells)

    return whole, without


def part_design(whole: Design, sums: Sums, cells: Ints, n_jobs: int = 1) -> Design:
    """The design of some of the cells, which have these sums."""
    return Design(
        replace(whole.matrix.take_rows(cells), n_jobs=n_jobs), sums, whole.labels[cells],
        whole.covariates.take_rows(cells), whole.values[cells], whole.center, whole.origins,
    )  # fmt: skip


def sums_task(
    shifted: Matrix, labels: Ints, covariates: Covariates, values: Floats, *, compacted: bool
) -> Callable[[Matrix, Ints], Sums]:
    """The sums of some rows of the matrix as given, and their places. It holds no matrix."""
    n_labels = int(labels.max()) + 1
    offsets = None if shifted.offsets is None else shifted.offsets[shifted.genes]
    return partial(_take_sums, labels, n_labels, covariates, values, offsets, compacted)


def _take_sums(
    labels: Ints, n_labels: int, covariates: Covariates, values: Floats, offsets: Floats | None,
    compacted: bool, matrix: Matrix, cells: Ints,
) -> Sums:  # fmt: skip
    stats = matrix.moments(labels[cells], n_labels)
    stats = compact(stats) if compacted else stats
    shifted = matrix if offsets is None else matrix.shifted(offsets)
    return take_sums(shifted, stats, labels[cells], covariates.take_rows(cells), values[cells])
