"""Some cells' values of some genes in memory, and their scatter about the groups' means."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from ..._matrix.kernels import Block, read_row, row_buffers
from ..._types import Array, Floats, Ints
from ..design import Design

_TILE = 4096  # cells whose products are summed in single precision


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
        parts = list(matrix._map(partial(_standardised, *_units(design, genes))))
        values = np.concatenate(parts) if len(parts) > 1 else parts[0]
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
            if slopes is None:
                tile = np.zeros((len(cells[own]), len(genes)), np.float32)
            else:
                tile = self.design.covariates.columns[cells[own]] @ (slopes / spreads)
                tile = tile.astype(np.float32)
            rows = self.rows[cells[own]]
            _residuals(self.values, rows, columns, labels[own], means, weights, tile, squares)
            gram += tile.T @ tile
        return gram * np.outer(spreads, spreads), squares / sizes[:, None] * spreads**2

    def projected(self, cells: Ints, genes: Ints, directions: Floats) -> Array:
        """`directions @ (X - centres).T`."""
        values = self.values.take(self.rows[cells], 0).take(self._columns(genes), 1)
        return (directions * _units(self.design, genes)[1]).astype(np.float32) @ values.T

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
def _residuals(
    values: Array, rows: Ints, columns: Array, labels: Ints, means: Array, weights: Floats,
    tile: Array, squares: Floats,
) -> None:  # fmt: skip
    """`tile` comes with what the covariates explain, and leaves with the weighted residuals."""
    for i in range(len(rows)):
        row, k = np.uint64(rows[i]), np.uint64(labels[i])
        for j in range(len(columns)):
            tile[i, j] = values[row, columns[j]] - tile[i, j]
        weight = np.float32(weights[k])
        for j in range(len(columns)):
            residual = tile[i, j] - means[k, j]
            squares[k, j] += residual * residual
            tile[i, j] = residual * weight
