"""Working on scattered parts of the cells, in as few passes as the source allows."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from scipy import sparse

from .._types import Ints
from . import blocks, kernels
from .matrix import Matrix
from .sources.memory import in_memory
from .threads import map_threads

R = TypeVar("R")

# The most that `at_hand` copies, and that one block of a `per_part` pass hands on.
_MOST_BYTES = 2**28


def at_hand(matrix: Matrix) -> Matrix:
    """For many passes over scattered rows: a copy if those are costly, and it is small."""
    (n_cells, n_genes), stored = matrix.shape, matrix.source.size or np.inf
    # A dense source may well be mostly zeros, so it is worth a try.
    hopeless = 12 * n_cells * n_genes > _MOST_BYTES and 4 * stored > _MOST_BYTES
    if matrix.source.any_order or not n_genes or hopeless:
        return matrix
    parts, size = [], 0
    for part in matrix.map_csr(lambda rows: rows.copy()):
        parts.append(part)
        if (size := size + 12 * part.nnz) > _MOST_BYTES:
            return matrix
    copy = Matrix.whole(in_memory(sparse.vstack(parts, format="csr")), matrix.n_jobs)
    return replace(copy, shuffle=matrix.draw_order)


def part_names(parts: Ints) -> list[int]:
    """Those that have cells. Part -1 is for cells in none."""
    return np.flatnonzero(np.bincount(parts + 1)[1:]).tolist()


def per_part(
    matrix: Matrix, parts: Ints, function: Callable[[Matrix, Ints], R], add: Callable[[R, R], R],
    size: int,
) -> dict[int, R]:  # fmt: skip
    """`function(rows, their places)` for the cells of each part from 0 up, in few passes.

    It may get a part in pieces, whose results `add` combines in place. A result takes about
    `size` bytes. Like a `Task`, the function must not hold the matrix.
    """
    names = part_names(parts)
    if matrix.source.any_order:
        serial, cells = replace(matrix, n_jobs=1), [np.flatnonzero(parts == k) for k in names]
        # What fits in one block is not worth threads.
        n_jobs = matrix.n_jobs if len(matrix.source.cuts(matrix.rows)) else 1
        results = map_threads(lambda own: function(serial.take_rows(own), own), cells, n_jobs)
        return dict(zip(names, results, strict=True))
    totals: dict[int, R] = {}
    task, step = partial(_of_parts, function), max(_MOST_BYTES // max(size, 1), 1)
    for first in range(0, len(names), step):
        own = np.flatnonzero(np.isin(parts, names[first : first + step]))
        totals |= matrix.take_rows(own).reduce(task, partial(_add_parts, add), parts[own], own)
    return totals


def _of_parts(
    function: Callable[[Matrix, Ints], R], block: kernels.Block, parts: Ints, cells: Ints
) -> dict[int, R]:
    piece = Matrix.whole(in_memory(blocks.as_csr(block)), 1)
    rows = {k: np.flatnonzero(parts == k) for k in np.unique(parts).tolist()}
    return {k: function(piece.take_rows(own), cells[own]) for k, own in rows.items()}


def _add_parts(add: Callable[[R, R], R], totals: dict[int, R], more: dict[int, R]) -> dict[int, R]:
    # A copy, since `add` will change it and a task on a cluster may run twice.
    return totals | {
        k: add(totals[k], own) if k in totals else deepcopy(own) for k, own in more.items()
    }
