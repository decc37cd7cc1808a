"""Working on scattered parts of the cells, in as few passes as the source allows."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from .._settings import settings
from .._types import Floats, Ints
from .matrix import Matrix
from .sources.base import Job, Source, Stored
from .sources.memory import Loaded, in_memory
from .threads import map_threads

# The share of the working memory that `at_hand` may copy, and that a block may hand on.
_SHARE = 1 / 4


def at_hand(matrix: Matrix) -> Matrix:
    """For many passes over scattered rows: a copy if those are costly, and it is small."""
    n_cells, n_genes = matrix.shape
    stored, most = matrix.source.size or np.inf, _SHARE * settings.working_memory
    # A dense source may well be mostly zeros, so it is worth a try.
    hopeless = 12 * n_cells * n_genes > most and 4 * stored > most
    return matrix if hopeless else copied(matrix, _SHARE)


def copied(matrix: Matrix, share: float = 1.0) -> Matrix:
    """The same for a sample of the cells or a few genes, which is worth a try in any source."""
    if matrix.source.any_order or not matrix.shape[1]:
        return matrix
    parts, size = [], 0
    for part in replace(matrix, offsets=None).map_csr(lambda rows: rows.copy()):
        parts.append(part)
        size += 12 * part.nnz
        if size > share * settings.working_memory:
            return matrix
    return replace(
        Matrix.whole(in_memory(sparse.vstack(parts, format="csr")), matrix.n_jobs),
        offsets=None if matrix.offsets is None else matrix.offsets[matrix.genes],
        log_base=matrix.log_base,
        shuffle=matrix.draw_order,
    )


def together[R](
    views: Sequence[Matrix],
    tasks: Sequence[Callable[[Matrix, Ints], R]],
    add: Callable[[R, R], R],
    size: int,
) -> list[R]:
    """Each task's result on its view. The views differ only in their rows, and none is empty.

    From disk they share one pass, however many a task makes. So `task(piece, places)` gets a piece
    of its view and the places of those rows in the view, and `add` combines the results; it may
    change its first argument. A result takes about `size` bytes. A task may be sent to another
    process, so it must not hold the matrix.
    """
    if not views:
        return []
    if views[0].source.any_order:
        return _each_alone(views, tasks)
    step = max(int(_SHARE * settings.working_memory / max(size, 1)), 1)
    totals: dict[int, R] = {}
    for first in range(0, len(views), step):
        batch = range(len(views))[first : first + step]
        totals |= _in_one_pass({k: views[k] for k in batch}, {k: tasks[k] for k in batch}, add)
    return [totals[k] for k in range(len(views))]


def _each_alone[R](
    views: Sequence[Matrix], tasks: Sequence[Callable[[Matrix, Ints], R]]
) -> list[R]:
    def run(k: int, n_jobs: int = 1) -> R:
        return tasks[k](replace(views[k], n_jobs=n_jobs), np.arange(views[k].shape[0]))

    first = views[0]
    sizes = [view.shape[0] for view in views]
    # Threads share out the views, unless one of them would be left with most of the work.
    if max(sizes) * first.n_jobs > sum(sizes):
        return [run(k, first.n_jobs) for k in range(len(views))]
    is_small = not len(first.source.cuts(np.concatenate([view.rows for view in views])))
    return list(map_threads(run, range(len(views)), 1 if is_small else first.n_jobs))


def _in_one_pass[R](
    views: dict[int, Matrix],
    tasks: dict[int, Callable[[Matrix, Ints], R]],
    add: Callable[[R, R], R],
) -> dict[int, R]:
    first = next(iter(views.values()))
    source = first.source
    needed = np.zeros(source.shape[0], bool)
    for view in views.values():
        needed[view.rows] = True
    jobs = []
    for rows in np.split(np.flatnonzero(needed), source.cuts(np.flatnonzero(needed))):
        pieces = {}
        for k, view in views.items():
            start, stop = view.rows.searchsorted([rows[0], rows[-1] + 1]).tolist()
            if start < stop:
                pieces[k] = rows.searchsorted(view.rows[start:stop]), start
        jobs.append(Job(rows, (None if first.scales is None else first.scales[rows], pieces)))
    # How to read a piece, without the source or anything per cell.
    pattern = replace(first, source=Source(), rows=first.rows[:0], scales=None, shuffle=None)
    task = partial(_on_pieces, tasks, replace(pattern, n_jobs=1), source.shape[1])
    return source.reduce(task, partial(_add_parts, add), jobs, first.genes, first.n_jobs)


def _on_pieces[R](
    tasks: dict[int, Callable[[Matrix, Ints], R]],
    pattern: Matrix,
    width: int,
    stored: Stored,
    scales: Floats | None,
    pieces: dict[int, tuple[Ints, int]],
) -> dict[int, R]:
    """`pieces` has each view's rows in this block, and the place of the first one in the view."""
    block = replace(pattern, source=Loaded(stored, width), scales=scales)
    return {
        k: tasks[k](replace(block, rows=rows), first + np.arange(len(rows)))
        for k, (rows, first) in pieces.items()
    }


def _add_parts[R](
    add: Callable[[R, R], R], totals: dict[int, R], more: dict[int, R]
) -> dict[int, R]:
    # A copy, since `add` will change it and a task on a cluster may run twice.
    return totals | {
        k: add(totals[k], own) if k in totals else deepcopy(own) for k, own in more.items()
    }
