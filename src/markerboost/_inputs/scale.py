"""The scale of the values that a model was trained on."""

from typing import Any, NamedTuple

import numpy as np

from .._matrix import Matrix
from .._types import Floats
from .expression import Expression
from .values import base_of_logs

_SAMPLE, FEW_CELLS = 500, 10
# Totals are uneven if the highest twentieth is this far above the lowest.
_UNEVEN = 1.25


class Scale(NamedTuple):
    kind: str  # as `Expression.scale`
    log_base: float
    total: float  # of a typical training cell, before the logarithm
    uneven: bool  # whether totals differ between cells, as in counts or after genes were dropped
    full_total: float  # for uneven log values: the total before genes were dropped, or 0 if unknown
    genes: list[str]  # all genes of the training data
    shares: Floats  # of the total


def measure_scale(expression: Expression, names: list[str]) -> Scale:
    if expression.scale == "signed":
        return Scale("signed", np.e, 0.0, True, 0.0, [], np.empty(0))
    logged = expression.scale == "log"
    base = log_base_of(expression) if logged else expression.log_base
    values = unlogged_sample(expression.matrix, base if logged else None, _SAMPLE)
    means, totals = values.sum(axis=0), values.sum(axis=1)
    # Three digits are enough, and keep a model file small.
    shares = means / (means.sum() or 1.0)
    powers = 10.0 ** (2 - np.floor(np.log10(shares.clip(1e-20))))
    shares = np.rint(shares * powers) / powers
    low, total, high = np.quantile(totals, [0.05, 0.5, 0.95]).tolist()
    uneven = high > _UNEVEN * low
    full_total = normalised_sum(values) if logged and uneven else 0.0
    return Scale(expression.scale, base, total, uneven, full_total, names, shares)


def log_base_of(expression: Expression) -> float:
    """Tools other than scanpy leave no note of their base."""
    if expression.log_base != np.e:
        return expression.log_base
    return base_of_logs(expression.matrix) or np.e


def unlogged_sample(matrix: Matrix, log_base: float | None, size: int) -> Any:
    """`unlogged` of some cells, which do not depend on how the cells are stored."""
    return unlogged(matrix.take_rows(np.sort(matrix.draw_order()[:size])), log_base)


def unlogged(matrix: Matrix, log_base: float | None) -> Any:
    """The values before the logarithm, as CSR."""
    values = matrix.to_csr()
    if log_base is not None:
        values.data = np.expm1(values.data * np.log(log_base))
    return values


def normalised_sum(values: Any) -> float:
    """The sum that counts were normalised to, from some of their genes; or 0.

    A cell's smallest value is as a rule one count, that sum over the cell's total count. So the
    right sum, over that value, is a whole number in nearly every cell.
    """
    units = np.array([row.min() for row in np.split(values.data, values.indptr[1:-1]) if len(row)])
    # Counts that were never normalised all have the same smallest value, which any sum would fit.
    if len(units) < FEW_CELLS or np.ptp(np.quantile(units, [0.2, 0.8])) <= 1e-4 * np.median(units):
        return 0.0
    sums = np.append(np.arange(1, 100_000, 0.5), 1e6)
    sums = sums[sums >= 0.999 * values.sum(axis=1).max()]
    units = np.sort(units)[:: len(units) // 30 + 1]
    errors = np.abs((sums / units[:, None] + 0.5) % 1 - 0.5).clip(max=0.02)
    fitting = np.flatnonzero((errors < 0.02).sum(axis=0) >= max(0.8 * len(units), FEW_CELLS))
    if not len(fitting):
        return 0.0
    # Multiples of the sum fit too, and so, less well, do its neighbours.
    fitting = fitting[sums[fitting] < 1.5 * sums[fitting[0]]]
    return float(sums[fitting[errors[:, fitting].sum(axis=0).argmin()]])
