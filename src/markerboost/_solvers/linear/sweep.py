"""The loops over columns, for outputs one after another or for `LANES` outputs at once.

Within a round the outputs do not touch each other, so each lane takes the steps it would take
alone. A run is one output, or `LANES` of them. Arrays over cells are runs × cells for the first
kind and 1 × cells × `LANES` for the second. Arrays over parameters have a row for each entry of
`Runs.features`, and a column for each lane.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..._matrix.lanes import fma, get, put, times
from ..._types import Array, Bools, Floats, Ints

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_helper = njit(nogil=True, cache=True, _nrt=False, fastmath={"reassoc", "contract"})


class Columns(NamedTuple):
    """CSC arrays. Some columns are also written out, so that one output can use vectors too."""

    values: Floats
    rows: Array
    starts: Ints
    dense: Floats
    slots: Ints  # per column: its row in `dense`, or -1


class Runs(NamedTuple):
    features: Ints  # of each run in turn, after a -1 for its bias
    bounds: Ints


@_helper
def _span(columns: Columns, j: int) -> range:
    return range(np.uint64(columns.starts[j]), np.uint64(columns.starts[j + 1]))


@_helper
def _total(g: Floats, total: Any) -> Any:
    for i in range(len(g)):
        total = fma(1.0, get(g, i), total) if g.ndim > 1 else total + g[i]
    return total


@_helper
def _product(columns: Columns, j: int, g: Floats, zero: Any) -> Any:
    """Σgx."""
    gx = odd = zero
    if g.ndim == 1 and columns.slots[j] >= 0:
        x = columns.dense[columns.slots[j]]
        for i in range(len(x)):
            gx += x[i] * g[i]
        return gx
    # Two sums in turn, so that an addition need not wait for the last.
    for k in _span(columns, j):
        gx, odd = odd, fma(columns.values[k], get(g, columns.rows[k]), gx)
    return fma(1.0, gx, odd)


@_helper
def _products(columns: Columns, j: int, g: Floats, h: Floats, out: Floats) -> None:
    """Σgx, Σhx and Σhx² into rows 1 to 3 of `out`, whose row 0 holds zeros."""
    gx = hx = hxx = get(out, 0)
    if g.ndim == 1 and columns.slots[j] >= 0:
        x = columns.dense[columns.slots[j]]
        for i in range(len(x)):
            gx, hx, hxx = gx + x[i] * g[i], hx + x[i] * h[i], hxx + x[i] * h[i] * x[i]
    else:
        for k in _span(columns, j):
            v, i = np.float64(columns.values[k]), columns.rows[k]
            gx, hx, hxx = fma(v, get(g, i), gx), fma(v, get(h, i), hx), fma(v * v, get(h, i), hxx)
    put(out, 1, gx)
    put(out, 2, hx)
    put(out, 3, hxx)


@_helper
def _add(columns: Columns, j: int, step: Any, h: Floats | None, out: Floats) -> None:
    """`out += step * x`, times `h` if there is one."""
    if out.ndim == 1 and columns.slots[j] >= 0:
        x = columns.dense[columns.slots[j]]
        for i in range(len(x)):
            out[i] += x[i] * (step if h is None else step * h[i])
        return
    for k in _span(columns, j):
        row = columns.rows[k]
        factor = step if h is None else times(step, get(h, row))
        put(out, row, fma(columns.values[k], factor, get(out, row)))


@_helper
def _any(row: Array) -> bool:
    found = False
    for value in row:
        found |= value != 0
    return found


@_kernel
def write_out(columns: Columns) -> None:
    """Fill `dense`, from zeros."""
    for j, slot in enumerate(columns.slots):
        if slot >= 0:
            for k in _span(columns, j):
                columns.dense[slot, columns.rows[k]] += columns.values[k]


@_kernel
def fill_margins(columns: Columns, runs: Runs, out: Floats, weights: Floats) -> None:
    """`out = bias + X @ weights`."""
    rows = weights if out.ndim > 2 else weights.reshape(-1)
    for run in range(len(out)):
        own, first = out[run], runs.bounds[run]
        bias = get(rows, first)
        for i in range(len(own)):
            put(own, i, bias)
        for f in range(first + 1, runs.bounds[run + 1]):
            if _any(weights[f]):
                _add(columns, runs.features[f], get(rows, f), None, own)


@_kernel
def fill_slopes(columns: Columns, runs: Runs, g: Floats, wanted: Bools, slopes: Floats) -> None:
    """`slopes = X'g`, at least where `wanted`."""
    rows = slopes if g.ndim > 2 else slopes.reshape(-1)
    for run in range(len(g)):
        own = g[run]
        for f in range(runs.bounds[run], runs.bounds[run + 1]):
            if _any(wanted[f]):
                for lane in range(slopes.shape[1]):
                    slopes[f, lane] = 0.0
                j, zero = runs.features[f], get(rows, f)
                put(rows, f, _total(own, zero) if j < 0 else _product(columns, j, own, zero))


@_kernel
def sweep(
    columns: Columns, runs: Runs, gradients: Floats, curvatures: Floats,
    weights: Floats, wanted: Bools, l1: Floats, l2: Floats, signs: Floats,
    eta: float, floor: float, centre: bool, n_sweeps: int,
) -> None:  # fmt: skip
    """Move `weights` towards the minimum of the quadratic with these derivatives per cell.

    The first sweep visits the `wanted` weights, and later ones those that are not zero. A feature
    with curvature below `floor` is not moved. With `centre`, the bias follows each step, as if the
    feature had mean 0 under the curvatures. `gradients` is changed.
    """
    width = weights.shape[1]
    # Its rows: zeros, Σgx, Σhx, Σhx², and the step.
    sums = np.zeros((5, width))
    rows = sums if gradients.ndim > 2 else sums.reshape(-1)
    # The gradient is `g + shift * h`: moving the bias then costs nothing per cell.
    mass, shift = np.zeros(width), np.zeros(width)
    for run in range(len(gradients)):
        g, h, first = gradients[run], curvatures[run], runs.bounds[run]
        put(rows, 1, _total(g, get(rows, 0)))
        put(rows, 2, _total(h, get(rows, 0)))
        for lane in range(width):
            mass[lane] = sums[2, lane]
            shift[lane] = -eta * sums[1, lane] / mass[lane] if mass[lane] > 0 else 0.0

        for turn in range(n_sweeps):
            for f in range(first + 1, runs.bounds[run + 1]):
                if not (_any(weights[f]) if turn else _any(wanted[f])):
                    continue
                _products(columns, runs.features[f], g, h, rows)
                for lane in range(width):
                    slope, bend = sums[1, lane] + shift[lane] * sums[2, lane], sums[3, lane]
                    sums[4, lane] = 0.0
                    if bend < floor or not mass[lane] > 0:
                        continue
                    mean = sums[2, lane] / mass[lane] if centre else 0.0
                    bend = max(bend - mean * sums[2, lane], 1e-12 * bend)
                    pull = weights[f, lane] * bend - slope
                    excess = max(abs(pull) - l1[f, lane], 0.0) * (pull * signs[f, lane] >= 0)
                    goal = np.sign(pull) * excess / (bend + l2[f, lane]) if excess > 0 else 0.0
                    step = sums[4, lane] = eta * (goal - weights[f, lane])
                    weights[f, lane] += step
                    shift[lane] -= step * mean
                if _any(sums[4]):
                    _add(columns, runs.features[f], get(rows, 4), h, g)
        for lane in range(width):
            weights[first, lane] += shift[lane]
