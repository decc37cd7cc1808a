"""Each gene's sums over the cells of each label."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from .._types import Array, Bools, Floats, Ints
from . import kernels
from .reading import Block
from .sampling import by_label


class Moments(NamedTuple):
    """Labels × genes statistics, and each gene's range over all cells.

    The last three have no columns unless they were asked for.
    """

    sizes: Ints  # cells per label
    sums: Floats
    squares: Floats
    counts: Array  # non-zero values
    lows: Floats
    highs: Floats
    peaks: Floats  # the highest value of each label
    unlogged_sums: Floats  # of the values before their `log1p`
    unlogged_squares: Floats

    @classmethod
    def zeros(cls, n_labels: int, n_genes: int, unlogged: bool = False) -> Self:
        """Those of no cells."""
        moments = cls.empty(np.zeros(n_labels, np.int64), n_genes, unlogged)
        # Pages from `np.zeros` would fault twice: when they are read, and when they are added to.
        moments.clear(slice(None))
        return moments

    @classmethod
    def empty(cls, sizes: Ints, n_genes: int, unlogged: bool) -> Self:
        shape = len(sizes), n_genes
        # One large array gets huge pages, which are much quicker to touch for the first time.
        tables = list(np.empty((5 if unlogged else 2, *shape)))
        tables += [np.empty((len(sizes), 0)) for _ in range(5 - len(tables))]
        return cls(
            sizes=sizes,
            sums=tables[0],
            squares=tables[1],
            counts=np.empty(shape, np.int32),
            lows=np.full(n_genes, np.inf),
            highs=np.full(n_genes, -np.inf),
            peaks=tables[2],
            unlogged_sums=tables[3],
            unlogged_squares=tables[4],
        )

    @staticmethod
    def n_bytes(n_labels: int, n_genes: int, unlogged: bool) -> int:
        """The tables of `empty`: two or five of float64, and the counts."""
        return (8 * (5 if unlogged else 2) + 4) * n_labels * n_genes

    @property
    def has_unlogged(self) -> bool:
        return bool(self.peaks.shape[1])

    def clear(self, labels: Bools | slice) -> None:
        """Give some labels the statistics of no cells."""
        for name in _ADDITIVE:
            getattr(self, name)[labels] = 0
        self.peaks[labels] = -np.inf

    def take_genes(self, genes: Ints) -> Self:
        arrays = (a.take(genes, axis=-1) if a.shape[-1] else a for a in self[1:])
        return type(self)(self.sizes, *arrays)

    def add(self, other: Moments, rows: Ints | None = None) -> None:
        """Take in other cells, in place. `rows` says where their labels go, if they have fewer."""
        self.sizes[slice(None) if rows is None else rows] += other.sizes
        for name in (*_ADDITIVE, "peaks") if self.has_unlogged else _ADDITIVE[:3]:
            combine = np.maximum if name == "peaks" else np.add
            total, part = getattr(self, name), getattr(other, name)
            if rows is None:
                combine(total, part, out=total)
                continue
            # Row by row, since `total[rows] += part` would copy them twice.
            for row, values in zip(rows.tolist(), part, strict=True):
                combine(total[row], values, out=total[row])
        np.minimum(self.lows, other.lows, out=self.lows)
        np.maximum(self.highs, other.highs, out=self.highs)


_LARGEST_LOG = 40  # well above any that is taken for a logarithm
_ADDITIVE = "sums", "squares", "counts", "unlogged_sums", "unlogged_squares"

#: The labels that occur among some cells, and moments with a row for each of them.
type Partial = tuple[Ints, Moments]


def of_block(
    n_labels: int, unlogged: bool, log_of_base: float, block: Block, labels: Ints
) -> Partial:
    sizes = np.bincount(labels, minlength=n_labels)
    # A few rows of zeros cost less than moving all the others to their places later.
    present = (
        np.flatnonzero(sizes) if 2 * np.count_nonzero(sizes) < n_labels else np.arange(n_labels)
    )
    n_genes = block.shape[1]
    moments = Moments.empty(sizes[present], n_genes, unlogged)
    moments.clear(moments.sizes == 0)
    filled = np.flatnonzero(moments.sizes)
    ends = np.full(len(labels), -1)
    ends[moments.sizes[filled].cumsum() - 1] = filled
    totals = np.zeros(n_genes, kernels.TOTALS)
    totals["high"] = -np.inf
    totals["low"] = np.inf
    unlog = log_of_base if unlogged else 0.0, _unlogged_grid(log_of_base)
    for run, rows in block.take_rows(by_label(labels)).tiles():
        kernels.add_moments(rows, ends[run], totals, unlog, tuple(moments))
    has_zeros = moments.counts.sum(axis=0, dtype=np.int32) < len(labels)
    np.minimum(totals["low"], np.where(has_zeros, 0.0, np.inf), out=moments.lows)
    return present, moments


@lru_cache(4)
def _unlogged_grid(log_of_base: float) -> Floats:
    return np.expm1(np.arange(_LARGEST_LOG * kernels.GRID) / kernels.GRID * log_of_base)


def add(n_labels: int, first: Partial, second: Partial) -> Partial:
    total = for_all_labels(n_labels, first)
    present, part = second
    total.add(part, None if len(present) == n_labels else present)
    return np.arange(n_labels), total


def for_all_labels(n_labels: int, partial: Partial) -> Moments:
    present, part = partial
    if len(present) == n_labels:
        return part
    total = Moments.zeros(n_labels, len(part.lows), part.has_unlogged)
    total.add(part, present)
    return total
