"""What the values of a matrix are: counts, logarithms, or something else."""

from typing import Any

import numpy as np

from .._matrix import Matrix
from .matrix import Checked

# No logarithm of an expression value is larger, in any usual base.
_LARGEST_LOG = 30.0
# Between a few cells, the non-zero logarithms of a gene differ by less than this factor.
_WIDEST_LOGS = 6.0
# Rounding to float32 moves a ratio or a sum by far less than this share.
_EXACT = 1e-5
_GLANCES, _ENOUGH_VALUES, _ENOUGH_CELLS = (12, 200, 3000), 500, 5


def kind_of(checked: Checked, known_scale: str | None = None) -> str:
    """`"counts"`, whole or not; `"log"`; `"signed"`; or `"linear"` for all that is none of them.

    `known_scale` is what an earlier fit took these values for.
    """
    if checked.low < 0:
        return "signed"
    if checked.whole:
        # Zeros and ones are a record of detection, not counts.
        return "counts" if checked.high > 1 else "linear"
    large = checked.high > _LARGEST_LOG
    if known_scale is None and _like_counts(_first_cells(checked.matrix), large):
        return "counts"
    return "linear" if large or known_scale == "linear" else "log"


def base_of_logs(matrix: Matrix) -> float | None:
    """The base in which the values are `log1p` of something in proportion to counts, if any."""
    cells = _first_cells(matrix)
    logs = cells.data.clip(max=_LARGEST_LOG)
    for base in (np.e, 2.0, 10.0) if cells.nnz else ():
        cells.data = np.expm1(logs * np.log(base))
        if _multiples(cells):
            return float(base)
    return None


def _like_counts(cells: Any, large: bool) -> bool:
    """Whether values that are not all whole are in proportion to counts all the same."""
    if not cells.nnz or (not _has_zeros(cells) and cells.data.max() < 2 * cells.data.min()):
        return False
    return (
        _mostly_whole(cells.data, large)
        or _equal_totals(cells, large)
        or _multiples(cells)
        or (large and _spread_like_counts(cells))
    )


def _has_zeros(cells: Any) -> bool:
    return bool(cells.nnz < cells.shape[0] * cells.shape[1])


def _first_cells(matrix: Matrix) -> Any:
    """As CSR, without empty ones. Cells from all over a file would cost a pass."""
    for size in _GLANCES:
        if size * matrix.shape[1] < _ENOUGH_VALUES:  # not even without zeros
            continue
        cells = matrix.take_rows(np.arange(min(size, matrix.shape[0]))).to_csr()
        if cells.nnz >= _ENOUGH_VALUES or size >= matrix.shape[0]:
            break
    filled = np.diff(cells.indptr) > 0
    return cells if filled.all() else cells[filled]


def _mostly_whole(values: Any, large: bool) -> bool:
    """As in counts of which some were shared out between genes, or corrected."""
    # Square roots and logarithms to base 2 leave a count of 1 as it is.
    higher = values[values > 1]
    whole = 2 * np.count_nonzero(higher == np.rint(higher)) > max(len(higher), 10)
    return bool(whole and (large or (values == 1).any()))


def _equal_totals(cells: Any, large: bool) -> bool:
    """As after `normalize_total`. Logarithms have equal totals only once they are undone."""
    if cells.shape[0] < _ENOUGH_CELLS:
        return False

    def spread(values: Any) -> float:
        totals = np.add.reduceat(values, cells.indptr[:-1])
        return float(np.ptp(totals) / totals.max())

    own = spread(cells.data)
    # Without zeros, the totals of many genes are close in any case.
    if own > (0.01 if _has_zeros(cells) else _EXACT):
        return False
    if large:
        return True
    # Logarithms may have been normalised again. Counts have nothing between one and two.
    ratios = _over_least(cells)
    gap = np.mean((ratios > 1.1) & (ratios < 1.9)) < 0.01
    return bool(gap and spread(np.expm1(cells.data)) > max(10 * own, _EXACT))


def _over_least(cells: Any) -> Any:
    """Each value over the least of its cell."""
    units = np.minimum.reduceat(cells.data, cells.indptr[:-1])
    return cells.data / units.repeat(np.diff(cells.indptr))


def _multiples(cells: Any) -> bool:
    """Counts times a factor per cell, even if genes were dropped: multiples of the least value."""
    ratios = _over_least(cells)
    higher = ratios[(ratios > 1) & (ratios < 100)]
    # Rounded logarithms are multiples too, but of a value that is rare.
    if len(higher) < 5 or np.mean(ratios == 1) < 0.1:
        return False
    return bool(np.mean(np.abs(higher - np.rint(higher)) <= _EXACT * higher) >= 0.9)


def _spread_like_counts(cells: Any) -> bool:
    """As in corrected counts or FPKM: zeros, and common genes that vary by large factors.

    Logarithms do not, whatever each gene has been multiplied by.
    """
    if not _has_zeros(cells) or cells.shape[0] < _ENOUGH_CELLS:
        return False
    cells = cells[: _GLANCES[0]]
    found = np.bincount(cells.indices, minlength=cells.shape[1])
    common = cells[:, np.flatnonzero(found > 0.75 * cells.shape[0])].toarray()
    lows = np.where(common > 0, common, np.inf).min(axis=0)
    return bool(4 * np.count_nonzero(common.max(axis=0) > _WIDEST_LOGS * lows) > len(lows))
