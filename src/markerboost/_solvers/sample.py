"""Some cells' values of some genes in memory, and their scatter about the groups' means."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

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
        taken = np.bincount(cells, minlength=design.n_cells) > 0
        genes = np.unique(genes)
        values = design.matrix.take_rows(np.flatnonzero(taken)).take_genes(genes).to_dense()
        centres, spreads = _units(design, genes)
        values -= centres
        values /= spreads
        return cls(values.astype(np.float32), taken.cumsum() - 1, genes, design)

    def scatter(
        self, cells: Ints, genes: Ints, means: Floats, slopes: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """The mean of the groups' covariances, and groups × genes variances.

        A cell is expected at its group's row of `means`, plus its covariates times `slopes`.
        """
        labels = self.design.labels[cells]
        centres, spreads = _units(self.design, genes)
        sizes = np.bincount(labels)
        means = ((means - centres) / spreads).astype(np.float32)
        weights = ((sizes * len(sizes)) ** -0.5).astype(np.float32)
        members = sparse.eye_array(len(sizes), format="csr")
        gram = np.zeros((len(genes), len(genes)))
        squares = np.zeros(means.shape)
        for first in range(0, len(cells), _TILE):
            tile = slice(first, first + _TILE)
            residuals = self._take(cells[tile], genes) - means[labels[tile]]
            if slopes is not None:
                residuals -= self.design.covariates.columns[cells[tile]] @ (slopes / spreads)
            squares += members[labels[tile]].T @ residuals**2
            residuals *= weights[labels[tile], None]
            gram += residuals.T @ residuals
        return gram * np.outer(spreads, spreads), squares / sizes[:, None] * spreads**2

    def projected(self, cells: Ints, genes: Ints, origin: Floats, directions: Floats) -> Array:
        """`directions @ (X - origin).T`."""
        centres, spreads = _units(self.design, genes)
        values = (directions * spreads).astype(np.float32) @ self._take(cells, genes).T
        values += (directions @ (centres - origin)).astype(np.float32)[:, None]
        return values

    def _take(self, cells: Ints, genes: Ints) -> Array:
        return self.values.take(self.rows[cells], axis=0).take(
            self.genes.searchsorted(genes), axis=1
        )


def _units(design: Design, genes: Ints) -> tuple[Floats, Floats]:
    spreads = design.spreads[genes]
    return design.centres[genes], np.where(spreads > 0, spreads, 1.0)
