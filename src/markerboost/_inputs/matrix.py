"""Any matrix in, a checked `Matrix` out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy import sparse

from .._matrix import Matrix, open_source
from .._matrix.sources import unsigned
from .._matrix.threads import map_threads
from .._types import Array, Floats, Ints

# Sums of squares of larger values would overflow.
_LARGEST = 1e100
_VALUES_PER_TASK = 2**20
_SORTED, _UNSORTED, _REPEATED, _OUT_OF_RANGE = range(4)


class Checked(NamedTuple):
    matrix: Matrix
    low: float  # the range of the values, taken to include zero
    high: float
    whole: bool  # whether all values are whole numbers


def take_matrix(
    data: Any, name: str, n_jobs: int, names: tuple[Sequence[str], Sequence[str]] | None = None
) -> Checked:
    """Check a matrix. `names` of its cells and genes go into error messages."""
    if not sparse.issparse(data):
        data = real_array(data, name)
    if data.ndim != 2:
        raise ValueError(f"{name} must have two dimensions, cells × genes, not shape {data.shape}.")
    for size, what in zip(data.shape, ("cells", "genes"), strict=True):
        if size == 0:
            raise ValueError(f"{name} has no {what}: its shape is {data.shape}.")
    if sparse.issparse(data):
        data = _well_formed(data, name, n_jobs)
        values = data.data[: data.indptr[-1]]
    else:
        values = data.T if data.flags.f_contiguous else data

    parts = _in_parts(lambda part: _survey(values[part]), len(values), values.size, n_jobs)
    lows, highs, whole = np.array(parts).T
    low, high = float(lows.min()), float(highs.max())
    if not -_LARGEST <= low <= high <= _LARGEST:
        row, column, value = _first_bad_value(data)
        place = f"row {row}, column {column}"
        if names is not None:
            place = f"cell {names[0][row]!r}, gene {names[1][column]!r} ({place})"
        raise ValueError(
            f"{name} holds {'NaN' if np.isnan(value) else value} at {place}. "
            f"All values must be finite, and at most {_LARGEST:g} in size."
        )
    return Checked(Matrix.whole(open_source(data), n_jobs), low, high, bool(whole.all()))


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
    bad = np.argwhere(~(np.abs(array) <= _LARGEST))
    if len(bad):
        value = array[tuple(bad[0])]
        raise ValueError(
            f"{name} holds {'NaN' if np.isnan(value) else value} at position {bad[0].tolist()}. "
            f"All values must be finite, and at most {_LARGEST:g} in size."
        )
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


def _in_parts(function: Callable[[slice], Any], length: int, size: int, n_jobs: int) -> list[Any]:
    """`function` of slices that cover `range(length)`, which stands for `size` values."""
    step = max(length * _VALUES_PER_TASK // max(size, 1), 1)
    parts = [slice(start, start + step) for start in range(0, max(length, 1), step)]
    return list(map_threads(function, parts, n_jobs if len(parts) > 4 else 1))


def _survey(values: Array) -> tuple[float, float, bool]:
    # A glance at the first values settles most matrices that are not counts.
    whole = values.dtype.kind != "f" or all(
        np.array_equal(part, np.rint(part)) for part in (values.flat[:256], values)
    )
    return float(values.min(initial=0)), float(values.max(initial=0)), whole


def _first_bad_value(data: Any) -> tuple[int, int, float]:
    if sparse.issparse(data):
        data = data.tocoo()
        bad = np.flatnonzero(~(np.abs(data.data) <= np.float64(_LARGEST)))
        first = bad[np.lexsort((data.col[bad], data.row[bad]))[0]]
        return int(data.row[first]), int(data.col[first]), float(data.data[first])
    row, column = divmod(int(np.argmin(np.abs(data) <= np.float64(_LARGEST))), data.shape[1])
    return row, column, float(data[row, column])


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

    state = max(_in_parts(inspect, n_lines, len(indices), n_jobs))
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
