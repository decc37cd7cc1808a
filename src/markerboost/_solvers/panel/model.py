"""The model that a panel is chosen by: normal groups with one covariance.

A set of genes puts a squared Mahalanobis distance `d` between each pair of groups, and a gene adds
to `d` only what the genes before it do not explain. A group's odds of being mistaken are the sum of
`1 / (1 + d)` over its neighbours. That tail is heavy because real cells drop out far more often
than normal ones would.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from ..._matrix.jit import kernel
from ..._types import Bools, Floats, Ints
from ..groups import variance_floor

# Estimates from more genes need more shrinkage: a ridge per gene of the budget, up to a limit.
_RIDGE = 0.005
_MOST_RIDGE = 1.0
# How far a gene's variance in the two groups at hand replaces the pooled one.
_PAIR_VARIANCE = 0.8
# Each group's variance is shrunk by adding so many cells with the pooled one.
_PRIOR_CELLS = 10


class Scatter(NamedTuple):
    """How some cells of each group vary about its mean."""

    covariance: Floats  # the mean of the groups'
    variances: Floats  # groups × genes
    sizes: Ints


class GroupModel(NamedTuple):
    """The groups, on the genes of a pool."""

    means: Floats  # groups × genes
    covariance: Floats  # within groups, with the ridge
    duplicates: Bools  # genes × genes
    #: Groups × genes. Two groups' entries add up to their mean variance over the pooled one.
    variance_ratios: Floats
    #: Two groups' entries add up to the distance that sampling error puts between their means.
    sampling_errors: Floats
    neighbours: Ints  # per group: those that it must be told from, padded with -1
    distances: Floats  # groups × neighbours, by the genes that the model is conditioned on

    @classmethod
    def of(
        cls, means: Floats, sizes: Ints, scatter: Scatter, neighbours: Ints, budget: int
    ) -> Self:
        """For the `means` of groups of these `sizes`, and a panel of `budget` genes."""
        covariance = scatter.covariance
        pooled = covariance.diagonal()
        ridge = min(_RIDGE * budget, _MOST_RIDGE) * pooled + variance_floor(covariance, means)
        weights = _PAIR_VARIANCE * scatter.sizes / (scatter.sizes + _PRIOR_CELLS)
        excess = weights[:, None] * (scatter.variances - pooled) / (pooled + ridge)
        return cls(
            means=np.ascontiguousarray(means),
            covariance=covariance + np.diag(ridge),
            # Under a ridge a copy of a gene would seem to add something.
            duplicates=covariance**2 > 0.999 * np.outer(pooled, pooled),
            variance_ratios=(1 + excess) / 2,
            sampling_errors=1 / sizes.clip(1),
            neighbours=neighbours,
            distances=np.zeros(neighbours.shape),
        )

    @property
    def spreads(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    def whitened(self, genes: Ints) -> tuple[Floats, Floats, Floats]:
        """The Cholesky factor of some genes, and what it makes of their covariances and means.

        Those are `genes` × all genes `loadings`, and `genes` × groups `effects`.
        """
        factor = np.linalg.cholesky(self.covariance[np.ix_(genes, genes)])
        loadings = solve_triangular(factor, self.covariance[genes], lower=True, check_finite=False)
        effects = solve_triangular(factor, self.means.T[genes], lower=True, check_finite=False)
        return factor, loadings, effects

    def given(self, genes: Ints) -> Self:
        """Conditioned on some genes. They keep their places, with no variance left."""
        _, loadings, effects = self.whitened(genes)
        return self._replace(
            means=self.means - effects.T @ loadings,
            covariance=self.covariance - loadings.T @ loadings,
            distances=self.distances + self.added_distances(genes, effects).sum(axis=0),
        )

    def added_distances(self, genes: Ints, effects: Floats) -> Floats:
        """Genes × groups × neighbours, from the genes' whitened means."""
        ratios = self.variance_ratios.T[genes]
        squares = (effects[:, :, None] - effects[:, self.neighbours]) ** 2
        squares /= ratios[:, :, None] + ratios[:, self.neighbours]
        squares -= self.sampling_errors[:, None] + self.sampling_errors[self.neighbours]
        return squares.clip(0)

    def errors(self, distances: Floats) -> Floats:
        """Each group's chance of being mistaken, for any number of tables of distances."""
        odds = ((self.neighbours >= 0) / (1 + distances)).sum(axis=-1)
        return odds / (1 + odds)

    def gains(self, means: Floats, variances: Floats, distances: Floats) -> Floats:
        """By how much each gene would lower the summed error, from its conditional moments."""
        return self.errors(distances).sum() - _summed_errors(self, means, variances, distances)


@kernel(fastmath={"contract", "nnan", "nsz"})
def _summed_errors(
    groups: GroupModel, means: Floats, variances: Floats, distances: Floats
) -> Floats:
    """The sum of `errors` after `added_distances` of each gene, without the large table between."""
    ratios = groups.variance_ratios
    total = np.zeros(len(variances))
    odds = np.empty(len(variances))
    for k, neighbours in enumerate(groups.neighbours):
        odds[:] = 0.0
        for place, other in enumerate(neighbours):
            if other < 0:
                continue
            before = 1 + distances[k, place]
            bias = groups.sampling_errors[k] + groups.sampling_errors[other]
            for j in range(len(variances)):
                variance = max(variances[j], 1e-300) * (ratios[k, j] + ratios[other, j])
                square = max((means[k, j] - means[other, j]) ** 2 - bias * variance, 0.0)
                odds[j] += variance / (before * variance + square)
        for j in range(len(variances)):
            total[j] += odds[j] / (1 + odds[j])
    return total
