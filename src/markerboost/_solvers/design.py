"""Inner products of genes after centring and covariates, without forming the adjusted matrix.

With `Q` an orthonormal basis of the constant and the covariates, and `L = Q'X` its loadings,
the adjusted inner product of two genes is `x_a'x_b - L_a'L_b`. Sparse data stays sparse.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from .._matrix import Matrix, Moments
from .._types import Bools, Floats, Ints
from .covariates import REDUNDANT, Covariates, centred

# With less variance than this share of its mean square, centring by algebra would lose digits.
_ILL_CONDITIONED = 1e-4
# The size of one pass's result, which every running block holds a copy of.
_VALUES_PER_PASS = 2**22


class Design:
    """The predictors of a fit.

    Attributes
    ----------
    stats
        Moments of the matrix as given, per label.
    norms
        Each gene's sum of squares, about its mean unless `center` is false.
    adjusted
        The same, after the covariates too.
    usable
        Genes that vary, and not only with the covariates.
    level_variances
        Per factor: levels × genes variances within each level.
    """

    def __init__(
        self,
        matrix: Matrix,
        *,
        labels: Ints | None = None,
        covariates: Covariates | None = None,
        center: bool = True,
    ) -> None:
        self.n_cells = n = matrix.shape[0]
        self.covariates = covariates or Covariates.none(n)
        self.center = center
        #: Unadjusted Gram columns by gene. If set, `columns` reads them from here and adds to it.
        self.cache: dict[int, Floats] | None = None
        self._known_grams: dict[int, tuple[Ints, Floats]] = {}

        self.labels = labels = np.zeros(n, np.int64) if labels is None else labels
        self.stats = matrix.moments(labels, int(labels.max()) + 1)
        self.matrix, moments = _well_conditioned(matrix, self.stats, labels)
        self.means = self.stats.sums.sum(axis=0) / n
        self.counts = self.stats.counts.sum(axis=0, dtype=np.int32)
        self._label_sums = moments.sums
        self._sums = sums = moments.sums.sum(axis=0)
        #: The means of `matrix`, in which genes far from zero have been shifted.
        self.centres = sums / n
        varies = self.stats.highs > self.stats.lows
        self.norms = np.where(varies, moments.squares.sum(axis=0) - sums**2 / n, 0.0)

        self.level_variances: list[Floats] = []
        self._covariate_loadings = self._load_covariates()
        self._loadings = np.column_stack([sums / np.sqrt(n), self._covariate_loadings.T])
        self._signed_loadings = self._loadings
        if not center:
            # The means are projected out all the same, for accuracy, and then added back.
            self._signed_loadings = np.column_stack([self._loadings, -np.sqrt(n) * self.means])
            self._loadings = np.column_stack([self._loadings, np.sqrt(n) * self.means])
            self.norms += n * self.means**2
        self.spreads = np.sqrt(self.norms / n)
        self.adjusted = self.norms - (self._covariate_loadings**2).sum(axis=0)
        self.usable: Bools = varies & (self.adjusted > REDUNDANT * self.norms)

    def correlate(self, targets: Floats) -> Floats:
        """Targets × genes inner products with cells × targets vectors. One pass."""
        residuals = np.column_stack([self.covariates.residual(y) for y in centred(targets).T])
        products = self.matrix.products(residuals)
        if not self.center:
            products += np.outer(targets.sum(axis=0), self.means)
        return products

    def correlate_label(self, label: int) -> tuple[Floats, Floats | None]:
        """The same for a label's 0/1 indicator, with no pass, and what covariates leave of it."""
        share = self.stats.sizes[label] / self.n_cells
        products = self._label_sums[label] - share * self._sums
        if not self.covariates.rank:
            return products, None
        indicator = (self.labels == label) - share
        products -= self.covariates.coordinates(indicator) @ self._covariate_loadings
        return products, self.covariates.residual(indicator)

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
                    grams[key] = gram if len(genes) == len(old) else gram[places[:, None], places]
        new = {key: genes for key, genes in sets.items() if key not in grams}
        if new:
            for (key, genes), gram in zip(
                new.items(), self.matrix.grams([*new.values()]), strict=True
            ):
                grams[key] = gram - self._explained(genes, genes)
                known[key] = genes, grams[key]
        return grams

    def products(self, fits: Sequence[tuple[Ints, Floats]], onto: Ints) -> Floats:
        """Fits × `onto` inner products, each fit being genes among `onto` and their weights."""
        genes, members = np.unique(np.concatenate([fit[0] for fit in fits]), return_inverse=True)
        owners = np.repeat(np.arange(len(fits)), [len(fit[0]) for fit in fits])
        weights = sparse.csr_array(
            (np.concatenate([fit[1] for fit in fits]), (members, owners)), (len(genes), len(fits))
        )
        products = self._products(genes, weights, onto)
        products -= (weights.T @ self._signed_loadings[genes]) @ self._loadings[onto].T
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
        return self._products(genes, sparse.eye_array(len(genes), format="csr"), onto)

    def _products(self, genes: Ints, weights: sparse.csr_array, onto: Ints) -> Floats:
        matrix, places = self.matrix.take_genes(onto), np.searchsorted(onto, genes)
        out = np.empty((weights.shape[1], len(onto)))
        width = max(_VALUES_PER_PASS // len(onto) // 64, 1) * 64
        for start in range(0, len(out), width):
            part = weights[:, start : start + width]
            used = np.flatnonzero(np.diff(part.indptr))
            out[start : start + width] = matrix.gram_products(places[used], part[used].toarray())
        return out

    def _explained(self, rows: Ints, columns: Ints) -> Floats:
        return self._signed_loadings[rows] @ self._loadings[columns].T

    def _load_covariates(self) -> Floats:
        covariates, sums = self.covariates, []
        for codes in covariates.factors:
            levels = self.matrix.moments(codes, int(codes.max()) + 1)
            sizes = levels.sizes[:, None]
            sums.append(levels.sums)
            spread = levels.squares - levels.sums**2 / sizes
            self.level_variances.append(spread / np.maximum(sizes - 1, 1))
        if covariates.numeric.size:
            sums.append(self.matrix.products(covariates.numeric))
        if not sums:
            return np.empty((0, len(self._sums)))
        return covariates.whitening.T @ (np.vstack(sums) - np.outer(covariates.means, self._sums))


def _well_conditioned(matrix: Matrix, stats: Moments, labels: Ints) -> tuple[Matrix, Moments]:
    """Move genes that lie far from zero next to it. Centred fits do not notice a shift."""
    n_cells = matrix.shape[0]
    squares = stats.squares.sum(axis=0)
    far = squares - stats.sums.sum(axis=0) ** 2 / n_cells < _ILL_CONDITIONED * squares
    far &= stats.counts.sum(axis=0) == n_cells
    if not far.any():
        return matrix, stats
    matrix = matrix.shifted(np.where(far, stats.highs, 0.0))
    return matrix, matrix.moments(labels, len(stats.sizes))
