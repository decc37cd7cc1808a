"""Arrays in memory, dense or sparse, in a form that kernels can read safely."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from .._matrix.memory import unsigned
from .._matrix.threads import map_threads
from .._types import Array, Floats, Ints

# Sums of squares of larger values would overflow.
LARGEST = 1e100
_VALUES_PER_TASK = 2**20
_SORTED, _UNSORTED, _REPEATED, _OUT_OF_RANGE = range(4)


def well_formed(name: str, n_jobs: int, data: Any) -> Any:
    """A NumPy array, CSR or CSC. The input itself is never changed."""
    if sparse.issparse(data) and data.ndim == 2:
        return _well_formed(data, name, n_jobs)
    return real_array(data, name)


def not_finite(name: str, value: float, place: str) -> ValueError:
    return ValueError(
        f"{name} holds {'NaN' if np.isnan(value) else value} at {place}. "
        f"All values must be finite, and at most {LARGEST:g} in size."
    )


def real_array(data: Any, name: str) -> Array:
    """A NumPy array of a type that kernels can read. Missing values become NaN."""
    if sparse.issparse(data):
        data = data.toarray()
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    try:
        array = np.asarray(data)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers and nothing else: {error}") from error
    return array.astype(_readable(array.dtype, name), copy=False)


def finite_array(data: Any, name: str) -> Floats:
    array = real_array(data, name).astype(np.float64, copy=False)
    bad = np.argwhere(~(np.abs(array) <= LARGEST))
    if len(bad):
        raise not_finite(name, array[tuple(bad[0])], f"position {bad[0].tolist()}")
    return array


def take_targets(data: Any, name: str, n_cells: int) -> Floats:
    """Cells × targets, from that or from one value per cell."""
    targets = finite_array(data, name)
    if targets.ndim not in (1, 2) or len(targets) != n_cells or targets.size == 0:
        raise ValueError(
            f"{name} must have one row for each of the {n_cells:,} cells and at least one column, "
            f"not shape {targets.shape}."
        )
    return targets.reshape(n_cells, -1)


def _readable(dtype: np.dtype, name: str) -> np.dtype:
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {dtype}.")
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")


def in_parts(function: Callable[[slice], Any], length: int, size: int, n_jobs: int) -> list[Any]:
    """`function` of slices that cover `range(length)`, which stands for `size` values."""
    step = max(length * _VALUES_PER_TASK // max(size, 1), 1)
    parts = [slice(start, start + step) for start in range(0, max(length, 1), step)]
    return list(map_threads(function, parts, n_jobs if len(parts) > 4 else 1))


def _well_formed(data: Any, name: str, n_jobs: int) -> Any:
    """CSR or sorted CSC with no entry twice. Kernels check no bounds, so this must."""
    if data.format not in ("csr", "csc"):
        data = data.tocsr()
    n_lines, width = data.shape if data.format == "csr" else data.shape[::-1]
    indptr, indices = data.indptr.astype(np.int64), unsigned(data.indices)
    if len(indptr) != n_lines + 1 or indptr[0] != 0 or (np.diff(indptr) < 0).any():
        raise ValueError(f"{name} is a malformed sparse matrix: its indptr must rise from 0.")
    if indptr[-1] > min(len(indices), len(data.data)):
        raise ValueError(f"{name} is a malformed sparse matrix: its indptr runs past its data.")

    def inspect(part: slice) -> int:
        return _inspect(indices, indptr[:-1][part], indptr[1:][part], width)

    state = max(in_parts(inspect, n_lines, len(indices), n_jobs))
    if state == _OUT_OF_RANGE:
        raise ValueError(f"{name} is a malformed sparse matrix: an index is out of range.")
    dtype = _readable(data.dtype, name)
    if state == _REPEATED or (state == _UNSORTED and data.format == "csc") or dtype != data.dtype:
        # Built anew from copies, so that neither the user's arrays nor stale flags are involved.
        arrays = data.data.astype(dtype), data.indices.copy(), data.indptr.copy()
        kind = sparse.csr_array if data.format == "csr" else sparse.csc_array
        data = kind(arrays, shape=data.shape)
        data.sum_duplicates()
    return data


@njit(nogil=True, cache=True)
def _inspect(indices: Array, starts: Ints, stops: Ints, width: int) -> int:
    """The worst finding among the given rows."""
    state = _SORTED
    last_seen = np.zeros(width, np.int32)
    for i in range(len(starts)):
        line = indices[starts[i] : stops[i]]
        later = line[1:]
        rising = True
        for k in range(len(later)):
            rising &= later[k] > line[k]
        if len(line) == 0 or (rising and line[-1] < np.uint64(width)):
            continue
        state = max(state, _UNSORTED)
        for index in line:
            if index >= np.uint64(width):
                return _OUT_OF_RANGE
            if last_seen[index] == i + 1:
                state = _REPEATED
            last_seen[index] = i + 1
    return state
