"""The loops over stored values. Outputs do not touch each other, so threads can share them out.

`columns` is the data, indices and indptr of a CSC matrix. `layout` is the indptr and indices of the
parameters: output `k` has those from `starts[k]` to `starts[k + 1]`, and the last is its bias.
Arrays over cells are outputs × cells.
"""

from typing import Any

import numpy as np

from ..._matrix.jit import kernel
from ..._types import Array, Bools, Floats, Ints

type Columns = tuple[Array, Array, Ints]
type Layout = tuple[Ints, Ints]


def as_columns(matrix: Any) -> Columns:
    """From a CSC matrix. Unsigned rows spare the kernels a check for negative indices."""
    rows = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.data, rows, matrix.indptr.astype(np.int64)


@kernel
def _column(columns: Columns, feature: int) -> tuple[Array, Array]:
    values, rows, starts = columns
    span = slice(starts[feature], starts[feature + 1])
    return values[span], rows[span]


@kernel(fastmath={"reassoc", "contract"})
def _dot(values: Array, rows: Array, vector: Floats) -> float:
    total = 0.0
    for n in range(len(rows)):
        total += values[n] * vector[rows[n]]
    return total


@kernel(fastmath={"reassoc", "contract"})
def _sum(vector: Array) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += np.float64(vector[i])
    return total


@kernel(fastmath={"reassoc", "contract"})
def _moments(values: Array, rows: Array, g: Floats, h: Array) -> tuple[float, float, float]:
    """Σgx, Σhx and Σhx²."""
    gx = hx = hxx = 0.0
    for n in range(len(rows)):
        x = np.float64(values[n])
        gx += x * g[rows[n]]
        hx += x * h[rows[n]]
        hxx += x * h[rows[n]] * x
    return gx, hx, hxx


@kernel
def _soft_threshold(value: float, threshold: float) -> float:
    return max(value - threshold, 0.0) + min(value + threshold, 0.0)


@kernel
def fill_margins(
    outputs: Ints, columns: Columns, layout: Layout, weights: Floats, margins: Floats
) -> None:
    """`margins = bias + X @ weights`."""
    starts, features = layout
    for k in outputs:
        bias = starts[k + 1] - 1
        margin = margins[k]
        for i in range(len(margin)):
            margin[i] = weights[bias]
        for p in range(starts[k], bias):
            weight = weights[p]
            if weight != 0:
                values, rows = _column(columns, features[p])
                for n in range(len(rows)):
                    margin[rows[n]] += weight * values[n]


@kernel
def fill_derivatives(
    terms: tuple[Array, Array, Array],
    weights: Floats,
    hessian: tuple[float, ...],
    first: int,
    derivatives: tuple[Floats, Array],
) -> None:
    """For some cells from the `first` on, given their means, targets and variances."""
    means, y, variances = terms
    per_variance, per_residual, floor = hessian
    g, h = derivatives
    for k in range(len(means)):
        for i in range(len(weights)):
            residual = means[k, i] - y[k, i]
            least = per_residual * abs(residual) + floor
            damped = per_variance * variances[k, i]
            g[k, np.uint64(first + i)] = weights[i] * residual
            h[k, np.uint64(first + i)] = weights[i] * (least if least > damped else damped)


@kernel
def fill_gradient(
    outputs: Ints, columns: Columns, layout: Layout, g: Floats, wanted: Bools, gradient: Floats
) -> None:
    """`gradient = X'g`, for the `wanted` parameters."""
    starts, features = layout
    for k in outputs:
        bias = starts[k + 1] - 1
        if wanted[bias]:
            gradient[bias] = _sum(g[k])
        for p in range(starts[k], bias):
            if wanted[p]:
                values, rows = _column(columns, features[p])
                gradient[p] = _dot(values, rows, g[k])


@kernel
def sweep(
    outputs: Ints,
    columns: Columns,
    layout: Layout,
    derivatives: tuple[Floats, Array],
    penalty: tuple[Floats, Floats, Floats],
    wanted: Bools,
    weights: Floats,
) -> None:
    """Move each `wanted` weight to the minimum of the penalised quadratic with these derivatives.

    The bias follows each step, as if the feature had mean 0 under the Hessian. The derivatives are
    left as those of the quadratic at the new weights.
    """
    starts, features = layout
    l1, l2, signs = penalty
    for k in outputs:
        g = derivatives[0][k]
        h = derivatives[1][k]
        total_h = _sum(h)
        if total_h == 0:
            continue
        # The gradient is `g + bias_step * h`, so that the cells see the bias move only once.
        bias_step = -_sum(g) / total_h
        bias = starts[k + 1] - 1
        for p in range(starts[k], bias):
            if not wanted[p]:
                continue
            values, rows = _column(columns, features[p])
            gx, hx, hxx = _moments(values, rows, g, h)
            curvature = max(hxx - hx / total_h * hx, 1e-12 * hxx)
            pull = weights[p] * curvature - gx - bias_step * hx
            step = -weights[p]
            if abs(pull) > l1[p] and pull * signs[p] >= 0:
                step += _soft_threshold(pull, l1[p]) / (curvature + l2[p])
            if step != 0:
                weights[p] += step
                bias_step -= step * hx / total_h
                for n in range(len(rows)):
                    g[rows[n]] += step * values[n] * h[rows[n]]
        weights[bias] += bias_step
        for i in range(len(g)):
            g[i] += bias_step * h[i]


@kernel
def xgboost_sweep(
    columns: Columns,
    features: Ints,
    derivatives: tuple[Floats, Floats],
    rule: tuple[float, ...],
    weights: Floats,
    margins: Floats,
) -> None:
    """Move one output's weights of these features in turn, as XGBoost does."""
    g, h = derivatives
    l1, l2, eta, least_curvature = rule
    for j in features:
        values, rows = _column(columns, j)
        # Most weights stay at zero, which the gradient alone shows.
        if weights[j] == 0 and abs(_dot(values, rows, g)) <= l1:
            continue
        gx, _, hxx = _moments(values, rows, g, h)
        if hxx < least_curvature:
            continue
        step = eta * (_soft_threshold(weights[j] * hxx - gx, l1) / (hxx + l2) - weights[j])
        weights[j] += step
        for n in range(len(rows)):
            g[rows[n]] += step * values[n] * h[rows[n]]
            margins[rows[n]] += step * values[n]
