"""Whether the indices of a CSR or CSC matrix are in range, in order, and without repeats."""

import numpy as np

from .._types import Array, Ints
from .jit import kernel
from .sources.memory import unsigned
from .threads import in_slices

SORTED, UNSORTED, REPEATED, OUT_OF_RANGE = range(4)


def state_of_indices(indices: Array, indptr: Ints, width: int, n_jobs: int) -> int:
    """The worst finding among the rows. `indptr` must rise and stay within `indices`."""
    indices = unsigned(indices)

    def of_rows(rows: slice) -> int:
        starts, stops = indptr[:-1][rows], indptr[1:][rows]
        if not len(starts) or _all_sorted(indices, starts, stops, width):
            return SORTED
        return _state_of_unsorted(indices, starts, stops, np.zeros(width, np.int32))

    return max(in_slices(of_rows, len(indptr) - 1, len(indices), n_jobs))


@kernel
def _all_sorted(indices: Array, starts: Ints, stops: Ints, width: int) -> bool:
    """Whether indices rise within each row and stay in range. The rows follow one another."""
    falls = 0
    # One loop over all rows is vectorised, however short the rows are.
    for k in range(np.uint64(starts[0] + 1), np.uint64(stops[-1])):
        falls += indices[k] <= indices[k - np.uint64(1)]
    for i in range(len(starts)):
        if starts[i] == stops[i]:
            continue
        if indices[stops[i] - 1] >= np.uint64(width):
            return False
        if starts[i] > starts[0]:  # a fall from one row to the next is in order
            falls -= indices[starts[i]] <= indices[starts[i] - 1]
    return falls == 0


@kernel
def _state_of_unsorted(indices: Array, starts: Ints, stops: Ints, last_seen: Array) -> int:
    """`last_seen` is zeroed room for each column."""
    state = UNSORTED
    for i in range(len(starts)):
        for k in range(np.uint64(starts[i]), np.uint64(stops[i])):
            if indices[k] >= np.uint64(len(last_seen)):
                return OUT_OF_RANGE
            if last_seen[indices[k]] == i + 1:
                state = REPEATED
            last_seen[indices[k]] = i + 1
    return state
