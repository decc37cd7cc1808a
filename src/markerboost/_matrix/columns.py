"""Putting one CSC matrix together from pieces, without holding them all."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from .._types import Array, Floats, Ints
from .blocks import bounds


def joined(pieces: Iterable[tuple[int, Any]], counts: Array, dtype: Any) -> Any:
    """From (tile, CSC matrix) pairs, top to bottom, with room for `counts`: tiles × genes."""
    starts = bounds(counts.ravel())
    data, rows = np.zeros(starts[-1], dtype), np.zeros(starts[-1], np.int32)
    ends, limits = starts[:-1].reshape(counts.shape).copy(), starts[1:].reshape(counts.shape)
    first = 0
    for tile, piece in pieces:
        arrays = piece.data, piece.indices, piece.indptr
        if not _append(*arrays, first, data, rows, ends[tile], limits[tile]):
            raise RuntimeError("The matrix changed while it was being read.")
        first += piece.shape[0]
    indptr = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    return sparse.csc_array((data, rows, indptr), (first, counts.size))


@njit(nogil=True, cache=True, _nrt=False)
def _append(
    data: Floats, indices: Array, indptr: Array, first: int, out: Floats, rows: Array, ends: Ints,
    limits: Ints,
) -> bool:  # fmt: skip
    """Add the columns of a CSC block that starts at row `first` to those that end at `ends`.

    It gives up, and returns false, at a column that would pass its limit.
    """
    for j in range(len(ends)):
        start, at = np.uint64(indptr[j]), np.uint64(ends[j])
        ends[j] += indptr[j + 1] - indptr[j]
        if ends[j] > limits[j]:
            return False
        for k in range(np.uint64(indptr[j + 1] - indptr[j])):
            out[at + k], rows[at + k] = data[start + k], first + indices[start + k]
    return True
