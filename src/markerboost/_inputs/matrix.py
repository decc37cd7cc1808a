"""Any matrix in, a checked `Matrix` out."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _checks
from .._matrix import Matrix
from .._matrix.sources.files import open_file
from .._matrix.sources.memory import in_memory
from .._matrix.threads import in_slices
from .._types import Array, Floats
from .arrays import LARGEST, not_finite, well_formed

#: Of the cells and of the genes, for errors.
type Names = tuple[Sequence[str], Sequence[str]]


class Checked(NamedTuple):
    matrix: Matrix
    low: float  # the range of the values, taken to include zero
    high: float
    whole: bool  # whether all values are whole numbers
    totals: Floats | None = None  # of the rows, if they came at no cost

    @classmethod
    def of(cls, matrix: Matrix, summaries: Floats) -> Self:
        """From its `row_summaries`."""
        totals, lows, highs, fractions = summaries.T[:4].copy()
        return cls(matrix, float(lows.min()), float(highs.max()), not fractions.any(), totals)

    @property
    def is_finite(self) -> bool:
        return -LARGEST <= self.low <= self.high <= LARGEST


def take_matrix(data: Any, name: str, n_jobs: int | None) -> Matrix:
    """Check a matrix and its values."""
    return finite(survey(open_matrix(data, name, _checks.n_jobs(n_jobs))), name).matrix


def open_matrix(data: Any, name: str, n_jobs: int, file: Any = None) -> Matrix:
    """Check the form of a matrix. One that is not in memory is checked as it is read.

    A dask array does not know its `file`, which goes into error messages.
    """
    if type(data).__name__ == "AnnData":  # by name: array users do not import anndata
        raise TypeError(f"{name} must be a matrix, such as adata.X. For an AnnData use mb.tl.")
    lazy = hasattr(data, "to_delayed")
    on_disk = not lazy and (
        hasattr(data, "to_memory") or type(data).__module__.startswith(("h5py", "zarr"))
    )
    if not lazy and not on_disk:
        data = well_formed(name, n_jobs, data)
    if len(data.shape) != 2:
        raise ValueError(f"{name} must have two dimensions, cells × genes, not shape {data.shape}.")
    if np.isnan(data.shape).any():
        raise ValueError(
            f"{name} has chunks of unknown size. Call its compute_chunk_sizes() first."
        )
    for size, what in zip(data.shape, ("cells", "genes"), strict=True):
        if size == 0:
            raise ValueError(f"{name} has no {what}: its shape is {data.shape}.")
    check = partial(well_formed, name, 1)
    if lazy:
        from .._matrix.sources.dask import DaskSource  # only now: dask is an extra

        return Matrix.whole(DaskSource(data, check, f"{name} of {file}" if file else name), n_jobs)
    return Matrix.whole(open_file(data, check) if on_disk else in_memory(data), n_jobs)


def survey(matrix: Matrix) -> Checked:
    """Look at all values, in one pass."""
    values = matrix.source.values
    if values is None:
        return Checked.of(matrix, matrix.row_summaries())
    parts = in_slices(lambda part: _range(values[part]), len(values), values.size, matrix.n_jobs)
    lows, highs, fractions = np.array(parts).T
    return Checked(matrix, float(lows.min()), float(highs.max()), not fractions.any())


def finite(checked: Checked, name: str, names: Names | None = None) -> Checked:
    """The same, or an error that says where the first bad value is."""
    if checked.is_finite:
        return checked
    lows, highs = checked.matrix.row_summaries().T[1:3]
    row = int(np.argmin((lows >= -LARGEST) & (highs <= LARGEST)))
    [line] = checked.matrix.take_rows(np.array([row])).to_csr().toarray()
    column = int(np.argmin(np.abs(line) <= LARGEST))
    place = f"row {row}, column {column}"
    if names is not None:
        place = f"cell {names[0][row]!r}, gene {names[1][column]!r} ({place})"
    raise not_finite(name, line[column], place)


def _range(values: Array) -> tuple[float, float, bool]:
    """The lowest and the highest value or 0, and whether any is not whole."""
    # A glance at the first values settles most matrices that are not counts.
    whole = values.dtype.kind != "f" or all(
        np.array_equal(part, np.rint(part)) for part in (values.flat[:256], values)
    )
    return float(values.min(initial=0)), float(values.max(initial=0)), not whole
