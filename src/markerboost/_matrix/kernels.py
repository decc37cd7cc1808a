"""The loops over one block of rows. `read_row` alone knows how the values are stored."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from .._types import Array, Floats, Ints
from .lanes import LANES, add_scaled, fma, get, prefetch, put, tally

# `_nrt=False` on what is called once a row: counting references would cost more than a short row.

# Counts below this share one logarithm per cell and count.
_TABLE = 24
QUAD = 4
_Quad = tuple[float, float, float, float]
_SIGN = np.int64(-(2**63))


class Block(NamedTuple):
    """Some rows of a matrix, as views of its arrays, and how to read them.

    Row `i` is `values[starts[i]:stops[i]]`. An empty array switches its option off.
    """

    values: Array
    indices: Array  # unsigned column of each value; empty if dense
    starts: Ints
    stops: Ints
    genes: Ints  # the stored columns to read
    wanted: Array  # uint8 per stored column: whether it is among `genes`; empty if all are read
    slots: Array  # uint32 per stored column: its place in `genes`
    scales: Floats  # per row: read log1p(scale * value)
    offsets: Floats  # per gene: subtracted from its stored values


@njit(nogil=True, cache=True, _nrt=False)
def _log_normalise(values: Floats, scale: float, table: Floats) -> None:
    table[:] = -1.0
    for k in range(len(values)):
        value = values[k]
        count = np.uint64(min(value, _TABLE - 1))
        if count != value:
            values[k] = math.log1p(value * scale)
            continue
        if table[count] < 0:
            table[count] = math.log1p(value * scale)
        values[k] = table[count]


@njit(nogil=True, cache=True)
def row_buffers(block: Block) -> tuple[Array, Floats]:
    """Room for `read_row`: one spare entry for its writes ahead, then its table of logarithms."""
    size = len(block.genes) + 1
    return np.empty(size, np.uint32), np.empty(size + _TABLE)


@njit(nogil=True, cache=True, _nrt=False, forceinline=True)
def read_row(block: Block, i: int, columns: Array, values: Floats) -> int:
    """Put row `i` into the buffers, and return its length. Zeros may be left out."""
    stored = block.values[block.starts[i] : block.stops[i]]
    indices = block.indices[block.starts[i] : block.stops[i]]
    genes, wanted, slots, offsets = block.genes, block.wanted, block.slots, block.offsets
    n = np.uint64(0)
    # Writing every entry and advancing only past the wanted ones leaves no branch to mispredict.
    if len(block.indices) == 0 and len(stored) > 0:
        for j in range(len(genes)):
            value = stored[np.uint64(genes[j])]
            columns[n] = j
            values[n] = value
            n += np.uint64(value != 0)
    elif len(wanted) > 0:
        for k in range(len(stored)):
            columns[n] = k
            n += wanted[indices[k]]
        for k in range(np.int64(n)):
            place = columns[k]
            columns[k], values[k] = slots[indices[place]], stored[place]
    else:
        for k in range(len(stored)):
            columns[k] = indices[k]
            values[k] = stored[k]
        n = np.uint64(len(stored))
    length = np.int64(n)
    if len(block.scales) > 0:
        _log_normalise(values[:length], block.scales[i], values[-_TABLE:])
    if len(offsets) > 0:
        for k in range(length):
            values[k] -= offsets[columns[k]]
    return int(length)


@njit(nogil=True, cache=True, _nrt=False)
def _tally_rows(block: Block, rows: Ints, columns: Array, values: Floats, tallies: Floats) -> None:
    for place, i in enumerate(rows):
        # Scattered short rows would spend most of their time waiting for memory.
        coming = block.starts[rows[min(place + 4, len(rows) - 1)]]
        for k in (coming, coming + 15):
            prefetch(block.values, k)
            prefetch(block.indices, k)
        for k in range(read_row(block, i, columns, values)):
            if values[k] != 0:
                tally(tallies, np.int64(columns[k]) * LANES, values[k])


@njit(nogil=True, cache=True)
def fill_moments(
    block: Block, order: Ints, bounds: Ints, tallies: Floats,
    sums: Floats, squares: Floats, counts: Array, lows: Floats, highs: Floats,
) -> None:  # fmt: skip
    """Per run `order[bounds[r]:bounds[r + 1]]` of rows: sums, squares and non-zero counts.

    `lows` and `highs` get the range of the non-zero values over all runs. `tallies` is zeroed room
    of genes × `LANES`.
    """
    columns, values = row_buffers(block)
    for j in range(len(tallies)):
        tallies[j, 3] = tallies[j, 4] = -np.inf
    for run in range(len(bounds) - 1):
        _tally_rows(block, order[bounds[run] : bounds[run + 1]], columns, values, tallies)
        for j in range(len(tallies)):
            sums[run, j], squares[run, j], counts[run, j] = (
                tallies[j, 0],
                tallies[j, 1],
                tallies[j, 2],
            )
            tallies[j, 0] = tallies[j, 1] = tallies[j, 2] = 0.0
    for j in range(len(tallies)):
        lows[j], highs[j] = -tallies[j, 4], tallies[j, 3]


@njit(nogil=True, cache=True, _nrt=False, forceinline=True)
def _add_outer(columns: Array, values: Floats, n: int, vector: Floats, out: Floats) -> None:
    width = len(vector)
    if width == 1:
        for k in range(n):
            out[columns[k], 0] += values[k] * vector[0]
        return
    for k in range(n):
        at, value = np.int64(columns[k]) * width, values[k]
        for lane in range(0, width, LANES):
            add_scaled(out, at + lane, value, vector, lane)


@njit(nogil=True, cache=True, _nrt=False)
def add_products(
    block: Block, columns: Array, values: Floats, vectors: Floats, out: Floats
) -> None:
    """`out += block.T @ vectors`. The width of both is 1 or a multiple of `LANES`."""
    for i in range(len(block.starts)):
        _add_outer(columns, values, read_row(block, i, columns, values), vectors[i], out)


@njit(nogil=True, cache=True)
def add_gram_products(block: Block, rows: Array, weights: Floats, out: Floats) -> None:
    """`out += block.T @ block @ W`, with `W[j] = weights[rows[j] - 1]`, or 0 if `rows[j]` is."""
    columns, values = row_buffers(block)
    weighted, width = np.empty_like(columns), out.shape[1]
    vector = np.empty(width)
    for i in range(len(block.starts)):
        n, hits = read_row(block, i, columns, values), np.uint64(0)
        for k in range(n):
            weighted[hits] = k
            hits += np.uint64(rows[columns[k]] != 0)
        vector[:] = 0.0
        for k in weighted[:hits]:
            at, value = (np.int64(rows[columns[k]]) - 1) * width, values[k]
            for lane in range(0, width, LANES):
                add_scaled(vector, lane, value, weights, at + lane)
        if hits:
            _add_outer(columns, values, n, vector, out)


@njit(nogil=True, cache=True)
def fill_column_products(
    data: Floats, indices: Array, indptr: Array, vectors: Floats, out: Floats
) -> None:
    """`out = vectors.T @ X` for a CSC matrix, with a column's sums in registers.

    `vectors` has `QUAD * LANES` columns, of which `out` may want fewer.
    """
    vectors = vectors.reshape(-1, LANES)
    zeros, sums = np.zeros((1, LANES)), np.empty((QUAD, LANES))
    for j in range(out.shape[1]):
        a = b = c = d = get(zeros, 0)
        for k in range(np.uint64(indptr[j]), np.uint64(indptr[j + 1])):
            value, at = data[k], QUAD * np.int64(indices[k])
            a, b = fma(value, get(vectors, at), a), fma(value, get(vectors, at + 1), b)
            c, d = fma(value, get(vectors, at + 2), c), fma(value, get(vectors, at + 3), d)
        for row, total in enumerate((a, b, c, d)):
            put(sums, row, total)
        for v in range(len(out)):
            out[v, j] = sums[v // LANES, v % LANES]


@njit(nogil=True, cache=True, _nrt=False)
def _fill_tile(block: Block, first: int, columns: Array, values: Floats, tile: Floats) -> None:
    """Genes × rows from row `first` on, and zeros after the last."""
    tile[:] = 0.0
    for i in range(min(tile.shape[1], len(block.starts) - first)):
        for k in range(read_row(block, first + i, columns, values)):
            tile[columns[k], i] = values[k]


@njit(nogil=True, cache=True, _nrt=False, fastmath={"reassoc", "contract"})
def _add_triangle(tile: Floats, genes: Array, out: Floats) -> None:
    """Inner products of `genes` in the lower triangle, four by four: 8 loads serve 16 products."""
    for a in range(0, len(genes), QUAD):
        w, x, y, z = tile[genes[a]], tile[genes[a + 1]], tile[genes[a + 2]], tile[genes[a + 3]]
        for b in range(0, a + 1, QUAD):
            p, q, r, s = tile[genes[b]], tile[genes[b + 1]], tile[genes[b + 2]], tile[genes[b + 3]]
            ws = xs = ys = zs = 0.0, 0.0, 0.0, 0.0
            for i in range(len(w)):
                others = p[i], q[i], r[i], s[i]
                ws, xs = _plus(ws, w[i], others), _plus(xs, x[i], others)
                ys, zs = _plus(ys, y[i], others), _plus(zs, z[i], others)
            for k in range(QUAD):
                out[a, b + k] += ws[k]
                out[a + 1, b + k] += xs[k]
                out[a + 2, b + k] += ys[k]
                out[a + 3, b + k] += zs[k]


@njit(inline="always")
def _plus(sums: _Quad, factor: float, terms: _Quad) -> _Quad:
    return (
        sums[0] + factor * terms[0], sums[1] + factor * terms[1],
        sums[2] + factor * terms[2], sums[3] + factor * terms[3],
    )  # fmt: skip


@njit(nogil=True, cache=True)
def add_grams(block: Block, members: Array, bounds: Ints, tile: Floats, out: Floats) -> None:
    """Add the Gram matrix of each set `members[bounds[s]:bounds[s + 1]]` to its part of `out`.

    The size of a set is a multiple of `QUAD`, and only the lower triangle counts. `tile` is room
    for genes × some rows, which are made dense: multiplying zeros is cheaper than skipping them.
    """
    columns, values = row_buffers(block)
    for first in range(0, len(block.starts), tile.shape[1]):
        _fill_tile(block, first, columns, values, tile)
        at = 0
        for s in range(len(bounds) - 1):
            own = members[bounds[s] : bounds[s + 1]]
            _add_triangle(tile, own, out[at : at + len(own) ** 2].reshape(len(own), len(own)))
            at += len(own) ** 2


@njit(nogil=True, cache=True)
def mirrored(triangle: Floats, size: int) -> Floats:
    """The symmetric matrix of this size, from the start of a lower triangle."""
    out = np.empty((size, size))
    for a in range(size):
        for b in range(a + 1):
            out[a, b] = out[b, a] = triangle[a, b]
    return out


@njit(nogil=True, cache=True)
def copy_rows(block: Block, data: Floats, indices: Array, indptr: Array) -> None:
    """Fill the arrays of a CSR matrix."""
    columns, values = row_buffers(block)
    for i in range(len(block.starts)):
        n = read_row(block, i, columns, values)
        indptr[i + 1] = indptr[i] + n
        row_data, row_indices = data[indptr[i] :], indices[indptr[i] :]
        for k in range(n):
            row_data[k] = values[k]
            row_indices[k] = columns[k]


@njit(nogil=True, cache=True, _nrt=False)
def add_counts(block: Block, columns: Array, values: Floats, counts: Ints) -> None:
    """Of the non-zero values, per gene."""
    for i in range(len(block.starts)):
        for k in range(read_row(block, i, columns, values)):
            counts[columns[k]] += values[k] != 0


@njit(nogil=True, cache=True, fastmath={"reassoc"})
def row_summaries(block: Block) -> Floats:
    """Per row: the sum, the lowest and highest value or 0, and the summed distance from whole."""
    out, (columns, values) = np.empty((len(block.starts), 4)), row_buffers(block)
    # Without their sign, floats are ordered as their bits are; integer maxima vectorise.
    bits, extremes = values.view(np.int64), np.empty(2, np.int64)
    for i in range(len(out)):
        total, fractions, below, above = 0.0, 0.0, 0, 0
        for k in range(read_row(block, i, columns, values)):
            total += values[k]
            fractions += abs(values[k] - np.floor(values[k]))
            below, above = max(below, bits[k] ^ _SIGN), max(above, bits[k])
        extremes[0], extremes[1] = below, above
        sizes = extremes.view(np.float64)
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = total, -sizes[0], sizes[1], fractions
    return out


@njit(nogil=True, cache=True)
def checksum(block: Block, cells: Ints) -> np.uint64:
    """A hash of the non-zero values and their places that adds over blocks, modulo 2**64."""
    columns, values = row_buffers(block)
    bits = values.view(np.uint64)
    odd, half = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
    total = np.uint64(0)
    for i in range(len(cells)):
        for k in range(read_row(block, i, columns, values)):
            mixed = (((np.uint64(cells[i]) << half) + columns[k]) * odd) ^ bits[k]
            mixed = (mixed ^ (mixed >> half)) * odd
            mixed = (mixed ^ (mixed >> half)) * odd
            total += (mixed ^ (mixed >> half)) * np.uint64(values[k] != 0)
    return total
