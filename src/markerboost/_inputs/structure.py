"""Whether a sparse matrix is well formed. Neither our kernels nor scipy's check any bounds."""

from typing import Any

import numpy as np

from .._matrix.indices import OUT_OF_RANGE, UNSORTED, state_of_indices
from .._types import Array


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
    indices = data.indices if usual_indices(data.indices) else data.indices.astype(int)
    state = state_of_indices(indices, indptr, width, n_jobs)
    _require(state != OUT_OF_RANGE, "an index is out of range")
    return state


def _coordinates(data: Any) -> None:
    _integers(*data.coords)
    for indices, size in zip(data.coords, data.shape, strict=True):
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
