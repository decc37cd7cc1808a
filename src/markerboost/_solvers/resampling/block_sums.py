"""The sums of each block of cells, and the design of any set of blocks from them."""

from functools import partial

import numpy as np

from ..._matrix import Matrix
from ..._matrix.parts import per_part
from ..._types import Floats, Ints
from ..covariates import Covariates
from ..design import Design
from ..sums import Sums, add_sums, add_to_sums, take_sums, well_conditioned


def sums_per_block(
    matrix: Matrix, blocks: Ints, labels: Ints, covariates: Covariates
) -> tuple[Design, dict[int, Sums]]:
    """The design of all cells, and the sums of each block. One pass as a rule."""
    n_labels, nothing = int(labels.max()) + 1, np.empty((len(labels), 0))
    size = 20 * (n_labels + sum(covariates.n_levels)) * matrix.shape[1]

    def take(offsets: Floats | None) -> tuple[Sums, dict[int, Sums]]:
        task = partial(_take_sums, labels, n_labels, covariates, nothing, offsets)
        parts = per_part(matrix, blocks, task, add_to_sums, size)
        return add_sums([*parts.values()]), parts

    total, parts = take(None)
    shifted = well_conditioned(matrix, total.stats)
    if shifted.offsets is not None:
        total, parts = take(shifted.offsets[shifted.genes])
    return Design(shifted, total, labels, covariates, nothing, True, nothing[0]), parts


def part_design(whole: Design, parts: list[Sums], cells: Ints) -> Design:
    """The design of the cells that some blocks hold."""
    return Design(
        whole.matrix.take_rows(cells), add_sums(parts), whole.labels[cells],
        whole.covariates.take_rows(cells), whole.values[cells], whole.center, whole.origins,
    )  # fmt: skip


def _take_sums(
    labels: Ints, n_labels: int, covariates: Covariates, values: Floats, offsets: Floats | None,
    matrix: Matrix, cells: Ints,
) -> Sums:  # fmt: skip
    stats = matrix.moments(labels[cells], n_labels)
    shifted = matrix if offsets is None else matrix.shifted(offsets)
    return take_sums(shifted, stats, labels[cells], covariates.take_rows(cells), values[cells])
