"""A cells × genes matrix as solvers see it. Each method that returns numbers is one pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from .._types import Array, Floats, Ints
from . import kernels
from .kernels import Block
from .lanes import LANES, aligned_zeros, padded
from .sources import Source
from .threads import map_threads

R = TypeVar("R")

# Stored values per block. Each block has its own accumulators, so small ones waste time.
_SMALL_BLOCK, _LARGE_BLOCK = 3 * 2**19, 2**23
# Vectors multiplied at once: more would push the accumulators out of the cache.
_WIDTH = 64
_OFF = np.empty(0)


class Moments(NamedTuple):
    """Column statistics per label (labels × genes), and each gene's range over all cells."""

    sizes: Ints  # cells per label
    sums: Floats
    squares: Floats
    counts: Array  # non-zero values
    lows: Floats
    highs: Floats


@dataclass(frozen=True)
class Matrix:
    """Chosen rows and columns of a source, transformed as they are read. Nothing is copied."""

    source: Source
    rows: Ints  # increasing
    genes: Ints  # distinct
    n_jobs: int
    scales: Floats | None = None  # per row of the source
    offsets: Floats | None = None  # per column of the source

    @classmethod
    def whole(cls, source: Source, n_jobs: int) -> Self:
        return cls(source, np.arange(source.shape[0]), np.arange(source.shape[1]), n_jobs)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.genes)

    def take_rows(self, rows: Array) -> Self:
        return replace(self, rows=self.rows[rows])

    def take_genes(self, genes: Array) -> Self:
        return replace(self, genes=self.genes[genes])

    def shifted(self, offsets: Floats) -> Self:
        """Minus a constant per gene, which must be 0 unless the gene has no zeros."""
        everywhere = np.zeros(self.source.shape[1])
        everywhere[self.genes] = offsets
        return replace(self, offsets=everywhere)

    def log_normalised(self, target_sum: float, over: "Matrix | None" = None) -> Self:
        """`log1p` of the values, after scaling each cell's total to `target_sum`.

        The total is over all genes of the source, or over those of another view of all its cells.
        """
        over = over or self.whole(self.source, self.n_jobs)
        totals = np.concatenate(list(over._map(lambda block, _: kernels.row_totals(block))))
        return replace(self, scales=target_sum / np.where(totals > 0, totals, 1.0))

    def moments(self, labels: Ints, n_labels: int) -> Moments:
        """Statistics of the cells that share a label, for labels in `range(n_labels)`."""

        def of_block(block: Block, cells: Ints) -> tuple[Ints, Moments]:
            order = np.argsort(labels[cells], kind="stable")
            present, sizes = np.unique(labels[cells], return_counts=True)
            part = self._no_moments(sizes)
            tallies = aligned_zeros(self.shape[1], LANES)
            kernels.fill_moments(block, order, _bounds(sizes), tallies, *part[1:])
            return present, part

        total = self._no_moments(np.bincount(labels, minlength=n_labels))
        for present, part in self._map(of_block, together=labels):
            for run, label in enumerate(present):
                total.sums[label] += part.sums[run]
                total.squares[label] += part.squares[run]
                total.counts[label] += part.counts[run]
            np.minimum(total.lows, part.lows, out=total.lows)
            np.maximum(total.highs, part.highs, out=total.highs)
        has_zeros = total.counts.sum(axis=0) < self.shape[0]
        np.minimum(total.lows, 0.0, out=total.lows, where=has_zeros)
        np.maximum(total.highs, 0.0, out=total.highs, where=has_zeros)
        return total

    def products(self, vectors: Floats) -> Floats:
        """`vectors.T @ X`, for cells × k vectors."""

        def of_block(block: Block, cells: Ints) -> list[Floats]:
            parts = [_in_lanes(vectors[cells, part]) for part in _slices(vectors.shape[1])]
            outs = [aligned_zeros(self.shape[1], part.shape[1]) for part in parts]
            for part, out in zip(parts, outs, strict=True):
                kernels.add_products(block, part, out)
            return outs

        return np.vstack([out.T for out in self._sum(of_block)])[: vectors.shape[1]]

    def gram_products(self, genes: Ints, weights: Floats) -> Floats:
        """`(X[:, genes] @ weights).T @ X`."""
        parts = []
        for part in _slices(weights.shape[1]):
            used = np.flatnonzero(weights[:, part].any(axis=1))
            rows = np.zeros(self.shape[1], np.uint32)
            rows[genes[used]] = 1 + np.arange(len(used))
            parts.append((rows, _in_lanes(np.pad(weights[used, part], ((1, 0), (0, 0))))))

        def of_block(block: Block, _: Ints) -> list[Floats]:
            outs = [aligned_zeros(self.shape[1], own.shape[1]) for _, own in parts]
            for part, out in zip(parts, outs, strict=True):
                kernels.add_gram_products(block, *part, out)
            return outs

        return np.vstack([out.T for out in self._sum(of_block)])[: weights.shape[1]]

    def grams(self, sets: Sequence[Ints]) -> list[Floats]:
        """`X[:, genes].T @ X[:, genes]` for each set of genes."""
        union, members = np.unique(np.concatenate(sets), return_inverse=True)
        sizes = [len(genes) for genes in sets]
        if len(sets) > 1 and len(union) * padded(len(union)) < sum(m * padded(m) for m in sizes):
            [gram] = self.grams([union])
            places = _bounds(sizes).tolist()
            return [gram[(at := members[a:b])[:, None], at] for a, b in pairwise(places)]
        members = members.astype(np.uint32)
        bounds, spans = _bounds(sizes), _bounds([size * padded(size) for size in sizes])

        def of_block(block: Block, _: Ints) -> list[Floats]:
            out = aligned_zeros(spans[-1])
            kernels.add_grams(block, members, bounds, out)
            return [out]

        [total] = self.take_genes(union)._sum(of_block)
        parts = [total[a:b] for a, b in pairwise(spans.tolist())]
        return [part.reshape(m, padded(m))[:, :m] for part, m in zip(parts, sizes, strict=True)]

    def map_csr(self, function: Callable[[Any], R]) -> list[R]:
        """`function` of each block of rows as a CSR matrix, in order."""
        return list(self._map(lambda block, _: function(_to_csr(block))))

    def times(self, weights: Floats) -> Floats:
        """`X @ weights`, for genes × k weights."""
        return np.concatenate(self.map_csr(lambda rows: rows @ weights))

    def to_dense(self) -> Floats:
        return np.concatenate(self.map_csr(lambda rows: rows.toarray()))

    def to_csc(self) -> Any:
        return sparse.vstack(self.map_csr(lambda rows: rows.tocsc()), format="csc")

    def checksum(self) -> int:
        """Equal for equal values in equal places, whatever the container."""
        return sum(map(int, self._map(kernels.checksum))) % 2**64

    def _no_moments(self, sizes: Ints) -> Moments:
        shape = len(sizes), self.shape[1]
        counts, edge = np.zeros(shape, np.int32), np.full(shape[1], np.inf)
        return Moments(sizes, np.zeros(shape), np.zeros(shape), counts, edge, -edge)

    @cached_property
    def _columns(self) -> dict[str, Any]:
        """The fields of a `Block` that say which columns to read."""
        wanted, slots = np.empty(0, np.uint8), np.empty(0, np.uint32)
        if not np.array_equal(self.genes, np.arange(width := self.source.shape[1])):
            wanted, slots = np.zeros(width, np.uint8), np.zeros(width, np.uint32)
            wanted[self.genes], slots[self.genes] = 1, np.arange(len(self.genes))
        offsets = _OFF if self.offsets is None else self.offsets[self.genes]
        return {"genes": self.genes, "wanted": wanted, "slots": slots, "offsets": offsets}

    def _map(
        self, function: Callable[[Block, Ints], R], together: Ints | None = None
    ) -> Iterator[R]:
        """`function(block, cells)` for each block, in order unless `together` is given.

        Cells with one value in `together` share blocks where the source allows it.
        """
        cells = np.arange(self.shape[0])
        if together is not None and self.source.any_order:
            cells = np.argsort(together, kind="stable")
        size = self.source.size
        if self.source.any_order:
            size = size * len(cells) // self.source.shape[0]
        # A power of two shares out evenly. The count depends on the data alone, never on `n_jobs`.
        wanted = max(min(size / _SMALL_BLOCK, 8), size / _LARGE_BLOCK, 1)
        n_blocks = min(2 ** int(np.ceil(np.log2(wanted))), len(cells))
        columns = self._columns

        def run(cells: Ints) -> R:
            rows = self.rows[cells]
            values, indices, starts, stops = self.source.read(rows, self.genes)
            scales = _OFF if self.scales is None else self.scales[rows]
            block = Block(
                _frozen(values), _frozen(indices), starts, stops, scales=scales, **columns
            )
            return function(block, cells)

        return map_threads(run, np.array_split(cells, n_blocks), self.n_jobs)

    def _sum(self, function: Callable[[Block, Ints], list[Floats]]) -> list[Floats]:
        results = self._map(function)
        totals = next(results)
        for parts in results:
            for total, part in zip(totals, parts, strict=True):
                total += part
        return totals


def _frozen(array: Array) -> Array:
    """A read-only view: the user's data is safe, and one compiled kernel serves both kinds."""
    view = array.view()
    view.flags.writeable = False
    return view


def _bounds(sizes: Sequence[int] | Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _slices(width: int) -> list[slice]:
    return [slice(start, start + _WIDTH) for start in range(0, width, _WIDTH)]


def _in_lanes(columns: Floats) -> Floats:
    lanes = aligned_zeros(len(columns), padded(columns.shape[1]))
    lanes[:, : columns.shape[1]] = columns
    return lanes


def _to_csr(block: Block) -> Any:
    shape = len(block.starts), len(block.genes)
    room = np.minimum(block.stops - block.starts, shape[1]).sum()
    data, indices = np.empty(room), np.empty(room, np.int32)
    indptr = np.zeros(shape[0] + 1, np.int32)
    kernels.copy_rows(block, data, indices, indptr)
    return sparse.csr_array((data[: indptr[-1]], indices[: indptr[-1]], indptr), shape=shape)
