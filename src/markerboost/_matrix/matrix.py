"""A cells × genes matrix as solvers see it. Each method that returns numbers is one pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, Self, TypeVar

import numpy as np
from scipy import sparse

from .._types import Array, Floats, Ints
from . import blocks, kernels
from .blocks import Moments
from .columns import joined
from .kernels import Block
from .sources.base import Job, Source, Task

R = TypeVar("R")

_OFF = np.empty(0)


@dataclass(frozen=True)
class Matrix:
    """Chosen rows and columns of a source, transformed as they are read. Nothing is copied."""

    source: Source
    rows: Ints  # increasing
    genes: Ints  # distinct
    n_jobs: int
    scales: Floats | None = None  # per row of the source
    offsets: Floats | None = None  # per column of the source
    #: Gives the rows of the source in an order that is the same however the cells are stored.
    shuffle: Callable[[], Ints] | None = None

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

    def draw_order(self) -> Ints:
        """The order to draw cells in, so that a draw does not depend on how they are stored."""
        if self.shuffle is None:
            return np.arange(len(self.rows))
        places = np.full(self.source.shape[0], -1)
        places[self.rows] = np.arange(len(self.rows))
        order = places[self.shuffle()]
        return order[order >= 0]

    def shifted(self, offsets: Floats) -> Self:
        """Minus a constant per gene, which must be 0 unless the gene has no zeros."""
        everywhere = np.zeros(self.source.shape[1])
        everywhere[self.genes] = offsets
        return replace(self, offsets=everywhere)

    def log_normalised(self, target_sum: float, totals: Floats) -> Self:
        """`log1p` of the values, after scaling each row of the source from its total to this."""
        return replace(self, scales=target_sum / np.where(totals > 0, totals, 1.0))

    def row_summaries(self) -> Floats:
        """Cells × (total, lowest, highest, how far from whole); the range is taken to hold zero."""
        return np.concatenate(list(self.map(kernels.row_summaries)))

    def moments(self, labels: Ints, n_labels: int) -> Moments:
        """Statistics of the cells that share a label, for labels in `range(n_labels)`."""
        # Blocks with few labels have few sums to hand on.
        order = blocks.by_label(labels) if self.source.any_order else None
        add = partial(blocks.add_moments, n_labels)
        total = blocks.for_all_labels(
            n_labels, *self.reduce(blocks.moments, add, labels, order=order)
        )
        has_zeros = total.counts.sum(axis=0) < self.shape[0]
        lows = np.where(has_zeros, np.minimum(total.lows, 0.0), total.lows)
        return total._replace(
            lows=lows, highs=np.where(has_zeros, np.maximum(total.highs, 0.0), total.highs)
        )

    def counts(self) -> Array:
        """Each gene's number of non-zero values."""
        return self.reduce(blocks.counts, blocks.add_arrays)[0]

    def xt_dot(self, vectors: Floats) -> Floats:
        """`vectors.T @ X`, for cells × k vectors."""
        [total] = self.reduce(blocks.products, blocks.add_arrays, vectors)
        return np.ascontiguousarray(total)

    def gram_dot(self, genes: Ints, weights: Floats) -> Floats:
        """`(X[:, genes] @ weights).T @ X`, for distinct genes."""
        [total] = self.reduce(partial(blocks.gram_products, genes, weights), blocks.add_arrays)
        return np.ascontiguousarray(total)

    def grams(self, sets: Sequence[Ints]) -> list[Floats]:
        """`X[:, genes].T @ X[:, genes]` for each set of genes."""
        union, members = np.unique(np.concatenate(sets), return_inverse=True)
        sizes = [len(genes) for genes in sets]
        widths = [m + -m % kernels.QUAD for m in sizes]
        starts, spans = blocks.bounds(sizes).tolist(), blocks.bounds(np.square(widths)).tolist()
        places = [members[a:b] for a, b in pairwise(starts)]
        if len(sets) > 1 and len(union) ** 2 < spans[-1]:
            [gram] = self.grams([union])
            return [gram[own[:, None], own] for own in places]
        # Any gene will do to fill a set up to its width.
        edges, filled = blocks.bounds(widths), np.zeros(sum(widths), np.uint32)
        for at, own in zip(edges.tolist(), places, strict=False):
            filled[at : at + len(own)] = own
        function = partial(blocks.grams, filled, edges, spans[-1])
        [total] = self.take_genes(union).reduce(function, blocks.add_arrays)
        parts = zip(sizes, widths, pairwise(spans), strict=True)
        return [kernels.mirrored(total[a:b].reshape(w, w), m) for m, w, (a, b) in parts]

    def map_csr(self, function: Callable[[Any], R]) -> Iterator[R]:
        """`function` of each block of rows as a CSR matrix, in order."""
        return self.map(partial(blocks.with_csr, function))

    def dot(self, weights: Floats) -> Floats:
        """`X @ weights`, for genes × k weights."""
        if np.count_nonzero(weights) < weights.size / 16:
            few = sparse.csr_array(weights)
            return np.concatenate(list(self.map_csr(lambda rows: (rows @ few).toarray())))
        return np.concatenate(list(self.map_csr(lambda rows: rows @ weights)))

    def to_csr(self) -> Any:
        """The non-zero values by row."""
        parts = list(self.map(blocks.by_row))
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def to_dense(self, dtype: Any = np.float64) -> Array:
        return np.concatenate(list(self.map_csr(lambda rows: rows.astype(dtype).toarray())))

    def to_csc(self, counts: Array, dtype: Any) -> Any:
        """The values by column, padded with zeros to `counts`, a bound on the non-zero ones."""
        pieces = self.map_tiles(partial(blocks.by_column, dtype), self.shape[0])
        return joined(pieces, counts[None], dtype)

    def to_tiles(self, height: int, dtype: Any) -> Any:
        """The same with the columns anew for each tile: cells × (tiles · genes), in two passes."""
        counts = np.zeros((-(-self.shape[0] // height), self.shape[1]), np.int64)
        for tile, [own] in self.map_tiles(blocks.counts, height):
            counts[tile] += own
        return joined(self.map_tiles(partial(blocks.by_column, dtype), height), counts, dtype)

    def checksum(self) -> int:
        """Equal for equal values in equal places, whatever the container."""
        return sum(map(int, self.map(kernels.checksum, np.arange(self.shape[0])))) % 2**64

    def map(self, function: Callable[..., R], *per_cell: Array) -> Iterator[R]:
        """`function(block, *its rows of per_cell)` for each block, in order."""
        return self.source.map(self._task(function), self._jobs(per_cell), self.genes, self.n_jobs)

    def map_tiles(self, function: Callable[[Block], R], height: int) -> Iterator[tuple[int, R]]:
        """The same, with blocks cut again every `height` cells: each one's tile and result."""
        tiles = np.arange(self.shape[0]) // height
        return chain.from_iterable(self.map(partial(blocks.per_tile, function), tiles))

    def reduce(
        self,
        function: Callable[..., R],
        add: Callable[[R, R], R],
        *per_cell: Array,
        order: Ints | None = None,
    ) -> R:
        """`function(block, *its rows of per_cell)` added up, over the cells in some `order`."""
        jobs = self._jobs(per_cell, order)
        return self.source.reduce(self._task(function), add, jobs, self.genes, self.n_jobs)

    def _columns(self) -> dict[str, Any]:
        """The fields of a `Block` that say which columns to read."""
        wanted, slots = np.empty(0, np.uint8), np.empty(0, np.uint32)
        width = self.source.shape[1]
        if len(self.genes) < width or not np.array_equal(self.genes, np.arange(width)):
            wanted, slots = np.zeros(width, np.uint8), np.zeros(width, np.uint32)
            wanted[self.genes], slots[self.genes] = 1, np.arange(len(self.genes))
        offsets = _OFF if self.offsets is None else self.offsets[self.genes]
        return {"genes": self.genes, "wanted": wanted, "slots": slots, "offsets": offsets}

    def _task(self, function: Callable[..., Any]) -> Task:
        return partial(blocks.run, function, self._columns())

    def _jobs(self, per_cell: Sequence[Array], order: Ints | None = None) -> list[Job]:
        rows = self.rows
        if order is not None:
            rows, per_cell = rows[order], [array[order] for array in per_cell]
        jobs = []
        for start, stop in pairwise([0, *self.source.cuts(rows).tolist(), len(rows)]):
            own = rows[start:stop]
            scales = _OFF if self.scales is None else self.scales[own]
            jobs.append(Job(own, (scales, *(array[start:stop] for array in per_cell))))
        return jobs
