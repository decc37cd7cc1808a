"""A cells × genes matrix as solvers see it. Each method that returns numbers is one pass."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import iadd
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._types import Array, Floats, Ints
from . import blocks, kernels, moments
from .grams import GramLayout
from .moments import Moments
from .reading import Block, Reading
from .sampling import by_label
from .sources.base import Job, Source, Stored


@dataclass(frozen=True)
class Matrix:
    """Chosen rows and columns of a source, transformed as they are read. Nothing is copied."""

    source: Source
    rows: Ints  # increasing
    genes: Ints  # distinct
    n_jobs: int
    # What is done to the stored values, in this order.
    unlog: float = 0.0  # `expm1(unlog * value)`, unless this is 0
    scales: Floats | None = None  # times a factor per row of the source
    log: bool = False  # `log1p`, only after scales
    offsets: Floats | None = None  # less a constant per column of the source
    #: The base in which the values that are read are `log1p` of an amount, if they are.
    log_base: float | None = None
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

    def take_genes(self, genes: Array | slice) -> Self:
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
        scales = target_sum / np.where(totals > 0, totals, 1.0)
        return replace(self, scales=scales, log=True, log_base=math.e)

    def unlogged(self) -> Self:
        """The values before their `log1p` and without offsets; as they are if they are no logs."""
        is_stored_log = self.log_base is not None and not self.log
        unlog = self._log_of_base if is_stored_log else self.unlog
        return replace(self, unlog=unlog, log=False, offsets=None, log_base=None)

    def relogged(self, factors: Floats) -> Self:
        """`log1p` of the unlogged values times a factor per row."""
        scales = np.ones(self.source.shape[0]) if self.scales is None else self.scales.copy()
        scales[self.rows] *= factors
        return replace(self.unlogged(), scales=scales, log=True, log_base=math.e)

    def row_summaries(self) -> Floats:
        """Cells × (total, lowest, highest, how far from whole, least positive value or infinity).

        The range is taken to hold zero.
        """
        return np.concatenate(list(self._map(blocks.row_summaries)))

    def moments(self, labels: Ints, n_labels: int, unlogged: bool = False) -> Moments:
        """Statistics of the cells that share a label, for labels in `range(n_labels)`.

        With `unlogged`, the same pass gives the peaks and the sums of `self.unlogged()`. The matrix
        must then have no offsets.
        """
        function = partial(moments.of_block, n_labels, unlogged, self._log_of_base)
        total = self._reduce_by_label(function, partial(moments.add, n_labels), labels)
        return moments.for_all_labels(n_labels, total)

    def label_sums(self, labels: Ints, n_labels: int) -> Floats:
        """The sums of `moments` alone."""
        return self._label_sums(kernels.add_rows, np.float64, labels, n_labels)

    def label_counts(self, labels: Ints, n_labels: int) -> Array:
        """The counts of `moments` alone, in a small unsigned type. Offsets are left out."""
        dtype = np.uint16 if np.bincount(labels).max(initial=0) < 2**16 else np.uint32
        stored = replace(self, unlog=0.0, scales=None, log=False, offsets=None)
        return stored._label_sums(kernels.count_rows, dtype, labels, n_labels)

    def counts(self) -> Array:
        """Each gene's number of non-zero values."""
        return self.moments(np.zeros(self.shape[0], np.int64), 1).counts[0]

    def xt_dot(self, vectors: Floats) -> Floats:
        """`vectors.T @ X`, for cells × k vectors."""
        return np.ascontiguousarray(self._reduce(blocks.xt_dot, iadd, vectors))

    def gram_dot(self, genes: Ints, weights: Floats) -> Floats:
        """`(X[:, genes] @ weights).T @ X`, for distinct genes."""
        return np.ascontiguousarray(self._reduce(partial(blocks.gram_dot, genes, weights), iadd))

    def grams(self, sets: Sequence[Ints]) -> list[Floats]:
        """`X[:, genes].T @ X[:, genes]` for each set of genes."""
        layout = GramLayout(sets)
        function = partial(blocks.grams, layout.genes, layout.quads)
        return layout.matrices(self.take_genes(layout.union)._reduce(function, iadd))

    def dot(self, weights: Floats) -> Floats:
        """`X @ weights`, for genes × k weights."""
        if np.count_nonzero(weights) < weights.size / 16:
            few = sparse.csr_array(weights)
            return np.concatenate(list(self.map_csr(lambda rows: (rows @ few).toarray())))
        return np.concatenate(list(self.map_csr(lambda rows: rows @ weights)))

    def map_csr[R](self, function: Callable[[Any], R]) -> Iterator[R]:
        """`function` of each block of rows, in order. It gets a CSR copy that it may change."""
        return self._map(partial(blocks.with_csr, function))

    def to_csr(self) -> Any:
        """The non-zero values by row."""
        parts = list(self._map(partial(blocks.nonzero_rows, np.float64)))
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def to_dense(self, dtype: Any = np.float64) -> Array:
        out = np.empty(self.shape, dtype)
        first = 0
        for part in self._map(partial(blocks.to_dense, dtype)):
            if len(part) == len(out):
                return part
            out[first : first + len(part)] = part
            first += len(part)
        return out

    def to_csc(self, counts: Array, dtype: Any) -> Any:
        """The values by column, padded with zeros to `counts`, a bound on the non-zero ones.

        The bound lets each block go straight to its place, so the matrix is never held twice.
        """
        indptr = np.append(0, counts.cumsum(dtype=np.int64))
        values, rows = np.zeros(indptr[-1], dtype), np.zeros(indptr[-1], np.int32)
        ends = indptr[:-1].copy()
        first = 0
        for part in self._map(partial(blocks.nonzero_columns, dtype)):
            lengths = np.diff(part.indptr)
            places = (ends - part.indptr[:-1]).repeat(lengths) + np.arange(part.nnz)
            ends += lengths
            if (ends > indptr[1:]).any():
                raise RuntimeError("The matrix changed while it was being read.")
            values[places] = part.data
            rows[places] = part.indices + first
            first += part.shape[0]
        indptr = indptr.astype(np.int32 if indptr[-1] < 2**31 else np.int64)
        return sparse.csc_array((values, rows, indptr), self.shape)

    def checksum(self) -> int:
        """Equal for equal values in equal places, whatever the container."""
        return sum(self._map(blocks.checksum, np.arange(self.shape[0]))) % 2**64

    def _map[R](self, function: Callable[..., R], *per_cell: Array) -> Iterator[R]:
        """`function(block, *its rows of per_cell)` for each block, in order."""
        task = partial(_run, function, self._reading())
        return self.source.map(task, self._jobs(per_cell), self.genes, self.n_jobs)

    def _reduce[R](
        self, function: Callable[..., R], add: Callable[[R, R], R], *per_cell: Array
    ) -> R:
        """The same added up. `add` may change its first argument."""
        task = partial(_run, function, self._reading())
        return self.source.reduce(task, add, self._jobs(per_cell), self.genes, self.n_jobs)

    def _reduce_by_label[R](
        self, function: Callable[..., R], add: Callable[[R, R], R], labels: Ints
    ) -> R:
        """Label by label if the source allows it, so that each block has few sums to hand on."""
        if not self.source.any_order:
            return self._reduce(function, add, labels)
        order = by_label(labels)
        return self.take_rows(order)._reduce(function, add, labels[order])

    def _label_sums(
        self, add_rows: Callable[..., None], dtype: Any, labels: Ints, n_labels: int
    ) -> Array:
        out = np.zeros((n_labels, self.shape[1]), dtype)
        function = partial(blocks.label_sums, add_rows, dtype)
        for label, row in self._reduce_by_label(function, blocks.add_label_sums, labels).items():
            out[label] = row
        return out

    @property
    def _log_of_base(self) -> float:
        return 0.0 if self.log_base is None else math.log(self.log_base)

    def _reading(self) -> Reading:
        offsets = None if self.offsets is None else self.offsets[self.genes]
        return Reading(self.source.shape[1], self.genes, self.unlog, self.log, offsets)

    def _jobs(self, per_cell: Sequence[Array]) -> list[Job]:
        rows = self.rows
        jobs = []
        for start, stop in pairwise([0, *self.source.cuts(rows).tolist(), len(rows)]):
            scales = None if self.scales is None else self.scales[rows[start:stop]]
            jobs.append(Job(rows[start:stop], (scales, *(a[start:stop] for a in per_cell))))
        return jobs


def _run[R](
    function: Callable[..., R],
    reading: Reading,
    stored: Stored,
    scales: Floats | None,
    *per_cell: Array,
) -> R:
    return function(Block(stored, scales, reading), *per_cell)
