"""The classifier: a linear discriminant of cells that are scaled to one length.

It describes each group by its genes' means and a shared covariance. Such a description holds for
any subset of the genes as it stands, and takes no iteration to fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import softmax

from ..._solvers.groups import averaging_by, pair_distances
from ..._types import Array, Bools, Floats, Ints
from .geometry import leading_directions

type Values = Array | sparse.csr_array  # cells × genes

_RANK = 15  # of the covariance beyond its diagonal
_RIDGE = 0.25  # added to each gene's variance, as a share of the median variance
# Among fewer genes than this, a cell's length says more of its type than of its depth.
_FEW_GENES = 32
_TEMPERATURES = np.geomspace(0.8, 5, 16)
_BRIER_SLACK = 0.001
_SCATTER_POWER = 0.7  # below 1, since scaling a noisy cell has already shrunk its margins


@dataclass(frozen=True)
class Classifier:
    """What the training cells say about the groups. The covariance is `diag(noise) + FF'`."""

    means: Floats  # groups × genes
    variances: Floats  # groups × genes
    noise: Floats  # per gene
    factors: Floats  # F: genes × rank
    sizes: Ints  # training cells per group
    temperature: float  # divides the margins, since expression has heavier tails than a Gaussian
    n_core: int  # the first genes, which label a query. The others stand in for any that it lacks
    # Genes × groups weights and then a row of biases, which a model of format 1 was trained with.
    # They give the probabilities of a query that is not shifted.
    softmax: Floats | None = None

    def genes_to_use(self, present: Bools) -> Ints:
        return np.flatnonzero(present)[: self.n_core]

    def core(self) -> Self:
        return self.take_genes(np.arange(self.n_core))

    def take_genes(self, genes: Ints) -> Self:
        """A classifier that uses all of these genes, and no others."""
        # The errors that the temperature allows for add up over the genes.
        signal = self.means.var(axis=0) / self.noise
        share = min(signal[genes].sum() / (signal[: self.n_core].sum() or 1.0), 1.0)
        return replace(
            self,
            means=self.means[:, genes],
            variances=self.variances[:, genes],
            noise=self.noise[genes],
            factors=self.factors[genes],
            temperature=min(self.temperature ** (share**0.25), self.temperature),
            n_core=len(genes),
            softmax=None if self.softmax is None else self._softmax_on(self.softmax, genes),
        )

    def _softmax_on(self, softmax: Floats, genes: Ints) -> Floats:
        """Each other gene is taken at its least-squares prediction from these."""
        centre = self.means.mean(axis=0)
        total = np.diag(self.noise) + self.factors @ self.factors.T + np.cov(self.means.T, ddof=0)
        weights = np.linalg.solve(total[np.ix_(genes, genes)], total[genes] @ softmax[:-1])
        return np.vstack([weights, softmax[-1] + centre @ softmax[:-1] - centre[genes] @ weights])

    @cached_property
    def unit(self) -> float:
        """The size of a typical value that is not zero."""
        return _unit(self.means, self.variances)

    @cached_property
    def detection(self) -> Floats:
        """Groups × genes: about the share of cells in which a gene is not zero."""
        return self.means**2 / np.maximum(self.means**2 + self.variances, 1e-300)

    def discriminant(self) -> Discriminant:
        damping = _damping(self.means, self.variances)
        lengths = np.sqrt((self.means**2 + self.variances).sum(axis=1) + damping)
        scales = (lengths.mean() / lengths)[:, None]
        scaled = replace(self, means=self.means * scales, variances=self.variances * scales**2)
        return Discriminant(scaled, float(lengths.mean()), damping)


class CellScores(NamedTuple):
    margins: Floats  # cells × groups log likelihoods, up to a constant per cell
    best: Ints
    scales: Floats  # that bring the cells to the common length
    scatter: Floats  # the squared distance from the best group over the usual one, at least 1


@dataclass(frozen=True)
class Discriminant:
    """A classifier that is ready to score cells with exactly its genes."""

    groups: Classifier  # in the units of cells that are scaled to `length`
    length: float
    damping: float  # added to each cell's squared length

    def scales(self, values: Values) -> Floats:
        """What brings each cell to the common length. That removes most of the effect of depth."""
        return self.length / np.sqrt(_squared_lengths(values) + self.damping)

    @cached_property
    def weights(self) -> Floats:
        """Genes × groups: the inverse covariance, by the Woodbury identity, times the means."""
        groups = self.groups
        plain = (groups.means - groups.means.mean(axis=0)).T / groups.noise[:, None]
        factors = groups.factors / groups.noise[:, None]
        inner = np.eye(factors.shape[1]) + groups.factors.T @ factors
        return plain - factors @ np.linalg.solve(inner, groups.factors.T @ plain)

    @cached_property
    def errors(self) -> Floats:
        """Per group: what the sampling error of its means adds to a squared distance from them."""
        return (self.groups.variances / self.groups.noise).sum(axis=1) / self.groups.sizes

    @cached_property
    def bias(self) -> Floats:
        groups = self.groups
        midpoints = (groups.means + groups.means.mean(axis=0)) / 2
        return self.errors / 2 - (midpoints * self.weights.T).sum(axis=1)

    @cached_property
    def separations(self) -> Floats:
        """Groups × groups squared Mahalanobis distances."""
        gram = (self.groups.means - self.groups.means.mean(axis=0)) @ self.weights
        return pair_distances(gram).clip(0)

    @cached_property
    def spreads(self) -> Floats:
        """Groups × groups: in the row's cells, the standard deviation of its lead on the column."""
        weights, variances = self.weights, self.groups.variances
        squares = variances @ weights**2
        independent = squares + squares.diagonal()[:, None] - 2 * (variances * weights.T) @ weights
        shared = self.groups.factors.T @ weights
        return np.sqrt((independent + pair_distances(shared.T @ shared)).clip(0))

    def margins(self, values: Values, scales: Floats) -> Floats:
        return scales[:, None] * (values @ self.weights) + self.bias

    def score(self, values: Values) -> CellScores:
        groups = self.groups
        squares = _squared_lengths(values)
        scales = self.length / np.sqrt(squares + self.damping)
        margins = self.margins(values, scales)
        best = margins.argmax(axis=1)
        products = own_products(values, groups.means, best)
        distances = (
            scales**2 * squares - 2 * scales * products + _squared_lengths(groups.means)[best]
        )
        usual = np.maximum(groups.variances.sum(axis=1), groups.noise.sum() / 2)
        return CellScores(margins, best, scales, np.maximum(distances / usual[best], 1.0))

    def probabilities(self, scores: CellScores, drift: float = 0.0) -> Floats:
        """A cell that is noisier than the training cells, as at low depth, is less certain.

        `drift` is how far a shift may have carried cells, as a share of the way between any groups.
        """
        noisy = self.groups.temperature * scores.scatter[:, None] ** _SCATTER_POWER
        drifted = self.groups.temperature + drift**2 * self.separations[scores.best]
        # Low depth shows as both, and must count once.
        temperatures = np.maximum(noisy, drifted)
        leads = scores.margins - scores.margins.max(axis=1, keepdims=True)
        return softmax(leads / temperatures, axis=1)


def fit_classifier(values: Array, labels: Ints, n_core: int | None = None) -> Classifier:
    """From dense cells × genes values, and labels from 0 up of which none is absent.

    Genes after the first `n_core` are described too, but change nothing about those before them.
    """
    n_core = n_core or values.shape[1]
    core = slice(n_core)
    sizes = np.bincount(labels)
    average = averaging_by(labels, len(sizes))
    means = average @ values[:, core]
    variances = average @ np.square(values[:, core], dtype=np.float64) - means**2
    lengths = np.sqrt(_squared_lengths(values[:, core]) + _damping(means, variances))
    group_lengths = (average @ lengths**-2.0) ** -0.5

    residuals = values * (group_lengths.mean() / lengths)[:, None].astype(values.dtype)
    means = average @ residuals
    residuals -= means.astype(values.dtype)[labels]
    variances = average @ residuals**2
    noise, factors = _covariance(residuals, labels, means, variances, core)

    # Stored as if each group had kept its length, so that any genes can be scaled in the same way.
    scales = (group_lengths / group_lengths.mean())[:, None]
    classifier = Classifier(means * scales, variances * scales**2, noise, factors, sizes, 1, n_core)
    discriminant = classifier.core().discriminant()
    margins = discriminant.margins(values[:, core], discriminant.scales(values[:, core]))
    # As if each cell had been left out of its group's means.
    pull = (residuals[:, core] ** 2 @ (1 / noise[core])) / (sizes[labels] - 1).clip(1)
    margins[np.arange(len(labels)), labels] -= pull
    return replace(classifier, temperature=_temperature(margins, labels))


def _covariance(
    residuals: Array, labels: Ints, means: Floats, variances: Floats, core: slice
) -> tuple[Floats, Floats]:
    """The noise and the factors. A group weighs as the root of its size."""
    sizes = np.bincount(labels)
    shares = np.sqrt(sizes) / np.sqrt(sizes).sum()
    pooled = shares @ variances
    # The floor is for genes that do not vary within groups, or not at all.
    floor = 1e-3 * (pooled + means.var(axis=0))[core].mean() or 1.0
    noise = pooled + _RIDGE * np.median(pooled[core]) + floor

    whitened = np.multiply(residuals, np.sqrt(shares / sizes)[labels, None], dtype="f4")
    whitened /= np.sqrt(noise).astype("f4")
    singular, directions = leading_directions(whitened[:, core], _RANK)
    # Independent genes would reach this eigenvalue, the edge of the Marchenko-Pastur law.
    edge = (pooled / noise)[core].mean() * (1 + np.sqrt(len(directions) / len(labels))) ** 2
    real = singular**2 > max(edge, 1e-6)
    loadings = whitened.T @ (whitened[:, core] @ directions[:, real].astype("f4"))
    factors = loadings * np.sqrt(singular[real] ** 2 - edge) / singular[real] ** 2
    return noise, factors * np.sqrt(noise)[:, None]


def _temperature(margins: Floats, labels: Ints) -> float:
    """By the Brier score. The log loss would follow the few cells whose label is wrong."""
    weights = np.bincount(labels)[labels] ** -0.5
    # Groups × cells in single precision, which NumPy's `exp` and sums are several times faster on.
    leads = np.ascontiguousarray((margins - margins.max(axis=1, keepdims=True)).T, "f4")
    losses = []
    for temperature in _TEMPERATURES.tolist():
        errors = softmax(leads / temperature, axis=0)
        errors[labels, np.arange(len(labels))] -= 1
        losses.append((errors**2).sum(axis=0) @ weights)
    # Groups that lie far apart are labelled well at any temperature, and a query may be harder.
    good = np.array(losses) <= min(losses) + _BRIER_SLACK * weights.sum()
    return float(_TEMPERATURES[good].max())


def _squared_lengths(values: Values) -> Floats:
    if isinstance(values, sparse.csr_array):
        return _row_sums(values, values.data**2)
    return np.einsum("ij,ij->i", values, values, dtype=np.float64)


def own_products(values: Values, rows: Floats, chosen: Ints) -> Floats:
    """Each cell's inner product with its chosen row."""
    if isinstance(values, sparse.csr_array):
        places = (chosen * rows.shape[1]).repeat(np.diff(values.indptr)) + values.indices
        return _row_sums(values, values.data * rows.ravel()[places])
    return np.einsum("ij,ij->i", values, rows[chosen])


def _row_sums(pattern: sparse.csr_array, data: Floats) -> Floats:
    # SciPy's elementwise operations would first sort each row.
    return sparse.csr_array((data, pattern.indices, pattern.indptr), pattern.shape).sum(axis=1)


def _unit(means: Floats, variances: Floats) -> float:
    squares = (means**2 + variances).mean()
    # The second bound is for values about zero, such as z-scores.
    return float(squares / max(np.abs(means).mean(), 0.1 * np.sqrt(squares))) if squares else 1.0


def _damping(means: Floats, variances: Floats) -> float:
    return _FEW_GENES / means.shape[1] * _unit(means, variances) ** 2
