"""Some cells' values of some genes in memory, and their scatter about the groups' means."""

from typing import NamedTuple, Self

import numpy as np

from ..._matrix.sampling import subsample
from ..._types import Array, Ints
from ..dataset import Dataset
from ..groups import indicators
from .draft import Draft
from .model import Scatter

_CELLS = 15_000
_VALUES = 2**25  # of the panel's genes, so a panel of thousands gets fewer cells
_FEWEST_PER_GROUP = 50
_TILE = 2048  # cells whose residuals are held at once


class CellSample(NamedTuple):
    dataset: Dataset  # of these cells alone
    cells: Ints  # in the data set that they were drawn from
    genes: Ints  # sorted
    values: Array

    @classmethod
    def read(cls, dataset: Dataset, genes: Ints, panel_size: int) -> Self:
        """One pass. Small groups are taken whole, and the large ones share the rest evenly."""
        sizes = np.sort(dataset.sizes)
        n_cells = min(_CELLS, _VALUES // panel_size)
        even_shares = (n_cells - sizes.cumsum() + sizes) // np.arange(len(sizes), 0, -1)
        cells = subsample(dataset.matrix, dataset.labels, max(even_shares.max(), _FEWEST_PER_GROUP))
        dataset = dataset.take_rows(cells)
        genes = np.unique(genes)
        # Values that are no logarithms may lie far from zero, where single precision is too coarse.
        dtype = np.float32 if dataset.scale == "log" else np.float64
        return cls(dataset, cells, genes, dataset.matrix.take_genes(genes).to_dense(dtype))

    def take(self, rows: Ints, genes: Ints) -> Array:
        return self.values.take(rows, axis=0).take(self.genes.searchsorted(genes), axis=1)

    def scatter(self, rows: Ints, draft: Draft) -> Scatter:
        """Of the draft's pool, about what the draft expects of each cell."""
        labels = self.dataset.labels[rows]
        sizes = np.bincount(labels, minlength=self.dataset.n_labels)
        dtype = self.values.dtype
        levels = draft.levels.astype(dtype)
        weights = ((sizes.clip(1) * np.count_nonzero(sizes)) ** -0.5).astype(dtype)
        covariance = np.zeros((len(draft.pool), len(draft.pool)))
        squares = np.zeros(levels.shape)
        for first in range(0, len(rows), _TILE):
            tile = slice(first, first + _TILE)
            residuals = self.take(rows[tile], draft.pool) - levels[labels[tile]]
            if draft.slopes is not None:
                residuals -= self.dataset.covariates.columns[rows[tile]] @ draft.slopes
            squares += indicators(labels[tile], len(sizes), dtype.type).T @ residuals**2
            residuals *= weights[labels[tile], None]
            covariance += residuals.T @ residuals
        return Scatter(covariance, squares / sizes.clip(1)[:, None], sizes)
