"""Inner products of genes after centring and covariates, without forming the adjusted matrix.

With `Q` an orthonormal basis of the constant and the covariates, and `L = Q'X` its loadings,
the adjusted inner product of two genes is `x_a'x_b - L_a'L_b`. Sparse data stays sparse.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numba import njit
from scipy import sparse

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .covariates import REDUNDANT, Covariates
from .sums import Sums, take_sums, well_conditioned

# The size of one pass's result, which every running block holds a copy of.
_VALUES_PER_PASS = 2**22
# A Gram matrix multiplies zeros too. So many of its products cost a fit as much as a stored value.
_GRAM_PER_VALUE = 2000
_VECTORS_PER_PASS = 2**11  # their weights are a dense table


class HeadStart(NamedTuple):
    """Genes whose Gram matrix is known already, and a fit whose inner products are."""

    genes: Ints
    members: Ints
    weights: Floats
    length: float  # the fit's inner product with itself
    products: Floats  # with the genes of the target


class Design:
    """The predictors of a fit, with its labels and its continuous targets.

    Attributes
    ----------
    matrix, centres
        The matrix, in which genes far from zero have been shifted, and its means.
    stats, means, counts
        Moments of the matrix as given, per label; its means; its non-zero values per gene.
    label_sums, covariate_loadings
        Of the matrix: its sums per label, and its coordinates in the covariates' basis.
    values, origins
        The continuous targets are their sum: the first stay near zero, for accuracy.
    norms, spreads
        Each gene's sum of squares and its root mean square, about its mean if `center`.
    adjusted
        The sum of squares after the covariates too.
    usable
        Genes that vary, and not only with the covariates.
    level_variances
        Per factor: levels × genes variances within each level.
    cache
        Unadjusted Gram columns by gene. If set, `columns` reads them from here and adds to it.
    head_starts
        Per target, what was worked out elsewhere.
    """

    def __init__(
        self, matrix: Matrix, sums: Sums, labels: Ints, covariates: Covariates, values: Floats,
        center: bool, origins: Floats,
    ) -> None:  # fmt: skip
        self.matrix, self.labels, self.covariates = matrix, labels, covariates
        self.values, self.origins, self.center = values, origins, center
        self.n_cells = n = matrix.shape[0]
        self.cache: dict[int, Floats] | None = None
        self.head_starts: dict[int, HeadStart] = {}
        self._known_grams: dict[int, tuple[Ints, Floats]] = {}

        self.stats, self.label_sums = sums.stats, sums.shifted.sums
        self._sums = totals = sums.shifted.sums.sum(axis=0)
        self.centres = totals / n
        self.means = self.centres if sums.shifted is sums.stats else self.stats.sums.sum(axis=0) / n
        self.counts = self.stats.counts.sum(axis=0, dtype=np.int32)
        varies = self.stats.highs > self.stats.lows
        self.norms = np.maximum(sums.shifted.squares.sum(axis=0) - totals**2 / n, 0.0) * varies

        n_numeric = covariates.numeric.shape[1]
        self._value_products = sums.products[n_numeric:]
        self.level_variances = [_variances(*level[:3]) for level in sums.levels]
        # A row per gene, or each `take` of some genes would first copy them all.
        self._loadings = totals[:, None] / np.sqrt(n)
        if covariates.rank:
            raw = [totals, *(level.sums for level in sums.levels), sums.products[:n_numeric]]
            self._loadings = np.vstack(raw).T @ covariates.basis
        self.covariate_loadings = own = self._loadings[:, 1:].T
        self._signed_loadings = self._loadings
        if not center:
            # The means are projected out all the same, for accuracy, and then added back.
            self._signed_loadings = np.column_stack([self._loadings, -np.sqrt(n) * self.means])
            self._loadings = np.column_stack([self._loadings, np.sqrt(n) * self.means])
            self.norms += n * self.means**2
        self.spreads = np.sqrt(self.norms / n)
        self.adjusted = self.norms - np.einsum("kj,kj->j", own, own)
        self.usable: Bools = varies & (self.adjusted > REDUNDANT * self.norms)

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        *,
        labels: Ints | None = None,
        covariates: Covariates | None = None,
        values: Floats | None = None,
        center: bool = True,
    ) -> Self:
        """Take the sums: one pass, and one more for each factor and for numbers per cell."""
        nothing = np.empty((matrix.shape[0], 0))
        labels = np.zeros(len(nothing), np.int64) if labels is None else labels
        covariates = covariates or Covariates([], [], nothing)
        values = nothing if values is None else values
        stats = matrix.moments(labels, int(labels.max()) + 1)
        matrix = well_conditioned(matrix, stats)
        origins, values = values[0], values - values[0]
        sums = take_sums(matrix, stats, labels, covariates, values)
        return cls(matrix, sums, labels, covariates, values, center, origins)

    def correlate_values(self, column: int) -> tuple[Floats, Floats]:
        """Every gene's inner product with a continuous target, and what covariates leave of it."""
        values = np.ascontiguousarray(self.values[:, column])
        mean = values.mean()
        products = self._value_products[column] - mean * self._sums
        if not self.center:
            values = values + self.origins[column]
            return products + values.sum() * self.means, values
        if self.covariates.rank:
            products -= self.covariates.coordinates(values - mean) @ self.covariate_loadings
        return products, self.covariates.residual(values)

    def correlate_label(self, label: int) -> tuple[Floats, Floats | None]:
        """The same for a label's 0/1 indicator. Without covariates, the second is `None`."""
        if not self.covariates.rank:
            return self.label_products(label), None
        return self.label_products(label), self.covariates.residual((self.labels == label) * 1.0)

    def label_products(self, labels: int | slice) -> Floats:
        """Every gene's inner product with the indicators of some labels, after the covariates."""
        products = np.multiply.outer(-self.stats.sizes[labels] / self.n_cells, self._sums)
        products += self.label_sums[labels]
        if self.covariates.rank:
            products -= self.label_coordinates[labels] @ self.covariate_loadings
        return products

    @cached_property
    def label_covariates(self) -> Floats:
        """Labels × the columns of the covariates: their means."""
        sizes = self.stats.sizes
        members = sparse.eye_array(len(sizes), format="csr")[self.labels]
        return (members.T @ self.covariates.columns).toarray() / sizes.clip(1)[:, None]

    @cached_property
    def label_coordinates(self) -> Floats:
        """Of each label's indicator, in the covariates' basis."""
        gaps = self.label_covariates - self.covariates.means
        return self.stats.sizes[:, None] * gaps @ self.covariates.whitening

    def grams(self, sets: Mapping[int, Ints]) -> dict[int, Floats]:
        """The Gram matrix of each sorted set of genes.

        One pass, or none if each set lies within the last one asked for under its key.
        """
        known, grams = self._known_grams, {}
        for key, genes in sets.items():
            if key in known:
                old, gram = known[key]
                places = old.searchsorted(genes)
                if (
                    len(genes) <= len(old)
                    and old.take(places, mode="clip").tobytes() == genes.tobytes()
                ):
                    grams[key] = (
                        gram if len(genes) == len(old) else gram.take(places, 0).take(places, 1)
                    )
        new = {key: genes for key, genes in sets.items() if key not in grams}
        if new:
            for (key, genes), gram in zip(
                new.items(), self.matrix.grams([*new.values()]), strict=True
            ):
                grams[key] = gram - self._explained(genes, genes)
                known[key] = genes, grams[key]
        return grams

    def cheap_gram_size(self, genes: Ints) -> float:
        """How many genes have a Gram matrix for the cost of the usual passes over these."""
        return float(_GRAM_PER_VALUE * self.counts[genes].sum(dtype=np.int64) / self.n_cells) ** 0.5

    def give_head_start(
        self, key: int, genes: Ints, gram: Floats, members: Ints, weights: Floats, onto: Ints,
        products: Floats,
    ) -> None:  # fmt: skip
        """Take unadjusted inner products: among `genes`, and of a fit with the genes `onto`.

        Those are the fit's `members`, then the genes of the target.
        """
        self._known_grams[key] = genes, gram - self._explained(genes, genes)
        products = products - self._explained(members, onto, weights)
        length = float(weights @ products[: len(members)])
        self.head_starts[key] = HeadStart(genes, members, weights, length, products[len(members) :])

    def products(self, fits: Sequence[tuple[Ints, Floats]], onto: Ints) -> Floats:
        """Fits × `onto` inner products, each fit being genes among `onto` and their weights."""
        products = np.empty((len(fits), len(onto)))
        for part in _passes(len(fits), onto):
            genes, weights = side_by_side(fits[part])
            products[part] = self._products(genes, weights, onto)
            products[part] -= self._explained(genes, onto, weights)
        return products

    def columns(self, genes: Ints, onto: Ints) -> Floats:
        """`genes` × `onto` inner products, for genes among `onto`."""
        if self.cache is None:
            columns = self._columns(genes, onto)
        else:
            new = np.array([gene for gene in genes.tolist() if gene not in self.cache], np.int64)
            everything = np.arange(len(self.norms))
            self.cache.update(zip(new.tolist(), self._columns(new, everything), strict=True))
            columns = np.array([self.cache[gene][onto] for gene in genes.tolist()])
        columns -= self._explained(genes, onto)
        return columns

    def by_spread(self, genes: Ints) -> Ints:
        """An order for iterative solvers that the data set, and not the order of the genes."""
        return genes[np.argsort(-self.norms[genes], kind="stable")]

    def to_csc(self, genes: Ints, dtype: type = np.float64) -> sparse.csc_array:
        """Columns of `matrix` in memory."""
        return self.matrix.take_genes(genes).to_csc(self.counts[genes], dtype)

    def all_columns(self) -> dict[int, Floats]:
        """A `cache` that holds every gene."""
        n_genes = len(self.norms)
        gram = np.empty((n_genes, n_genes))
        for genes in np.array_split(np.arange(n_genes), -(-n_genes // 128)):
            first, after = genes[0], genes[-1] + 1
            gram[first:after, first:] = self._columns(genes, np.arange(first, n_genes))
            gram[after:, first:after] = gram[first:after, after:].T
        return dict(enumerate(gram))

    def _columns(self, genes: Ints, onto: Ints) -> Floats:
        columns = np.empty((len(genes), len(onto)))
        for part in _passes(len(genes), onto):
            columns[part] = self._products(genes[part], np.eye(len(genes[part])), onto)
        return columns

    def _products(self, genes: Ints, weights: Floats, onto: Ints) -> Floats:
        if 4 * len(onto) > 3 * len(self.norms):
            # Leaving out a few genes while reading costs more than it saves.
            return self.matrix.gram_dot(genes, weights).take(onto, axis=1)
        return self.matrix.take_genes(onto).gram_dot(onto.searchsorted(genes), weights)

    def _explained(self, rows: Ints, columns: Ints, weights: Floats | None = None) -> Floats:
        """What adjusting takes from the inner products of `rows`, or of fits made of them."""
        left = self._signed_loadings.take(rows, axis=0)
        # With a single loading, `@` and plain indexing are several times slower.
        return np.dot(
            left if weights is None else weights.T @ left, self._loadings.take(columns, axis=0).T
        )


def side_by_side(fits: Sequence[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """The genes of any fit, and genes × fits weights."""
    genes, rows = np.unique(np.concatenate([own for own, _ in fits]), return_inverse=True)
    table = np.zeros((len(genes), len(fits)))
    columns = np.repeat(np.arange(len(fits)), [len(own) for own, _ in fits])
    table[rows, columns] = np.concatenate([weights for _, weights in fits])
    return genes, table


@njit(nogil=True, cache=True, error_model="numpy")
def _variances(sizes: Ints, sums: Floats, squares: Floats) -> Floats:
    variances = np.empty_like(sums)
    for k, size in enumerate(sizes):
        for j in range(sums.shape[1]):
            variances[k, j] = (squares[k, j] - sums[k, j] ** 2 / max(size, 1)) / max(size - 1, 1)
    return variances


def _passes(n_vectors: int, onto: Ints) -> list[slice]:
    width = min(max(_VALUES_PER_PASS // len(onto) // 64, 1) * 64, _VECTORS_PER_PASS)
    return [slice(start, start + width) for start in range(0, n_vectors, width)]
