"""The genes of a set of cells after centring and covariates, without forming the adjusted matrix.

With `Q` an orthonormal basis of the constant and the covariates, and `L = Q'X` its loadings,
the adjusted inner product of two genes is `x_a'x_b - L_a'L_b`. Sparse data stay sparse.
"""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from .._matrix import Moments
from .._types import Array, Bools, Floats, Ints
from .covariates import REDUNDANT
from .dataset import Dataset
from .sums import Sums, find_offsets, shifted, take_sums


class Design:
    """The predictors of a fit. Arrays run over genes, unless they are said not to.

    Attributes
    ----------
    dataset
        The cells of this design alone.
    matrix, centres
        The matrix less the offsets of genes that lie far from zero, and its means.
    present, labels
        The labels of the data set that the sums have a row for, and each cell's row.
    stats, means, counts
        Of the matrix as given: its moments by those rows, its means, and its non-zero values.
    label_sums, covariate_loadings
        Of `matrix`: its sums by those rows, and its coordinates in the covariates' basis.
    norms, spreads
        The sum of squares and the root mean square, about the mean if the data set is centred.
    adjusted
        The sum of squares after the covariates too.
    usable
        Whether the gene varies, and not only with the covariates.
    """

    def __init__(self, dataset: Dataset, sums: Sums, offsets: Floats | None) -> None:
        self.dataset = dataset
        self.matrix = shifted(dataset.matrix, offsets)
        self.covariates = dataset.covariates
        self.n_cells = n = len(dataset.labels)
        self.present = sums.labels
        self.stats = sums.stats
        self.label_sums = sums.shifted.sums
        self._sums = sums
        self._offsets = offsets

        self._totals = self.label_sums.sum(axis=0)
        self.centres = self._totals / n
        self.means = self.centres if offsets is None else self.centres + offsets
        self.counts = self.stats.counts.sum(axis=0, dtype=np.int32)
        varies = self.stats.highs > self.stats.lows
        scatter = sums.shifted.squares.sum(axis=0) - self._totals**2 / n
        self.norms = np.maximum(scatter, 0.0) * varies

        # Genes × basis vectors, so that taking some genes reads whole rows.
        self._loadings = self._totals[:, None] / np.sqrt(n)
        if self.covariates.rank:
            numeric = sums.products[: self.covariates.numeric.shape[1]]
            rows = [self._totals, *(level.sums for level in sums.levels), numeric]
            self._loadings = np.vstack(rows).T @ self.covariates.basis
        self.covariate_loadings = self._loadings[:, 1:].T
        self._signed_loadings = self._loadings
        if not dataset.center:
            # The means are projected out all the same, for accuracy, and then added back.
            self._signed_loadings = np.column_stack([self._loadings, -np.sqrt(n) * self.means])
            self._loadings = np.column_stack([self._loadings, np.sqrt(n) * self.means])
            self.norms += n * self.means**2
        self.spreads = np.sqrt(self.norms / n)
        explained = np.einsum("kj,kj->j", self.covariate_loadings, self.covariate_loadings)
        self.adjusted = self.norms - explained
        self.usable: Bools = varies & (self.adjusted > REDUNDANT * self.norms)

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """For cells that all have a label."""
        labels = [np.arange(dataset.n_labels)]
        [sums] = take_sums([dataset], labels, None)
        if (offsets := find_offsets(sums.stats)) is not None:
            [sums] = take_sums([dataset], labels, offsets)
        return cls(dataset, sums, offsets)

    @cached_property
    def labels(self) -> Ints:
        return self.present.searchsorted(np.arange(self.dataset.n_labels))[self.dataset.labels]

    @cached_property
    def totals(self) -> tuple[Array, Floats, Floats]:
        """The counts, sums and squares of `stats` over all cells."""
        return self.counts, self.stats.sums.sum(axis=0), self.stats.squares.sum(axis=0)

    @cached_property
    def unlogged_totals(self) -> tuple[Array, Floats, Floats]:
        stats = self.stats
        return self.counts, stats.unlogged_sums.sum(axis=0), stats.unlogged_squares.sum(axis=0)

    @cached_property
    def variances(self) -> Floats:
        """After the covariates."""
        return self.adjusted / (self.n_cells - self.covariates.rank)

    @cached_property
    def level_variances(self) -> list[Floats]:
        """Per factor: levels × genes variances within each level."""
        return list(map(_variances, self._sums.levels))

    @cached_property
    def label_covariates(self) -> Floats:
        """Labels × the columns of the covariates: their means."""
        return self.covariates.means_by(self.labels, len(self.present))

    @cached_property
    def label_coordinates(self) -> Floats:
        """Of each label's indicator, in the covariates' basis."""
        gaps = self.label_covariates - self.covariates.means
        return self.stats.sizes[:, None] * gaps @ self.covariates.whitening

    @cached_property
    def unlogged_loadings(self) -> Floats:
        """The `covariate_loadings` of the values before the logarithm, if there was one."""
        if self.dataset.scale != "log":
            return self.covariate_loadings
        rows = self._sums.unlogged[: len(self.covariates.means)]
        return self.covariates.basis[:, 1:].T @ np.vstack([self.unlogged_totals[1], rows])

    def rows_of(self, labels: Bools) -> Ints:
        """The rows of the sums that a mask over the data set's labels picks."""
        return np.flatnonzero(labels[self.present])

    def label_products(self, groups: sparse.csr_array | None = None) -> Floats:
        """Every gene's inner products with the indicators of the labels, after the covariates.

        `groups` has ones for the labels that each of several other indicators stands for.
        """
        if groups is None:
            groups = sparse.eye_array(len(self.present), format="csr")
        products = groups @ self.label_sums
        products -= np.multiply.outer(groups @ self.stats.sizes, self.centres)
        if self.covariates.rank:
            products -= groups @ self.label_coordinates @ self.covariate_loadings
        return products

    def value_products(self, column: int) -> Floats:
        """Every gene's inner product with a continuous target, after the covariates."""
        values = self.dataset.values[:, column]
        mean = values.mean()
        row = self.covariates.numeric.shape[1] + column
        products = self._sums.products[row] - mean * self._totals
        if not self.dataset.center:
            return products + values.sum() * self.means
        if self.covariates.rank:
            products -= self.covariates.coordinates(values - mean) @ self.covariate_loadings
        return products

    def unlogged_value_products(self, column: int) -> Floats:
        """The same for the values before their logarithm."""
        values = self.dataset.values[:, column]
        products = self._sums.unlogged[column - self.dataset.values.shape[1]]
        products = products - values.mean() * self.unlogged_totals[1]
        if self.covariates.rank:
            products -= self.covariates.coordinates(values - values.mean()) @ self.unlogged_loadings
        return products

    def explained(self, rows: Ints, columns: Ints, weights: Floats | None = None) -> Floats:
        """What adjusting takes from the inner products of two sets of genes.

        With genes × fits `weights`, the rows are those of the fits.
        """
        left = self._signed_loadings.take(rows, axis=0)
        if weights is not None:
            left = weights.T @ left
        # With a single loading, `@` and plain indexing are several times slower.
        return np.dot(left, self._loadings.take(columns, axis=0).T)

    def loadings(self, genes: Ints) -> tuple[Floats, Floats]:
        """`left @ right.T` is what `explained` gives for these genes, in less room."""
        return self._signed_loadings.take(genes, axis=0), self._loadings.take(genes, axis=0)

    def by_spread(self, genes: Ints) -> Ints:
        """An order for iterative solvers that depends on the values, not on the genes' order."""
        return genes[np.argsort(-self.norms[genes], kind="stable")]

    def to_csc(self, genes: Ints, dtype: type = np.float64) -> sparse.csc_array:
        """Columns of `matrix` in memory."""
        return self.matrix.take_genes(genes).to_csc(self.counts[genes], dtype)


def _variances(moments: Moments) -> Floats:
    sizes = moments.sizes[:, None]
    return (moments.squares - moments.sums**2 / sizes.clip(1)) / (sizes - 1).clip(1)
