"""Putting one CSC matrix together from pieces, without holding them all."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from .._types import Array, Floats, Ints
from .blocks import bounds

_CHANGED = "The matrix changed while it was being read."


class ColumnWriter:
    def __init__(self, n_values: int, dtype: Any) -> None:
        self._data, self._rows = np.zeros(n_values, dtype), np.zeros(n_values, np.int32)
        self._starts, self._n_rows = [np.zeros(1, np.int64)], 0

    def add(self, counts: Array, pieces: Iterable[Any]) -> None:
        """New columns of these lengths, which hold the next rows: CSC `pieces`, top to bottom."""
        starts = self._starts[-1][-1] + bounds(counts)
        if starts[-1] > len(self._data):
            raise RuntimeError(_CHANGED)
        ends = starts[:-1].copy()
        for piece in pieces:
            arrays = piece.data, piece.indices, piece.indptr
            if not _append(*arrays, self._n_rows, self._data, self._rows, ends, starts[1:]):
                raise RuntimeError(_CHANGED)
            self._n_rows += piece.shape[0]
        self._starts.append(starts[1:])

    def matrix(self) -> Any:
        starts = np.concatenate(self._starts, dtype=np.int32 if len(self._data) < 2**31 else int)
        return sparse.csc_array((self._data, self._rows, starts), (self._n_rows, len(starts) - 1))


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
