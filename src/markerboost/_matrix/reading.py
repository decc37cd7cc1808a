"""Reading a block of rows: its genes are picked and its values transformed, a tile at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._types import Floats, Ints
from . import kernels
from .kernels import Rows
from .sources.base import Stored

# Values per tile: few enough to stay in the cache, and enough to hide the cost of Python's loop.
_TILE = 2**18


class Reading(NamedTuple):
    """How to read the rows of a source, as in the fields of `Matrix`."""

    width: int  # of the source
    genes: Ints
    unlog: float
    log: bool
    offsets: Floats | None  # per gene


class Block(NamedTuple):
    """Some rows of a matrix, as views of its arrays, and how to read them."""

    stored: Stored
    scales: Floats | None  # per row
    reading: Reading

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.stored.starts), len(self.reading.genes)

    def take_rows(self, rows: Ints) -> Block:
        values, columns, starts, stops = self.stored
        scales = None if self.scales is None else self.scales[rows]
        return Block(Stored(values, columns, starts[rows], stops[rows]), scales, self.reading)

    def tiles(self, multiple: int = 1) -> Iterator[tuple[slice, Rows]]:
        """Runs of rows, each with its place in the block. One overwrites the other."""
        values, columns, starts, stops = self.stored
        as_stored = self.scales is None and not self.reading.unlog and self.reading.offsets is None
        if as_stored and columns is not None and _all_genes(self.reading):
            yield slice(None), Rows(values, columns, starts, stops)
            return
        lengths = self._lengths()
        height = _TILE * len(lengths) // max(int(lengths.sum()), 1) // multiple * multiple
        yield from self._copies(max(height, multiple))

    def to_csr(self, dtype: Any = np.float64) -> Any:
        """A copy, which may hold stored zeros."""
        if not self.shape[0]:
            return sparse.csr_array(self.shape, dtype=dtype)
        [(_, rows)] = self._copies(self.shape[0])
        size = rows.stops[-1]
        indptr = np.append(0, rows.stops).astype(np.int32)
        arrays = rows.values[:size].astype(dtype, copy=False), rows.columns[:size].view(np.int32)
        return sparse.csr_array((*arrays, indptr), self.shape)

    def _lengths(self) -> Ints:
        """The most values that each row can have."""
        return np.minimum(self.stored.stops - self.stored.starts, self.shape[1])

    def _copies(self, height: int) -> Iterator[tuple[slice, Rows]]:
        values, columns, starts, stops = self.stored
        genes = self.reading.genes
        firsts = np.arange(0, len(starts), height)
        room = np.add.reduceat(self._lengths(), firsts).max(initial=0) + 1
        buffers = np.empty(room), np.empty(room, np.uint32)
        wanted, slots = np.empty(0, np.uint8), np.empty(0, np.uint32)
        if not _all_genes(self.reading):
            wanted = np.zeros(self.reading.width, np.uint8)
            slots = np.zeros(self.reading.width, np.uint32)
            wanted[genes] = 1
            slots[genes] = np.arange(len(genes))
        for first in firsts.tolist():
            run = slice(first, first + height)
            indptr = np.zeros(len(starts[run]) + 1, np.int64)
            tile = Rows(*buffers, indptr[:-1], indptr[1:])
            if columns is None:
                kernels.pick_dense(values, starts[run], genes, tile)
            else:
                rows = Rows(values, columns, starts[run], stops[run])
                kernels.pick_sparse(rows, wanted, slots, tile)
            self._transform(tile, run)
            yield run, tile

    def _transform(self, tile: Rows, run: slice) -> None:
        reading, size = self.reading, tile.stops[-1]
        if reading.unlog or self.scales is not None:
            scales = np.ones(len(tile.starts)) if self.scales is None else self.scales[run]
            kernels.transform(tile, reading.unlog, scales, reading.log, np.zeros((kernels.MEMO, 3)))
        if reading.offsets is not None:
            tile.values[:size] -= reading.offsets[tile.columns[:size]]


def _all_genes(reading: Reading) -> bool:
    genes = reading.genes
    return len(genes) == reading.width and bool((genes[1:] > genes[:-1]).all())
