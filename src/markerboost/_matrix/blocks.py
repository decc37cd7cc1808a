"""What each pass does with one block, and how the results add up."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from .._types import Array, Floats, Ints
from . import kernels
from .kernels import Block
from .lanes import LANES, aligned_zeros, padded
from .sampling import by_label
from .sources.base import Stored

# With more vectors than this, it pays to turn a block into columns, and take them in slices.
_FEW_VECTORS, _SLICE = 64, kernels.QUAD * LANES
# The dense tile of `grams` should stay in the cache, yet have rows enough for long loops.
_TILE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**16, 64, 256


class Moments(NamedTuple):
    """Column statistics per label (labels × genes), and each gene's range over all cells."""

    sizes: Ints  # cells per label
    sums: Floats
    squares: Floats
    counts: Array  # non-zero values
    lows: Floats
    highs: Floats

    @classmethod
    def zeros(cls, n_labels: int, n_genes: int) -> Self:
        """Those of no cells."""
        shape = n_labels, n_genes
        return cls(
            sizes=np.zeros(n_labels, np.int64),
            sums=np.zeros(shape),
            squares=np.zeros(shape),
            counts=np.zeros(shape, np.int32),
            lows=np.full(n_genes, np.inf),
            highs=np.full(n_genes, -np.inf),
        )

    def add(self, other: Moments, rows: Ints | None = None) -> None:
        """Take in other cells, in place. `rows` says where their labels go, if they have fewer."""
        for total, part in zip(self[:4], other[:4], strict=True):
            if rows is None:
                total += part
            else:
                for row, values in zip(rows.tolist(), part, strict=True):
                    total[row] += values
        np.minimum(self.lows, other.lows, out=self.lows)
        np.maximum(self.highs, other.highs, out=self.highs)


def run(
    function: Callable[..., Any], columns: dict[str, Array], stored: Stored, scales: Floats,
    *arguments: Array,
) -> Any:  # fmt: skip
    values, indices, starts, stops = stored
    block = Block(_frozen(values), _frozen(indices), starts, stops, scales=scales, **columns)
    return function(block, *arguments)


def moments(block: Block, labels: Ints) -> tuple[Ints, Moments]:
    """The labels that occur, and their moments."""
    sizes = np.bincount(labels)
    present, sizes = np.flatnonzero(sizes), sizes[sizes > 0]
    part = _room_for_moments(sizes, len(block.genes))
    tallies = aligned_zeros(len(block.genes), LANES)
    kernels.fill_moments(block, by_label(labels), bounds(sizes), tallies, *part[1:])
    return present, part


def add_moments(
    n_labels: int, first: tuple[Ints, Moments], second: tuple[Ints, Moments]
) -> tuple[Ints, Moments]:
    """The sum, with a row for every label."""
    total, (present, part) = for_all_labels(n_labels, *first), second
    total.add(part, None if len(present) == n_labels else present)
    return np.arange(n_labels), total


def for_all_labels(n_labels: int, present: Ints, part: Moments) -> Moments:
    if len(present) == n_labels:
        return part
    total = _room_for_moments(np.empty(n_labels, np.int64), len(part.lows))
    for whole, own in zip(total[:4], part[:4], strict=True):
        # Pages from `np.zeros` would fault twice: when they are read, and when they are added to.
        whole[:] = 0
        whole[present] = own
    return total._replace(lows=part.lows, highs=part.highs)


def counts(block: Block) -> list[Array]:
    out = np.zeros(len(block.genes), np.int64)
    kernels.add_counts(block, *kernels.row_buffers(block), out)
    return [out]


def products(block: Block, vectors: Floats) -> list[Floats]:
    """Vectors × genes."""
    n_vectors = vectors.shape[1]
    if n_vectors > _FEW_VECTORS:
        return [_many_products(block, n_vectors, lambda _, part: vectors[:, part])]
    # Padding a single vector would make the sums eight times as large for the cache.
    lanes = in_lanes(vectors) if n_vectors > 1 else np.array(vectors, np.float64, order="C")
    out = aligned_zeros(len(block.genes), lanes.shape[1])
    kernels.add_products(block, *kernels.row_buffers(block), lanes, out)
    return [out.T[:n_vectors]]


def gram_products(genes: Ints, weights: Floats, block: Block) -> list[Floats]:
    """The same, for the vectors `block[:, genes] @ weights`."""

    def vectors(columns: Any, part: slice) -> Floats:
        used = np.flatnonzero(weights[:, part].any(axis=1))
        return columns[:, genes[used]] @ weights[used, part]

    n_vectors = weights.shape[1]
    if n_vectors > _FEW_VECTORS:
        return [_many_products(block, n_vectors, vectors)]
    out = aligned_zeros(len(block.genes), padded(n_vectors))
    rows = np.zeros(len(block.genes), np.uint32)
    rows[genes] = np.arange(1, len(genes) + 1)
    kernels.add_gram_products(block, rows, in_lanes(weights), out)
    return [out.T[:n_vectors]]


def _many_products(block: Block, n_vectors: int, vectors: Callable[[Any, slice], Floats]) -> Floats:
    """`vectors(the block as CSC, part)` gives some of the vectors."""
    columns = as_csr(block).tocsc()
    out, lanes = np.empty((n_vectors, columns.shape[1])), aligned_zeros(columns.shape[0], _SLICE)
    for start in range(0, n_vectors, _SLICE):
        part = slice(start, min(start + _SLICE, n_vectors))
        lanes[:, : part.stop - start] = vectors(columns, part)
        kernels.fill_column_products(
            columns.data, columns.indices, columns.indptr, lanes, out[part]
        )
    return out


def grams(members: Array, edges: Ints, size: int, block: Block) -> list[Floats]:
    n_genes, out = len(block.genes), np.zeros(size)
    height = min(max(_TILE_VALUES // (n_genes + 1), _FEWEST_ROWS), _MOST_ROWS, len(block.starts))
    # An odd number of cache lines a gene, or the genes would compete for the same few in the cache.
    tile = aligned_zeros(n_genes, padded(height) | LANES)
    kernels.add_grams(block, members, edges, tile, out)
    return [out]


def add_arrays(totals: list[Floats], parts: list[Floats]) -> list[Floats]:
    for total, part in zip(totals, parts, strict=True):
        total += part
    return totals


def as_csr(block: Block, dtype: Any = np.float64) -> Any:
    shape = len(block.starts), len(block.genes)
    room = np.minimum(block.stops - block.starts, shape[1]).sum()
    data, indices = np.empty(room, dtype), np.empty(room, np.int32)
    indptr = np.zeros(shape[0] + 1, np.int32)
    kernels.copy_rows(block, data, indices, indptr)
    return sparse.csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), shape)


def with_csr(function: Callable[[Any], Any], block: Block) -> Any:
    return function(as_csr(block))


def by_row(block: Block, dtype: Any = np.float64) -> Any:
    """Without zeros."""
    rows = as_csr(block, dtype)
    rows.eliminate_zeros()
    return rows


def by_column(dtype: Any, block: Block) -> Any:
    return by_row(block, dtype).tocsc()


def per_tile(function: Callable[[Block], Any], block: Block, tiles: Ints) -> list[tuple[int, Any]]:
    """Each tile that has rows here, with `function` of those rows."""
    results = []
    for a, b in pairwise([0, *(np.flatnonzero(np.diff(tiles)) + 1).tolist(), len(tiles)]):
        own = block._replace(
            starts=block.starts[a:b], stops=block.stops[a:b], scales=block.scales[a:b]
        )
        results.append((int(tiles[a]), function(own)))
    return results


def transformed(transform: Callable[[Floats], Floats], block: Block) -> Block:
    """A block that reads as `transform` of the values that this one reads as, zeros aside."""
    rows = as_csr(block)
    ends = rows.indptr.astype(np.int64)
    return block._replace(
        values=_frozen(transform(rows.data)), indices=_frozen(rows.indices.view(np.uint32)),
        starts=ends[:-1], stops=ends[1:],
        wanted=block.wanted[:0], scales=block.scales[:0], offsets=block.offsets[:0],
    )  # fmt: skip


def bounds(sizes: Sequence[int] | Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def in_lanes(columns: Floats) -> Floats:
    lanes = aligned_zeros(len(columns), padded(columns.shape[1]))
    lanes[:, : columns.shape[1]] = columns
    return lanes


def _room_for_moments(sizes: Ints, n_genes: int) -> Moments:
    shape, edge = (len(sizes), n_genes), np.full(n_genes, np.inf)
    return Moments(sizes, np.empty(shape), np.empty(shape), np.empty(shape, np.int32), edge, -edge)


def _frozen(array: Array) -> Array:
    """A read-only view: the user's data is safe, and one compiled kernel serves both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view
