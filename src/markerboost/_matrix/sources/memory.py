"""Matrices in memory: NumPy arrays, CSR and CSC."""

from typing import Any

import numpy as np
from numba import njit

from ..._types import Array, Ints
from .base import Source, Stored

_NO_INDICES = np.empty(0, np.uint32)
_TILE_ROWS, _TILE_COLUMNS = 1000, 256


class _Dense(Source):
    def __init__(self, array: Array) -> None:
        self._array = array
        self.shape = (array.shape[0], array.shape[1])
        self.size, self.values = array.size, array.T if array.flags.f_contiguous else array
        self.any_order = array.flags.c_contiguous

    def read(self, rows: Ints, genes: Ints) -> Stored:
        array = self._array
        if not self.any_order:
            array, rows = array[rows[0] : rows[-1] + 1], rows - rows[0]
            if 2 * len(genes) < self.shape[1]:
                # Only the wanted columns are turned into rows, which then read as sparse ones.
                values, starts = _by_row(array[:, genes]).ravel(), rows * len(genes)
                indices = np.tile(genes.astype(np.uint32), len(array))
                return Stored(values, indices, starts, starts + len(genes))
            array = _by_row(array)
        starts = rows * self.shape[1]
        return Stored(array.reshape(-1), _NO_INDICES, starts, starts + self.shape[1])


class _Compressed(Source):
    any_order = True

    def __init__(self, matrix: Any) -> None:
        self._values = np.ascontiguousarray(matrix.data)
        self._indices = unsigned(matrix.indices)
        self._indptr = matrix.indptr.astype(np.int64)
        self.shape = matrix.shape
        self.size = int(self._indptr[-1])
        self.values = self._values[: self.size]

    def read(self, rows: Ints, genes: Ints) -> Stored:
        return Stored(self._values, self._indices, self._indptr[rows], self._indptr[rows + 1])


class _CompressedColumns(_Compressed):
    """CSC with sorted indices, turned into rows one block at a time."""

    any_order = False

    def read(self, rows: Ints, genes: Ints) -> Stored:
        first, last = rows[0], rows[-1]
        spans, indptr = _find_rows(self._indices, self._indptr, genes, first, last + 1)
        values = np.empty(indptr[-1], self._values.dtype)
        indices = np.empty(indptr[-1], np.uint32)
        ends = indptr.copy()
        _deal_rows(self._values, self._indices, genes, spans, first, ends, values, indices)
        return Stored(values, indices, indptr[rows - first], indptr[rows - first + 1])


class Loaded(Source):
    """One block that has been read from another source."""

    any_order = True
    size = 0

    def __init__(self, stored: Stored, width: int) -> None:
        self._stored = stored
        self.shape = len(stored.starts), width

    def read(self, rows: Ints, genes: Ints) -> Stored:
        values, indices, starts, stops = self._stored
        return Stored(values, indices, starts[rows], stops[rows])


def in_memory(matrix: Any) -> Source:
    """The source for a checked NumPy array, CSR or CSC matrix."""
    if isinstance(matrix, np.ndarray):
        return _Dense(matrix)
    return _Compressed(matrix) if matrix.format == "csr" else _CompressedColumns(matrix)


def _by_row(array: Array) -> Array:
    """In C order. NumPy alone would miss the cache at each value of a large column-major array."""
    if array.strides[1] <= array.strides[0]:
        return np.ascontiguousarray(array)
    out = np.empty(array.shape, array.dtype)
    for j in range(0, array.shape[1], _TILE_COLUMNS):
        for i in range(0, len(array), _TILE_ROWS):
            tile = np.s_[i : i + _TILE_ROWS, j : j + _TILE_COLUMNS]
            # Packed first: columns that lie a power of two apart compete for few cache lines.
            out[tile] = np.asfortranarray(array[tile])
    return out


def unsigned(indices: Array) -> Array:
    """A view that numba indexes with directly, without a test for negative values."""
    return np.ascontiguousarray(indices).view(f"u{indices.itemsize}")


@njit(nogil=True, cache=True)
def _find_rows(
    indices: Array, indptr: Ints, genes: Ints, start: int, stop: int
) -> tuple[Ints, Ints]:
    """Where each column holds rows `start:stop`, and the `indptr` of those rows."""
    spans = np.empty((len(genes), 2), np.int64)
    counts = np.zeros(stop - start + 1, np.int64)
    for g in range(len(genes)):
        low, end = indptr[genes[g]], indptr[genes[g] + 1]
        high = end
        while low < high:
            middle = (low + high) // 2
            if indices[middle] < start:
                low = middle + 1
            else:
                high = middle
        while high < end and indices[np.uint64(high)] < stop:
            counts[np.uint64(np.int64(indices[np.uint64(high)]) - start + 1)] += 1
            high += 1
        spans[g, 0], spans[g, 1] = low, high
    for i in range(1, len(counts)):
        counts[i] += counts[i - 1]
    return spans, counts


@njit(nogil=True, cache=True)
def _deal_rows(
    values: Array, indices: Array, genes: Ints, spans: Ints, start: int, ends: Ints,
    out_values: Array, out_indices: Array,
) -> None:  # fmt: skip
    for g in range(len(genes)):
        for k in range(np.uint64(spans[g, 0]), np.uint64(spans[g, 1])):
            row = np.uint64(np.int64(indices[k]) - start)
            at = np.uint64(ends[row])
            out_values[at] = values[k]
            out_indices[at] = genes[g]
            ends[row] += 1
