"""The space spanned by a constant and the covariates, which fits project out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from .._types import Floats, Ints
from .groups import averaging_by, indicators

# A direction with less than this share of its variance left is a copy of the others.
REDUNDANT = 1e-9


@dataclass(frozen=True, eq=False)
class Covariates:
    """Factors as level codes, and standardised numeric columns. There may be none of either."""

    factors: Sequence[Ints]
    n_levels: Sequence[int]
    numeric: Floats  # cells × columns

    @classmethod
    def none(cls, n_cells: int) -> Self:
        return cls([], [], np.empty((n_cells, 0)))

    def take_rows(self, cells: Ints) -> Covariates:
        """With the same columns, so that sums over different cells can be added."""
        factors = [codes[cells] for codes in self.factors]
        return Covariates(factors, self.n_levels, self.numeric[cells])

    @cached_property
    def columns(self) -> sparse.csr_array:
        """Cells × (every level of every factor, then the numeric columns)."""
        levels = map(indicators, self.factors, self.n_levels, strict=True)
        return sparse.hstack([*levels, sparse.csr_array(self.numeric)], format="csr")

    @cached_property
    def means(self) -> Floats:
        return self.columns.sum(axis=0) / len(self.numeric)

    @cached_property
    def _scaled_gram(self) -> tuple[Floats, Floats]:
        """The Gram matrix of the centred columns on a common scale, and each column's factor."""
        gram = (self.columns.T @ self.columns).toarray()
        scale = 1 / np.sqrt(np.maximum(gram.diagonal(), 1))
        gram -= len(self.numeric) * np.outer(self.means, self.means)
        return gram * np.outer(scale, scale), scale

    @cached_property
    def whitening(self) -> Floats:
        """`(columns - means) @ whitening` is orthonormal, without the redundant directions."""
        if not self.factors and not self.numeric.size:
            return np.empty((0, 0))
        gram, scale = self._scaled_gram
        values, vectors = np.linalg.eigh(gram)
        kept = values > REDUNDANT
        return scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])

    @property
    def rank(self) -> int:
        return self.whitening.shape[1]

    @property
    def basis(self) -> Floats:
        """Turns a constant 1 and the `columns` into an orthonormal basis, the constant first."""
        basis = np.pad(self.whitening, (1, 0))
        basis[0] = np.append(len(self.numeric) ** -0.5, -self.means @ self.whitening)
        return basis

    def means_by(self, codes: Ints, n_codes: int) -> Floats:
        """Of the `columns`, in the cells of each code."""
        return (averaging_by(codes, n_codes) @ self.columns).toarray()

    def informative(self) -> Ints:
        """The columns of the covariates that add something to those before them."""
        gram, _ = self._scaled_gram
        ends = np.cumsum([*self.n_levels, *[1] * self.numeric.shape[1]])
        ranks = [(np.linalg.eigvalsh(gram[:end, :end]) > REDUNDANT).sum() for end in ends]
        adds = np.repeat(np.diff(ranks, prepend=0) > 0, np.diff(ends, prepend=0))
        return np.flatnonzero(adds & (gram.diagonal() > REDUNDANT))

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
