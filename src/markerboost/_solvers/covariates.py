"""The space spanned by a constant and the covariates, which fits project out."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse

from .._types import Array, Floats, Ints

# A direction with less than this share of its variance left is a copy of the others.
REDUNDANT = 1e-9


class Covariates:
    """Factors as level codes, and standardised numeric columns. There may be none of either."""

    def __init__(self, factors: Sequence[Ints], n_levels: Sequence[int], numeric: Floats) -> None:
        n_cells = len(numeric)
        self.factors, self.n_levels, self.numeric = factors, n_levels, numeric
        #: `(columns - means) @ whitening` is orthonormal, without the redundant directions.
        self.whitening: Floats = np.empty((0, 0))
        if not factors and not numeric.size:
            return
        indicators = [
            sparse.csr_array((np.ones(n_cells), codes, np.arange(n_cells + 1)), (n_cells, width))
            for codes, width in zip(factors, n_levels, strict=True)
        ]
        #: Cells × (every level of every factor, then the numeric columns).
        self.columns = sparse.hstack([*indicators, sparse.csr_array(numeric)], format="csr")
        self.means = self.columns.sum(axis=0) / n_cells
        gram = (self.columns.T @ self.columns).toarray()
        scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1))
        self._gram = (gram - n_cells * np.outer(self.means, self.means)) * scale * scale[:, None]
        values, vectors = np.linalg.eigh(self._gram)
        kept = values > REDUNDANT
        self.whitening = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])

    @classmethod
    def of(cls, factors: Sequence[Ints], numeric: Floats) -> Self:
        """From any codes and any numbers."""
        codes = [np.unique(own, return_inverse=True)[1] for own in factors]
        numeric = standardised(numeric) if numeric.size else numeric
        return cls(codes, [int(own.max()) + 1 for own in codes], numeric)

    @property
    def rank(self) -> int:
        return self.whitening.shape[1]

    @property
    def basis(self) -> Floats:
        """Turns a constant 1 and the `columns` into an orthonormal basis, the constant first."""
        basis = np.pad(self.whitening, (1, 0))
        basis[0] = np.append(len(self.numeric) ** -0.5, -self.means @ self.whitening)
        return basis

    def take_rows(self, rows: Array) -> "Covariates":
        """With the same columns, so that sums over different rows can be added."""
        return Covariates(
            [codes[rows] for codes in self.factors], self.n_levels, self.numeric[rows]
        )

    def informative(self) -> Ints:
        """The columns of the covariates that add something to those before them."""
        ends = np.cumsum([*self.n_levels, *[1] * self.numeric.shape[1]])
        ranks = [(np.linalg.eigvalsh(self._gram[:end, :end]) > REDUNDANT).sum() for end in ends]
        adds = np.repeat(np.diff(ranks, prepend=0) > 0, np.diff(ends, prepend=0))
        return np.flatnonzero(adds & (self._gram.diagonal() > REDUNDANT))

    def coordinates(self, centred: Floats) -> Floats:
        """Of a centred vector, in the orthonormal basis."""
        return self.whitening.T @ (self.columns.T @ centred)

    def residual(self, vector: Floats) -> Floats:
        """What a least-squares fit, constant included, leaves of one or several values per cell."""
        vector = centred(vector)
        if self.rank:
            weights = self.whitening @ self.coordinates(vector)
            vector -= self.columns @ weights - self.means @ weights
        return vector


def centred(columns: Floats) -> Floats:
    """Columns minus their means, and exactly zero where a column is constant."""
    shifted = columns - columns[:1]
    shifted -= shifted.mean(axis=0)
    return shifted


def standardised(columns: Floats) -> Floats:
    """Columns with mean 0 and variance 1, or all zero."""
    columns = centred(columns)
    spread = np.sqrt((columns**2).mean(axis=0))
    return columns / np.where(spread > 0, spread, 1.0)
