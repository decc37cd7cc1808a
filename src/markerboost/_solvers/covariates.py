"""The space spanned by a constant and the covariates, which fits project out."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from .._types import Array, Floats, Ints

# A direction with less than this share of its variance left is a copy of the others.
REDUNDANT = 1e-9


class Covariates:
    """Factors as level codes, and numeric columns (cells × k). There may be none of either."""

    def __init__(self, factors: Sequence[Ints], numeric: Floats) -> None:
        n_cells = len(numeric)
        self.factors = [np.unique(codes, return_inverse=True)[1] for codes in factors]
        self.numeric, self.whitening = numeric, np.empty((0, 0))
        if not factors and not numeric.size:
            return
        self.numeric = standardised(numeric)
        indicators = [
            sparse.csr_array((np.ones(n_cells), codes, np.arange(n_cells + 1)))
            for codes in self.factors
        ]
        #: Cells × (every level of every factor, then the numeric columns).
        self.columns = sparse.hstack([*indicators, sparse.csr_array(self.numeric)], format="csr")
        self.means = self.columns.sum(axis=0) / n_cells
        gram = (self.columns.T @ self.columns).toarray()
        scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1))
        gram -= n_cells * np.outer(self.means, self.means)
        values, vectors = np.linalg.eigh(gram * scale * scale[:, None])
        kept = values > REDUNDANT
        #: `(columns - means) @ whitening` is orthonormal, without the redundant directions.
        self.whitening = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])

    @classmethod
    def none(cls, n_cells: int) -> Self:
        return cls([], np.empty((n_cells, 0)))

    @property
    def rank(self) -> int:
        return self.whitening.shape[1]

    def take_rows(self, rows: Array) -> "Covariates":
        return Covariates([codes[rows] for codes in self.factors], self.numeric[rows])

    def coordinates(self, centred: Floats) -> Floats:
        """Of a centred vector, in the orthonormal basis."""
        return self.whitening.T @ (self.columns.T @ centred)

    def residual(self, vector: Floats) -> Floats:
        """What is left of one value per cell after a least-squares fit, constant included."""
        vector = vector - vector.mean()
        if self.rank:
            weights = self.whitening @ self.coordinates(vector)
            vector -= self.columns @ weights - self.means @ weights
        return vector


def centred(columns: Floats) -> Floats:
    """Columns minus their means, and exactly zero where a column is constant."""
    shifted = columns - columns[:1]
    return shifted - shifted.mean(axis=0)


def standardised(columns: Floats) -> Floats:
    """Columns with mean 0 and variance 1, or all zero."""
    columns = centred(columns)
    spread = np.sqrt((columns**2).mean(axis=0))
    return columns / np.where(spread > 0, spread, 1.0)
