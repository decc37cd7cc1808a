"""Whether a sparse matrix is well formed. Neither our kernels nor scipy's check any bounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from .._matrix.sources.memory import unsigned
from .._matrix.threads import map_threads
from .._types import Array, Ints

SORTED, UNSORTED, REPEATED, _OUT_OF_RANGE = range(4)
_VALUES_PER_TASK = 2**20


def in_parts(function: Callable[[slice], Any], length: int, size: int, n_jobs: int) -> list[Any]:
    """`function` of slices that cover `range(length)`, which stands for `size` values."""
    step = max(length * _VALUES_PER_TASK // max(size, 1), 1)
    parts = [slice(start, start + step) for start in range(0, max(length, 1), step)]
    return list(map_threads(function, parts, n_jobs if len(parts) > 4 else 1))


def check_structure(data: Any, name: str, n_jobs: int = 1) -> int:
    """Refuse what is not safe to read or convert. For CSR and CSC, the state of the indices."""
    try:
        if data.format in ("csr", "csc", "bsr"):
            return _compressed(data, n_jobs)
        {"coo": _coordinates, "lil": _lists, "dia": _diagonals, "dok": _keys}[data.format](data)
    except _MalformedError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}.") from None
    return UNSORTED


class _MalformedError(Exception):
    pass


def _require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise _MalformedError(otherwise)


def _integers(*arrays: Array) -> None:
    _require(
        all(array.ndim == 1 and array.dtype.kind in "iu" for array in arrays),
        "its indices must be flat arrays of integers",
    )


def _within(indices: Any, size: int) -> None:
    _require(
        not len(indices) or 0 <= np.min(indices) <= np.max(indices) < size,
        "an index is out of range",
    )


def usual_indices(indices: Array) -> bool:
    """Whether they are of a type in which a negative index reads as one that is too large."""
    return indices.dtype in (np.int32, np.int64)


def _compressed(data: Any, n_jobs: int) -> int:
    _integers(data.indices, data.indptr)
    _require(data.data.ndim == (3 if data.format == "bsr" else 1), "its data have the wrong shape")
    shape = (1, *data.shape)[-2:]
    if data.format == "bsr":
        block = data.data.shape[1:]
        _require(min(block) and not np.mod(shape, block).any(), "its blocks do not tile it")
        shape = tuple(np.floor_divide(shape, block).tolist())
    n_lines, width = shape[::-1] if data.format == "csc" else shape
    indptr = data.indptr.astype(np.int64)
    _require(
        len(indptr) == n_lines + 1 and indptr[0] == 0 and (np.diff(indptr) >= 0).all(),
        "its indptr must rise from 0",
    )
    _require(indptr[-1] <= min(len(data.indices), len(data.data)), "its indptr runs past its data")
    indices = unsigned(data.indices if usual_indices(data.indices) else data.indices.astype(int))

    def inspect(part: slice) -> int:
        return _inspect(indices, indptr[:-1][part], indptr[1:][part], width)

    state = max(in_parts(inspect, n_lines, len(indices), n_jobs))
    _require(state != _OUT_OF_RANGE, "an index is out of range")
    return state


def _coordinates(data: Any) -> None:
    axes = getattr(data, "coords", None) or (data.row, data.col)
    _integers(*axes)
    for indices, size in zip(axes, data.shape, strict=True):
        _require(indices.shape == data.data.shape, "its indices and data differ in length")
        _within(indices, size)


def _lists(data: Any) -> None:
    lengths = list(map(len, data.rows))
    _require(len(lengths) == data.shape[0], "it has the wrong number of rows")
    _require(lengths == list(map(len, data.data)), "its indices and data differ in length")
    _within([edge(row) for row in data.rows if row for edge in (min, max)], data.shape[1])


def _diagonals(data: Any) -> None:
    _integers(data.offsets)
    _require(
        data.data.ndim == 2 and len(data.data) == len(data.offsets) == len(set(data.offsets)),
        "it needs one offset of its own for each diagonal",
    )


def _keys(data: Any) -> None:
    keys = np.array(list(data.keys())).reshape(-1, data.ndim)
    for indices, size in zip(keys.T, data.shape, strict=True):
        _within(indices, size)


@njit(nogil=True, cache=True)
def _inspect(indices: Array, starts: Ints, stops: Ints, width: int) -> int:
    """The worst finding among the given rows, which follow one another."""
    if len(starts) == 0 or _all_sorted(indices, starts, stops, width):
        return SORTED
    state = UNSORTED
    last_seen = np.zeros(width, np.int32)
    for i in range(len(starts)):
        for index in indices[starts[i] : stops[i]]:
            if index >= np.uint64(width):
                return _OUT_OF_RANGE
            if last_seen[index] == i + 1:
                state = REPEATED
            last_seen[index] = i + 1
    return state


@njit(nogil=True, cache=True)
def _all_sorted(indices: Array, starts: Ints, stops: Ints, width: int) -> bool:
    """Whether indices rise within each row, and stay in range."""
    # One loop over all rows runs in vector lanes, however short the rows are.
    flat = indices[starts[0] : stops[-1]]
    later, falls, inside = flat[1:], 0, True
    for k in range(len(later)):
        falls += later[k] <= flat[k]
    for i in range(len(starts)):
        if starts[i] < stops[i]:
            inside &= indices[stops[i] - 1] < np.uint64(width)
            if starts[i] > starts[0]:  # a fall from one row to the next is in order
                falls -= indices[starts[i]] <= indices[starts[i] - 1]
    return inside and falls == 0
