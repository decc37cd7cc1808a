"""The loops over columns, for outputs one after another or for `LANES` outputs at once.

Within a round the outputs do not touch each other, so each lane takes the steps it would take
alone. A run is one output, or `LANES` of them. Arrays over cells are runs × cells for the first
kind and 1 × cells × `LANES` for the second. Arrays over parameters have a row for each entry of
`Runs.features`, and a column for each lane.

Where the order allows, many columns are read for one tile of cells before the next tile, so that
the arrays over cells stay in cache however many cells there are.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ..._matrix.lanes import LANES, fma, get, put, times
from ..._matrix.sources.memory import unsigned
from ..._types import Array, Bools, Floats, Ints

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_helper = njit(
    nogil=True,
    cache=True,
    error_model="numpy",
    _nrt=False,
    forceinline=True,
    fastmath={"reassoc", "contract"},
)

# A tile has at least so many cells, and so many values of the mean column.
_TILE, _TILE_VALUES = 4096, 200
# The published rounds read so many columns for one tile, at most and soon after a wrong guess.
_BATCH, _WARY = 128, 16


class Columns(NamedTuple):
    """CSC arrays. Some columns are also written out, so that one output can use vectors too."""

    values: Floats
    rows: Array
    spans: Ints  # columns × tiles × (start, stop)
    dense: Floats
    slots: Ints  # per column: its row in `dense`, or -1
    height: int  # of a tile


class Runs(NamedTuple):
    features: Ints  # of each run in turn, after a -1 for its bias
    bounds: Ints


def tile_height(n_cells: int, n_columns: int, n_values: int) -> int:
    height = max(_TILE, _TILE_VALUES * n_cells * n_columns // max(n_values, 1))
    return int(min(height, max(n_cells, 1)))


def take_columns(
    matrix: Any, written_out: Sequence[int] | Ints = (), height: int | None = None
) -> Columns:
    """From a CSC matrix whose rows are in order, but for zeros in row 0 that pad a column.

    With `height`, it is one of `Matrix.to_tiles`, which a pass reads from start to end.
    """
    n_cells, rows, indptr = matrix.shape[0], unsigned(matrix.indices), matrix.indptr.astype(int)
    if height is None:
        height = tile_height(n_cells, matrix.shape[1], matrix.nnz)
        spans = np.empty((matrix.shape[1], -(-n_cells // height), 2), int)
        _find_spans(rows, indptr, height, spans)
    else:
        spans = np.column_stack([indptr[:-1], indptr[1:]]).reshape(-(-n_cells // height), -1, 2)
        spans = np.ascontiguousarray(spans.swapaxes(0, 1))
    slots = np.full(len(spans), -1)
    slots[np.array(written_out, int)] = np.arange(len(written_out))
    dense = np.zeros((len(written_out), n_cells))
    columns = Columns(matrix.data, rows, spans, dense, slots, height)
    if len(dense):
        _write_out(columns)
    return columns


@_helper
def _find_spans(rows: Array, indptr: Ints, height: int, spans: Ints) -> None:
    for j in range(len(spans)):
        k, end = indptr[j], indptr[j + 1]
        for tile in range(spans.shape[1] - 1):
            spans[j, tile, 0], below = k, (tile + 1) * height
            while k + 64 < end and 0 < rows[k + 64] < below:
                k += 64
            while k < end and rows[k] < below:
                k += 1
            spans[j, tile, 1] = k
        spans[j, -1, 0], spans[j, -1, 1] = k, end


@_helper
def _write_out(columns: Columns) -> None:
    for j, slot in enumerate(columns.slots):
        if slot >= 0:
            for tile in _tiles(columns):
                for k in _span(columns, j, tile):
                    columns.dense[slot, columns.rows[k]] += columns.values[k]


@_helper
def _tiles(columns: Columns, direction: int = 1) -> range:
    n_tiles = columns.spans.shape[1]
    return range(n_tiles) if direction > 0 else range(n_tiles - 1, -1, -1)


@_helper
def _span(columns: Columns, j: int, tile: int) -> range:
    return range(np.uint64(columns.spans[j, tile, 0]), np.uint64(columns.spans[j, tile, 1]))


@_helper
def _cells(columns: Columns, tile: int) -> range:
    end = min((tile + 1) * columns.height, columns.dense.shape[1])
    return range(np.uint64(tile * columns.height), np.uint64(end))


@_helper
def _total(g: Floats, total: Any) -> Any:
    for i in range(len(g)):
        total = fma(1.0, get(g, i), total) if g.ndim > 1 else total + g[i]
    return total


@_helper
def _product(columns: Columns, j: int, tile: int, g: Floats, gx: Any) -> Any:
    """Add Σgx."""
    if g.ndim == 1 and columns.slots[j] >= 0:
        x = columns.dense[columns.slots[j]]
        for i in _cells(columns, tile):
            gx += x[i] * g[i]
        return gx
    # Two sums in turn, so that an addition need not wait for the last.
    other = fma(-1.0, gx, gx)
    for k in _span(columns, j, tile):
        gx, other = other, fma(columns.values[k], get(g, columns.rows[k]), gx)
    return fma(1.0, gx, other)


@_helper
def _products(
    columns: Columns, j: int, tile: int, g: Floats, h: Floats, sums: Floats, step: Any
) -> None:
    """Add Σgx, Σhx and Σhx² to the first three rows of `sums`.

    With a `step`, Σhx may be left out, and `g += step * h * x` is done while both are at hand.
    """
    gx, hx, hxx = get(sums, 0), get(sums, 1), get(sums, 2)
    if g.ndim == 1 and columns.slots[j] >= 0:
        x = columns.dense[columns.slots[j]]
        for i in _cells(columns, tile):
            gx, hx, hxx = gx + x[i] * g[i], hx + x[i] * h[i], hxx + x[i] * h[i] * x[i]
            if step is not None:
                g[i] += x[i] * (step * h[i])
    else:
        a = b = c = fma(-1.0, gx, gx)
        for k in _span(columns, j, tile):
            v, i = np.float64(columns.values[k]), columns.rows[k]
            gx, a = a, fma(v, get(g, i), gx)
            hxx, c = c, fma(v * v, get(h, i), hxx)
            if step is None:
                hx, b = b, fma(v, get(h, i), hx)
            else:
                put(g, i, fma(v, times(step, get(h, i)), get(g, i)))
        gx, hx, hxx = fma(1.0, gx, a), fma(1.0, hx, b), fma(1.0, hxx, c)
    put(sums, 0, gx)
    put(sums, 1, hx)
    put(sums, 2, hxx)


@_helper
def _add(columns: Columns, j: int, tile: int, step: Any, h: Floats | None, out: Floats) -> None:
    """`out += step * x`, times `h` if there is one."""
    if out.ndim == 1 and columns.slots[j] >= 0:
        x = columns.dense[columns.slots[j]]
        for i in _cells(columns, tile):
            out[i] += x[i] * (step if h is None else step * h[i])
        return
    for k in _span(columns, j, tile):
        row = columns.rows[k]
        factor = step if h is None else times(step, get(h, row))
        put(out, row, fma(columns.values[k], factor, get(out, row)))


@_helper
def _move(columns: Columns, j: int, step: Any, h: Floats, g: Floats) -> None:
    """Bring the gradient up to date. The last tiles are still in cache, so they come first."""
    for tile in _tiles(columns, -1):
        _add(columns, j, tile, step, h, g)


@_helper
def _lanes(per_cell: Floats) -> range:
    """A constant to the compiler, so that short columns do not pay for loops over lanes."""
    return range(LANES if per_cell.ndim > 1 else 1)


@_helper
def _any(row: Array, lanes: range) -> bool:
    found = False
    for lane in lanes:
        found |= row[lane] != 0
    return found


@_helper
def _clear(table: Floats, rows: range, lanes: range) -> None:
    for row in rows:
        for lane in lanes:
            table[row, lane] = 0.0


@_helper
def _goal(pull: float, bend: float, l1: float, l2: float) -> float:
    """The minimum of `(bend + l2) * w² / 2 - pull * w + l1 * |w|`."""
    return np.copysign(abs(pull) - l1, pull) / (bend + l2) if abs(pull) > l1 else 0.0


@_helper
def fill_margins(columns: Columns, runs: Runs, out: Floats, weights: Floats) -> None:
    """`out = bias + X @ weights`."""
    rows = weights if out.ndim > 2 else weights[:, 0]
    for run in range(len(out)):
        own, first, lanes = out[run], runs.bounds[run], _lanes(out[run])
        for i in range(len(own)):
            put(own, i, get(rows, first))
        for tile in _tiles(columns):
            for f in range(first + 1, runs.bounds[run + 1]):
                if _any(weights[f], lanes):
                    _add(columns, runs.features[f], tile, get(rows, f), None, own)


@_helper
def fill_slopes(columns: Columns, runs: Runs, g: Floats, wanted: Bools, slopes: Floats) -> None:
    """`slopes = X'g`, at least where `wanted`."""
    rows = slopes if g.ndim > 2 else slopes[:, 0]
    for run in range(len(g)):
        own, first, lanes = g[run], runs.bounds[run], _lanes(g[run])
        if _any(wanted[first], lanes):
            slopes[first] = 0.0
            put(rows, first, _total(own, get(rows, first)))
        for tile in _tiles(columns):
            for f in range(first + 1, runs.bounds[run + 1]):
                if _any(wanted[f], lanes):
                    if tile == 0:
                        _clear(slopes, range(f, f + 1), lanes)
                    put(rows, f, _product(columns, runs.features[f], tile, own, get(rows, f)))


@_kernel
def sweep(
    columns: Columns, runs: Runs, gradients: Floats, curvatures: Floats,
    weights: Floats, wanted: Bools, l1: Floats, l2: Floats, signs: Floats, n_sweeps: int,
) -> None:  # fmt: skip
    """Move `weights` towards the minimum of the quadratic with these derivatives per cell.

    The first sweep visits the `wanted` weights, and later ones those that are not zero. The bias
    follows each step, as if the feature had mean 0 under the curvatures. `gradients` is changed.
    """
    for run in range(len(gradients)):
        own, table = slice(runs.bounds[run], runs.bounds[run + 1]), np.zeros((6, weights.shape[1]))
        _sweep(
            columns, runs.features[own], gradients[run], curvatures[run],
            weights[own], wanted[own], l1[own], l2[own], signs[own], n_sweeps, table,
        )  # fmt: skip


@_helper
def _sweep(
    columns: Columns, features: Ints, g: Floats, h: Floats, weights: Floats, wanted: Bools,
    l1: Floats, l2: Floats, signs: Floats, n_sweeps: int, table: Floats,
) -> None:  # fmt: skip
    rows, lanes = table if g.ndim > 1 else table[:, 0], _lanes(g)
    # The gradient is `g + shift * h`: moving the bias then costs nothing per cell.
    gx, hx, hxx, steps, mass, shift = table[0], table[1], table[2], table[3], table[4], table[5]
    put(rows, 0, _total(g, get(rows, 0)))
    put(rows, 4, _total(h, get(rows, 4)))
    for lane in lanes:
        shift[lane] = -gx[lane] / mass[lane] if mass[lane] > 0 else 0.0

    for turn in range(n_sweeps):
        for f in range(1, len(features)):
            if not (_any(weights[f], lanes) if turn else _any(wanted[f], lanes)):
                continue
            _clear(table, range(4), lanes)
            for tile in _tiles(columns):
                _products(columns, features[f], tile, g, h, rows, None)
            for lane in lanes:
                if mass[lane] > 0:
                    mean = hx[lane] / mass[lane]
                    bend = max(hxx[lane] - mean * hx[lane], 1e-12 * hxx[lane])
                    pull = weights[f, lane] * bend - gx[lane] - shift[lane] * hx[lane]
                    pull *= pull * signs[f, lane] >= 0
                    steps[lane] = _goal(pull, bend, l1[f, lane], l2[f, lane]) - weights[f, lane]
                    weights[f, lane] += steps[lane]
                    shift[lane] -= steps[lane] * mean
            if _any(steps, lanes):
                _move(columns, features[f], get(rows, 3), h, g)
    for lane in lanes:
        weights[0, lane] += shift[lane]


class Rule(NamedTuple):
    """Of the published rounds."""

    l1: float
    l2: float
    eta: float
    floor: float  # a feature with less curvature is not moved


@_kernel
def published_sweep(
    columns: Columns, runs: Runs, gradients: Floats, curvatures: Floats,
    weights: Floats, busy: Bools, rule: Rule,
) -> None:  # fmt: skip
    """One round as published: the bias, then each feature in turn. `gradients` is changed.

    Each step needs the gradient after the last, which would mean a pass over all cells for each
    column. But the goal of most weights is zero, so their steps are known beforehand. Columns are
    taken in batches on that guess, tile by tile, and from a wrong guess on the batch is undone.
    `busy` marks the columns for which the guess last failed; each of them ends a batch.
    """
    for run in range(len(gradients)):
        own = slice(runs.bounds[run], runs.bounds[run + 1])
        _published_sweep(
            columns, runs.features[own], gradients[run], curvatures[run],
            weights[own], busy[own, 0], rule, np.zeros((_BATCH, 4, weights.shape[1])),
        )  # fmt: skip


@_helper
def _published_sweep(
    columns: Columns, features: Ints, g: Floats, h: Floats, weights: Floats, busy: Bools,
    rule: Rule, tables: Floats,
) -> None:  # fmt: skip
    """`tables` has for each column of a batch: Σgx, Σhx, Σhx² and the step."""
    rows, lanes = tables if g.ndim > 1 else tables[:, :, 0], _lanes(g)
    put(rows[0], 0, _total(g, get(rows[0], 0)))
    put(rows[0], 1, _total(h, get(rows[0], 1)))
    for lane in lanes:
        tables[0, 3, lane] = rule.eta * _goal(-tables[0, 0, lane], tables[0, 1, lane], 0.0, 0.0)
        weights[0, lane] += tables[0, 3, lane]
    for i in range(len(g)):
        put(g, i, fma(1.0, times(get(rows[0], 3), get(h, i)), get(g, i)))

    # The step that ends a batch reaches the gradient with the next one, which spares a pass.
    first, room, turn, owing, owed = 1, 1, 1, False, get(rows[0], 3)
    while first < len(features):
        size = 1
        while size < min(room, len(features) - first) and not busy[first + size - 1]:
            size += 1
        for b in range(size):
            _clear(tables[b], range(4), lanes)
            if not busy[first + b]:
                for lane in lanes:
                    tables[b, 3, lane] = -rule.eta * weights[first + b, lane]
        # To and fro, so that a batch starts with the tiles that the last one left in cache.
        turn = -turn
        for tile in _tiles(columns, turn):
            if owing:
                _add(columns, features[first - 1], tile, owed, h, g)
            for b in range(size):
                j = features[first + b]
                if _any(tables[b, 3], lanes):
                    _products(columns, j, tile, g, h, rows[b], get(rows[b], 3))
                elif busy[first + b] or room <= _WARY:
                    _products(columns, j, tile, g, h, rows[b], None)
                else:
                    put(rows[b], 0, _product(columns, j, tile, g, get(rows[b], 0)))

        room, owing = min(2 * room, _BATCH), False
        for b in range(size):
            f, table = first + b, tables[b]
            guessed, busy[f] = not busy[f], _is_busy(weights[f], table, rule, lanes)
            if guessed and busy[f]:
                _undo(columns, features[f : first + size], tables[b:], rows[b:], h, g)
                size, room = b, b + 1
                if not _any(table[2], lanes):  # it has yet to be read in full
                    break
            if busy[f] or not guessed:
                _fill_steps(weights[f], table, rule, lanes)
                size, owing, owed = b + 1, True, get(rows[b], 3)
            for lane in lanes:
                weights[f, lane] += table[3, lane]
            if owing:
                break
        first += size


@_helper
def _undo(
    columns: Columns, features: Ints, tables: Floats, rows: Floats, h: Floats, g: Floats
) -> None:
    """Take guessed steps out of the gradient."""
    for b, j in enumerate(features):
        if _any(tables[b, 3], _lanes(g)):
            _move(columns, j, fma(-2.0, get(rows[b], 3), get(rows[b], 3)), h, g)


@_helper
def _is_busy(weights: Floats, table: Floats, rule: Rule, lanes: range) -> bool:
    """Whether some weight does other than head for zero."""
    found = False
    for lane in lanes:
        weight = weights[lane]
        found |= abs(weight * table[2, lane] - table[0, lane]) > rule.l1
        found |= (weight != 0) & (table[2, lane] < rule.floor)
    return found


@_helper
def _fill_steps(weights: Floats, table: Floats, rule: Rule, lanes: range) -> None:
    for lane in lanes:
        weight, slope, bend = weights[lane], table[0, lane], table[2, lane]
        table[3, lane] = 0.0
        if bend >= rule.floor:
            goal = _goal(weight * bend - slope, bend, rule.l1, rule.l2)
            table[3, lane] = rule.eta * (goal - weight)
