"""Coordinate updates over columns in CSC form, for one output or for `LANES` outputs at once.

Within a round the outputs do not touch each other, so each lane takes the steps it would take
alone. Arrays over cells are flat for one output, and cells × `LANES` otherwise. Arrays over
parameters are (1 + features) × lanes, the bias first.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from ..._matrix.lanes import fma, get, put, times
from ..._types import Array, Floats, Ints


class Columns(NamedTuple):
    values: Floats
    rows: Array
    starts: Ints


@njit(nogil=True, cache=True)
def fill_margins(columns: Columns, features: Ints, parameters: Floats, out: Floats) -> None:
    """`out = bias + X[:, features] @ weights`. `parameters` is flat for one output."""
    for i in range(len(out)):
        put(out, i, get(parameters, 0))
    by_lane = parameters.reshape(len(features) + 1, -1)
    for f in range(len(features)):
        used = False
        for weight in by_lane[f + 1]:
            used |= weight != 0
        if used:
            weights = get(parameters, f + 1)
            for k in range(
                np.uint64(columns.starts[features[f]]), np.uint64(columns.starts[features[f] + 1])
            ):
                i = columns.rows[k]
                put(out, i, fma(columns.values[k], weights, get(out, i)))


@njit(nogil=True, cache=True, error_model="numpy")
def sweep(
    columns: Columns, features: Ints, g: Floats, h: Floats, scratch: Floats,
    weights: Floats, slopes: Floats, l1: Floats, l2: Floats, signs: Floats,
    eta: float, floor: float, centre: bool, n_sweeps: int, wide: bool,
) -> None:  # fmt: skip
    """Move `weights` towards the minimum of the quadratic with gradient `g` and Hessian `h`.

    Weights at zero are skipped, except in the first sweep if `wide`. `slopes` gets the gradients
    met in that sweep. A feature with curvature below `floor` is not moved. With `centre`, the bias
    follows each step, as if the feature had mean 0 under `h`. `g` is changed.
    """
    values, rows, starts = columns
    width = weights.shape[1]
    # Rows of `scratch`: zeros, Σgx, Σhx, Σhx², and the step.
    sums = scratch.reshape(5, width)
    zero = get(scratch, 0)
    total_g = total_h = zero
    for i in range(len(g)):
        total_g, total_h = fma(1.0, get(g, i), total_g), fma(1.0, get(h, i), total_h)
    put(scratch, 1, total_g)
    put(scratch, 2, total_h)
    # The gradient is `g + shift * h`: moving the bias then costs nothing per cell.
    mass, shift = sums[2].copy(), np.zeros(width)
    for lane in range(width):
        slopes[0, lane] = sums[1, lane]
        if mass[lane] > 0:
            shift[lane] = -eta * sums[1, lane] / mass[lane]

    for turn in range(n_sweeps):
        for f in range(1, len(weights)):
            active = wide and turn == 0
            for lane in range(width):
                active |= weights[f, lane] != 0
            if not active:
                continue
            start, stop = np.uint64(starts[features[f - 1]]), np.uint64(starts[features[f - 1] + 1])
            gx = hx = hxx = zero
            for k in range(start, stop):
                x, bend = np.float64(values[k]), get(h, rows[k])
                gx, hx, hxx = fma(x, get(g, rows[k]), gx), fma(x, bend, hx), fma(x * x, bend, hxx)
            put(scratch, 1, gx)
            put(scratch, 2, hx)
            put(scratch, 3, hxx)

            moved = False
            for lane in range(width):
                slope, bend = sums[1, lane] + shift[lane] * sums[2, lane], sums[3, lane]
                if turn == 0:
                    slopes[f, lane] = slope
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
                moved |= step != 0
            if moved:
                steps = get(scratch, 4)
                for k in range(start, stop):
                    i = rows[k]
                    put(g, i, fma(values[k], times(steps, get(h, i)), get(g, i)))
    for lane in range(width):
        weights[0, lane] += shift[lane]
