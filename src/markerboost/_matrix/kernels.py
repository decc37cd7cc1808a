"""The compiled loops over rows.

They allocate nothing and call few helpers, which keeps them quick to compile. Unsigned indices
spare numba its test for negative ones.
"""

import math
from typing import NamedTuple

import numpy as np

from .._types import Array, Floats, Ints
from .jit import kernel

#: A gene's running totals lie side by side, so that a value touches one place in memory.
TOTALS = np.dtype(
    [(name, float) for name in ("sum", "squares", "count", "high", "low", "u_sum", "u_squares")],
    align=True,
)
#: `add_grams` takes this many genes at a time.
QUAD = 4
#: A row has few distinct values as a rule, so `transform` remembers them in this many slots.
MEMO = 1024
#: Points per unit at which `add_moments` knows the unlogged values.
GRID = 512

type _Quad = tuple[float, float, float, float]


class Rows(NamedTuple):
    """Sparse rows in any order: row `i` is `values[starts[i]:stops[i]]`, with no column twice."""

    values: Array
    columns: Array  # unsigned
    starts: Ints
    stops: Ints


@kernel
def pick_sparse(rows: Rows, wanted: Array, slots: Array, out: Rows) -> None:
    """Copy the `wanted` columns, or all if that is empty, and number them by `slots`.

    Writing every entry and advancing only past the wanted ones leaves no branch to mispredict. So
    `out` needs one spare entry.
    """
    values, columns = rows.values, rows.columns
    out_values, out_columns = out.values, out.columns
    n = seen = np.uint64(0)
    for i in range(len(rows.starts)):
        start, stop, first = np.uint64(rows.starts[i]), np.uint64(rows.stops[i]), n
        if len(wanted) == 0:
            for k in range(stop - start):
                out_values[first + k] = values[start + k]
                out_columns[first + k] = columns[start + k]
            n += stop - start
        elif n > 0.2 * seen:
            for k in range(start, stop):
                column = columns[k]
                out_values[n] = values[k]
                out_columns[n] = slots[column]
                n += wanted[column]
        else:  # few are wanted, and it pays to find them first
            for k in range(stop - start):
                out_columns[n] = k
                n += wanted[columns[start + k]]
            for k in range(first, n):
                place = start + out_columns[k]
                out_values[k] = values[place]
                out_columns[k] = slots[columns[place]]
        seen += stop - start
        out.stops[i] = n


@kernel
def pick_dense(values: Array, starts: Ints, genes: Ints, out: Rows) -> None:
    """Copy the non-zero values of some columns. `out` needs one spare entry."""
    out_values, out_columns = out.values, out.columns
    n = np.uint64(0)
    for i in range(len(starts)):
        for j in range(len(genes)):
            value = values[np.uint64(starts[i] + genes[j])]
            out_values[n] = value
            out_columns[n] = j
            n += np.uint64(value != 0)
        out.stops[i] = n


@kernel
def transform(rows: Rows, unlog: float, scales: Floats, log: bool, memo: Floats) -> None:
    """In place, as the fields of `Matrix` say. `memo` starts as `MEMO` × 3 zeros."""
    values = rows.values
    for i in range(len(scales)):
        scale = scales[i]
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            value = values[k]
            # The odd factor gives small counts, and their logarithms too, a slot each.
            slot = np.uint64(np.int64(value * 127) & (MEMO - 1))
            if memo[slot, 0] != value or memo[slot, 1] != scale:
                amount = scale * (math.expm1(unlog * value) if unlog else value)
                memo[slot, 0] = value
                memo[slot, 1] = scale
                memo[slot, 2] = math.log1p(amount) if log else amount
            values[k] = memo[slot, 2]


@kernel(fastmath={"contract"})
def add_moments(rows: Rows, ends: Ints, totals: Array, unlog: tuple, out: tuple) -> None:
    """Add rows to each gene's `TOTALS`, and move these to row `ends[i]` of `out` unless that is -1.

    `out` has the arrays of a `Moments`. `unlog` has the logarithm of the values' base, or 0 if they
    are no logarithms, and the unlogged values at each `1 / GRID`.
    """
    log_of_base, grid = unlog
    last = np.uint64(len(grid) - 1)
    values, columns = rows.values, rows.columns
    sizes, sums, squares, counts, _, highs, peaks, unlogged_sums, unlogged_squares = out
    for i in range(len(ends)):
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            total, value = totals[columns[k]], np.float64(values[k])
            if log_of_base:
                # From the grid point below, three terms of the series are right to ten digits.
                # Calling `expm1` would take longer than all else in this loop.
                below = grid[min(np.uint64(np.int64(value * GRID)), last)]
                step = (value - np.floor(value * GRID) / GRID) * log_of_base
                amount = below + (below + 1) * step * (1 + step * (1 / 2 + step * (1 / 6)))
                total["u_sum"] += amount
                total["u_squares"] += amount * amount
            total["sum"] += value
            total["squares"] += value * value
            total["count"] += 1.0 if value != 0 else 0.0
            total["high"] = value if value > total["high"] else total["high"]
            total["low"] = value if value < total["low"] else total["low"]
        if ends[i] < 0:
            continue
        label = np.uint64(ends[i])
        for j in range(len(totals)):
            total = totals[j]
            floor = 0.0 if total["count"] < sizes[label] else -np.inf
            high = total["high"] if total["high"] > floor else floor
            highs[j] = high if high > highs[j] else highs[j]
            sums[label, j] = total["sum"]
            squares[label, j] = total["squares"]
            counts[label, j] = total["count"]
            if peaks.shape[1]:
                peaks[label, j] = high
                unlogged_sums[label, j] = total["u_sum"] if log_of_base else total["sum"]
                unlogged_squares[label, j] = total["u_squares"] if log_of_base else total["squares"]
            total["sum"] = total["squares"] = total["count"] = 0.0
            total["u_sum"] = total["u_squares"] = 0.0
            total["high"] = -np.inf


@kernel
def add_rows(rows: Rows, targets: Ints, out: Array) -> None:
    """Add row `i` to `out[targets[i]]`."""
    values, columns = rows.values, rows.columns
    for i in range(len(targets)):
        target = np.uint64(targets[i])
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            out[target, columns[k]] += values[k]


@kernel
def count_rows(rows: Rows, targets: Ints, out: Array) -> None:
    """The same with 1 for each value that is not zero."""
    values, columns = rows.values, rows.columns
    for i in range(len(targets)):
        target = np.uint64(targets[i])
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            out[target, columns[k]] += values[k] != 0


@kernel(fastmath={"contract"})
def add_dot(rows: Rows, slots: Ints, weights: Floats, out: Floats) -> None:
    """`out += rows @ W`, where `W[j]` is `weights[slots[j]]`, or zeros if that slot is -1."""
    values, columns = rows.values, rows.columns
    for i in range(len(rows.starts)):
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            slot = slots[columns[k]]
            if slot >= 0:
                value = np.float64(values[k])
                for v in range(out.shape[1]):
                    out[i, v] += value * weights[np.uint64(slot), v]


@kernel(fastmath={"contract"})
def add_xt_dot(rows: Rows, vectors: Floats, out: Floats) -> None:
    """`out += rows.T @ vectors`."""
    values, columns = rows.values, rows.columns
    for i in range(len(rows.starts)):
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            j, value = columns[k], np.float64(values[k])
            for v in range(out.shape[1]):
                out[j, v] += value * vectors[i, v]


@kernel(inline="always")
def _plus(sums: _Quad, factor: float, terms: _Quad) -> _Quad:
    return (
        sums[0] + factor * terms[0],
        sums[1] + factor * terms[1],
        sums[2] + factor * terms[2],
        sums[3] + factor * terms[3],
    )


@kernel(fastmath={"reassoc", "contract"})
def add_grams(rows: Rows, genes: Array, quads: Ints, tile: Floats, out: Floats) -> None:
    """Add to `out[q]` the inner products of the genes of quad `quads[q, 0]` with `quads[q, 1]`.

    `genes` has a row per quad. `tile` is zeroed room for genes × some rows, which are made dense:
    multiplying zeros is cheaper than skipping them. Four by four, 8 loads serve 16 products.
    """
    values, columns = rows.values, rows.columns
    for first in range(0, len(rows.starts), tile.shape[1]):
        height = min(tile.shape[1], len(rows.starts) - first)
        for i in range(height):
            for k in range(np.uint64(rows.starts[first + i]), np.uint64(rows.stops[first + i])):
                tile[columns[k], i] = values[k]
        for q in range(len(quads)):
            left, right = quads[q, 0], quads[q, 1]
            a, b, c, d = genes[left, 0], genes[left, 1], genes[left, 2], genes[left, 3]
            e, f, g, h = genes[right, 0], genes[right, 1], genes[right, 2], genes[right, 3]
            of_a = of_b = of_c = of_d = 0.0, 0.0, 0.0, 0.0
            for i in range(tile.shape[1]):
                others = tile[e, i], tile[f, i], tile[g, i], tile[h, i]
                of_a = _plus(of_a, tile[a, i], others)
                of_b = _plus(of_b, tile[b, i], others)
                of_c = _plus(of_c, tile[c, i], others)
                of_d = _plus(of_d, tile[d, i], others)
            sums = of_a + of_b + of_c + of_d
            for place in range(QUAD * QUAD):
                out[q, place] += sums[place]
        for j in range(len(tile)):
            for i in range(tile.shape[1]):
                tile[j, i] = 0.0


@kernel(fastmath={"reassoc"})
def summarise(rows: Rows, out: Floats) -> None:
    """As `Matrix.row_summaries`."""
    values = rows.values
    for i in range(len(out)):
        total = low = high = fractions = 0.0
        least = np.inf
        for k in range(np.uint64(rows.starts[i]), np.uint64(rows.stops[i])):
            value = np.float64(values[k])
            total += value
            fractions += value - np.floor(value)
            low = value if value < low else low
            high = value if value > high else high
            positive = value if value > 0 else np.inf
            least = positive if positive < least else least
        out[i, 0] = total
        out[i, 1] = low if total == total else np.nan
        out[i, 2] = high if total == total else np.nan
        out[i, 3] = fractions
        out[i, 4] = least
