"""Some cells' values of some genes in memory, and their scatter about the groups' means."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from .._matrix.kernels import Block, read_row, row_buffers
from .._matrix.lanes import prefetch
from .._types import Array, Floats, Ints
from .design import Design

_TILE = 2048  # cells whose products are summed in single precision


class Sample(NamedTuple):
    """Standardised, so that single precision errs far less than a sample of cells does."""

    values: Array
    rows: Ints  # per cell of the design: its row of `values`, if it has one
    genes: Ints  # sorted
    design: Design

    @classmethod
    def read(cls, design: Design, cells: Ints, genes: Ints) -> Self:
        """One pass. Cells and genes may be named more than once."""
        taken, genes = np.bincount(cells, minlength=design.n_cells) > 0, np.unique(genes)
        matrix = design.matrix.take_rows(np.flatnonzero(taken)).take_genes(genes)
        values, first = np.empty(matrix.shape, np.float32), 0
        for part in matrix.map(partial(_standardised, *_units(design, genes))):
            values = part if len(part) == len(values) else values  # which spares the copy
            values[first : (first := first + len(part))] = part
        return cls(values, taken.cumsum() - 1, genes, design)

    def scatter(
        self, cells: Ints, genes: Ints, means: Floats, slopes: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The mean of the groups' covariances, and groups × genes variances.

        A cell is expected at its group's row of `means`, plus its covariates times `slopes`.
        """
        labels, (centres, spreads) = self.design.labels[cells], _units(self.design, genes)
        sizes, means = np.bincount(labels), ((means - centres) / spreads).astype(np.float32, "C")
        columns, weights = self._columns(genes), (sizes * len(sizes)) ** -0.5
        gram, squares = np.zeros((len(genes),) * 2), np.zeros(means.shape)
        for first in range(0, len(cells), _TILE):
            own = slice(first, first + _TILE)
            tile = _picked(self.values, self.rows[cells[own]], columns)
            if slopes is not None:
                tile -= self.design.covariates.columns[cells[own]] @ (slopes / spreads)
            _centre(tile, labels[own], means, weights, squares)
            gram += tile.T @ tile
        return gram * np.outer(spreads, spreads), squares / sizes[:, None] * spreads**2

    def projected(self, cells: Ints, genes: Ints, origin: Floats, directions: Floats) -> Array:
        """`directions @ (X - origin).T`."""
        centres, spreads = _units(self.design, genes)
        values = _picked(self.values, self.rows[cells], self._columns(genes))
        values = (directions * spreads).astype(np.float32) @ values.T
        values += (directions @ (centres - origin)).astype(np.float32)[:, None]
        return values

    def _columns(self, genes: Ints) -> Array:
        return self.genes.searchsorted(genes).astype(np.uint32)


def _units(design: Design, genes: Ints) -> tuple[Floats, Floats]:
    spreads = design.spreads[genes]
    return design.centres[genes], np.where(spreads > 0, spreads, 1.0)


def _standardised(centres: Floats, spreads: Floats, block: Block) -> Array:
    out = np.empty((len(block.starts), len(centres)), np.float32)
    zeros = (-centres * (1 / spreads)).astype(np.float32)
    _fill(block, *row_buffers(block), centres, 1 / spreads, zeros, out)
    return out


@njit(nogil=True, cache=True, _nrt=False)
def _fill(
    block: Block, columns: Array, values: Floats, centres: Floats, scales: Floats, zeros: Array,
    out: Array,
) -> None:  # fmt: skip
    for i in range(len(out)):
        for j in range(len(zeros)):
            out[i, j] = zeros[j]
        for k in range(read_row(block, i, columns, values)):
            out[i, columns[k]] = (values[k] - centres[columns[k]]) * scales[columns[k]]


@njit(nogil=True, cache=True)
def _picked(values: Array, rows: Ints, columns: Array) -> Array:
    """`values[np.ix_(rows, columns)]`, several times faster."""
    out = np.empty((len(rows), len(columns)), values.dtype)
    width = values.shape[1]
    for i in range(len(rows)):
        # The rows are scattered, so those a kilobyte further on are asked for early.
        coming = rows[min(i + 1 + 256 // width, len(rows) - 1)] * width
        for j in range(0, width + 15, 16):
            prefetch(values, coming + j)
        for j in range(len(columns)):
            out[i, j] = values[np.uint64(rows[i]), columns[j]]
    return out


@njit(nogil=True, cache=True)
def _centre(tile: Array, labels: Ints, means: Array, weights: Floats, squares: Floats) -> None:
    """Turn values into weighted residuals, and add the plain residuals' squares by label."""
    for i in range(len(labels)):
        k = np.uint64(labels[i])
        weight = np.float32(weights[k])
        for j in range(tile.shape[1]):
            residual = tile[i, j] - means[k, j]
            squares[k, j] += residual * residual
            tile[i, j] = residual * weight
