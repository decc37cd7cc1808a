"""Arrays in memory, dense or sparse, in a form that kernels can read safely."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .._matrix.indices import REPEATED, UNSORTED
from .._types import Array, Floats, Ints
from .structure import check_structure, usual_indices

# Sums of squares of larger values would overflow.
LARGEST = 1e100


def well_formed(name: str, n_jobs: int, data: Any) -> Any:
    """A NumPy array, CSR or CSC. The input itself is never changed."""
    if sparse.issparse(data) and data.ndim == 2:
        return _compressed(data, name, n_jobs)
    return real_array(data, name)


def checked_chunks(array: Any, name: str) -> Any:
    """A dask array whose chunks are checked before dask slices or joins them."""
    return array.map_blocks(partial(well_formed, name, 1), dtype=_readable(array.dtype, name))


def not_finite(name: str, value: float, place: str) -> ValueError:
    return ValueError(
        f"{name} holds {'NaN' if np.isnan(value) else value} at {place}. "
        f"All values must be finite, and at most {LARGEST:g} in size."
    )


def real_array(data: Any, name: str) -> Array:
    """A NumPy array of a type that kernels can read. Missing values become NaN."""
    if sparse.issparse(data):
        check_structure(data, name)
        data = data.toarray()
    elif isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.float64), np.nan)
    elif hasattr(data, "to_delayed"):
        return real_array(checked_chunks(data, name).compute(), name)
    try:
        # pandas' own missing value is no number until pandas makes it one.
        nullable = hasattr(data, "isna") and np.asarray(data.isna()).any()
        array = data.to_numpy(object, na_value=np.nan) if nullable else np.asarray(data)
        if array.dtype.kind == "O":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers and nothing else: {error}") from error
    return array.astype(_readable(array.dtype, name), copy=False)


def finite_array(data: Any, name: str) -> Floats:
    array = real_array(data, name).astype(np.float64, copy=False)
    if not -LARGEST <= array.min(initial=0) <= array.max(initial=0) <= LARGEST:
        bad = np.argwhere(~(np.abs(array) <= LARGEST))[0]
        raise not_finite(name, array[tuple(bad)], f"position {bad.tolist()}")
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


def take_units(units: Any, name: str, n_cells: int) -> Ints | None:
    """A code for each cell's unit."""
    if units is None:
        return None
    import pandas as pd  # only now: array users who resample cells do without it

    if np.shape(units) != (n_cells,):
        raise ValueError(f"{name} must hold one label for each of the {n_cells:,} cells.")
    codes = pd.Series(units).factorize()[0].astype(np.int64)
    if (codes < 0).any():
        raise ValueError(
            f"{name} is missing for {(codes < 0).sum():,} cells. Fill it in or drop them."
        )
    if codes.max() == 0:
        raise ValueError(f"{name} has one value only; resampling needs at least two.")
    return codes


def _readable(dtype: np.dtype, name: str) -> np.dtype:
    if dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {dtype}.")
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return dtype.newbyteorder("=")


def _compressed(data: Any, name: str, n_jobs: int) -> Any:
    """CSR or sorted CSC with no entry twice."""
    state = check_structure(data, name, n_jobs)
    if data.format not in ("csr", "csc"):
        return _compressed(data.tocsr(), name, n_jobs)
    dtype = _readable(data.dtype, name)
    disordered = state == REPEATED or (state == UNSORTED and data.format == "csc")
    if disordered or dtype != data.dtype or not usual_indices(data.indices):
        # Built anew from copies, so that neither the user's arrays nor stale flags are involved.
        arrays = data.data.astype(dtype), data.indices.copy(), data.indptr.copy()
        kind = sparse.csr_array if data.format == "csr" else sparse.csc_array
        data = kind(arrays, shape=data.shape)
        data.sum_duplicates()
    return data
