"""Matrices in memory: NumPy arrays, CSR and CSC."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._types import Array, Ints
from ..jit import kernel
from ..kernels import Rows
from .base import Source, Stored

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
        return Stored(array.reshape(-1), None, starts, starts + self.shape[1])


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
        columns = Rows(self._values, self._indices, self._indptr[genes], self._indptr[genes + 1])
        indptr = np.zeros(last - first + 2, np.int64)
        _keep_rows(columns, first, indptr[1:])
        indptr = indptr.cumsum()
        values = np.empty(indptr[-1], self._values.dtype)
        indices = np.empty(indptr[-1], np.uint32)
        _transpose(columns, genes, first, Rows(values, indices, indptr[:-1], indptr[:-1].copy()))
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


def to_arrays(matrix: Any) -> list[Array]:
    """A NumPy array or CSR matrix as flat arrays."""
    if isinstance(matrix, np.ndarray):
        return [matrix.ravel()]
    return [matrix.data, matrix.indices, matrix.indptr]


def from_arrays(arrays: list[Array], shape: tuple[int, int]) -> Any:
    return arrays[0].reshape(shape) if len(arrays) == 1 else sparse.csr_array(tuple(arrays), shape)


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


@kernel
def _keep_rows(transposed: Rows, first: int, counts: Ints) -> None:
    """Narrow each column to the rows from `first` on that have a count, and count their values."""
    indices = transposed.columns
    for j in range(len(transposed.starts)):
        low, high = transposed.starts[j], transposed.stops[j]
        while low < high:
            middle = (low + high) // 2
            if indices[middle] < first:
                low = middle + 1
            else:
                high = middle
        while high < transposed.stops[j] and indices[np.uint64(high)] < first + len(counts):
            counts[np.uint64(np.int64(indices[np.uint64(high)]) - first)] += 1
            high += 1
        transposed.starts[j] = low
        transposed.stops[j] = high


@kernel
def _transpose(transposed: Rows, genes: Ints, first: int, out: Rows) -> None:
    """Append the values of each column to their rows of `out`."""
    for j in range(len(genes)):
        for k in range(np.uint64(transposed.starts[j]), np.uint64(transposed.stops[j])):
            row = np.uint64(np.int64(transposed.columns[k]) - first)
            place = np.uint64(out.stops[row])
            out.values[place] = transposed.values[k]
            out.columns[place] = genes[j]
            out.stops[row] += 1
