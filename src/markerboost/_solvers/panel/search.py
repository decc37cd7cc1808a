"""Forward selection of a panel within a pool of genes.

The groups are modelled as normal with one covariance. A set of genes then puts a squared
Mahalanobis distance `d` between each pair of groups, and a gene adds to `d` only what the chosen
genes do not explain. A group's odds of being mistaken are the sum of `1 / (1 + d)` over the others.
That tail is heavy because real cells drop out far more often than normal ones would. Each step adds
the gene that lowers the summed error the most, so genes go to the groups that are still confused.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular

from ..._matrix.jit import kernel
from ..._types import Bools, Floats, Ints
from ..groups import variance_floor
from .draft import Draft

# Estimates from more genes need more shrinkage: a ridge per gene of the budget, up to a limit.
_RIDGE = 0.015
_MOST_RIDGE = 1.0
# The next two rise between these budgets. A larger ridge dilutes the first, and more picks find
# more of the variances that are low by chance.
_BUDGETS = (32, 64)
# How far a gene's variance in the two groups at hand replaces the pooled one.
_PAIR_VARIANCE = (0.8, 1.0)
# Each group's variance is shrunk by adding so many cells with the pooled one.
_PRIOR_CELLS = (0, 30)
_SWAP_PASSES = 2
_MOST_SWAPPED = 128
_TIE = 1e-10


class Groups(NamedTuple):
    """The normal model of the groups, on the genes of a pool."""

    means: Floats  # groups × genes
    covariance: Floats  # within groups, with the ridge
    duplicates: Bools  # genes × genes
    #: Groups × genes. Two groups' entries add up to their mean variance over the pooled one.
    variance_ratios: Floats
    #: Two groups' entries add up to the distance that sampling error puts between their means.
    sampling_errors: Floats
    neighbours: Ints  # per group: those that it must be told from, padded with -1

    def take_genes(self, genes: Ints) -> Self:
        square = np.ix_(genes, genes)
        return self._replace(
            means=self.means.take(genes, axis=1),
            covariance=self.covariance[square],
            duplicates=self.duplicates[square],
            variance_ratios=self.variance_ratios.take(genes, axis=1),
        )

    def distances(self, genes: Ints, effects: Floats) -> Floats:
        """Genes × groups × neighbours: what genes add to the distances, from whitened means."""
        ratios = self.variance_ratios.T[genes]
        squares = (effects[:, :, None] - effects[:, self.neighbours]) ** 2
        squares /= ratios[:, :, None] + ratios[:, self.neighbours]
        squares -= self.sampling_errors[:, None] + self.sampling_errors[self.neighbours]
        return squares.clip(0)


def measure(
    draft: Draft, covariance: Floats, variances: Floats, n_sampled: Ints, budget: int
) -> Groups:
    """`covariance` and the groups × genes `variances` are from `n_sampled` cells of each group."""
    pooled = covariance.diagonal()
    ridge = min(_RIDGE * budget, _MOST_RIDGE) * pooled + variance_floor(covariance, draft.effects)
    weight = np.interp(budget, _BUDGETS, _PAIR_VARIANCE)
    prior = np.interp(budget, _BUDGETS, _PRIOR_CELLS)
    variances = (variances * n_sampled[:, None] + prior * pooled) / (n_sampled[:, None] + prior)
    return Groups(
        means=draft.effects,
        covariance=covariance + np.diag(ridge),
        # Under a ridge a copy of a gene would seem to add something.
        duplicates=covariance**2 > 0.999 * np.outer(pooled, pooled),
        variance_ratios=(1 - weight + weight * (variances + ridge) / (pooled + ridge)) / 2,
        sampling_errors=1 / draft.sizes,
        neighbours=draft.neighbours,
    )


class _Selection:
    """Chosen genes, and the means and variances of all genes given those: a partial Cholesky."""

    def __init__(self, groups: Groups, genes: list[int], size: int) -> None:
        self.groups = groups
        self.genes = list(genes)
        factor = np.linalg.cholesky(groups.covariance[np.ix_(genes, genes)])
        loadings = solve_triangular(factor, groups.covariance[genes], lower=True)
        effects = solve_triangular(factor, groups.means[:, genes].T, lower=True)
        self.loadings = np.zeros((size, len(groups.covariance)))
        self.loadings[: len(genes)] = loadings
        self.means = groups.means - effects.T @ loadings
        self.variances = groups.covariance.diagonal() - (loadings**2).sum(axis=0)
        self.distances = groups.distances(np.array(genes, int), effects).sum(axis=0)
        self.duplicated = groups.duplicates[genes].any(axis=0)

    def best(self) -> int:
        """The gene that would lower the error most. The first one wins a tie."""
        errors = _errors(self.groups, self.means, self.variances, self.distances)
        errors += len(self.means) * self.duplicated
        errors[self.genes] = np.inf
        return int(np.argmax(errors <= errors.min() + _TIE))

    def add(self, gene: int) -> None:
        earlier = self.loadings[: len(self.genes)]
        spread = np.sqrt(self.variances[gene])
        loadings = (self.groups.covariance[gene] - earlier[:, gene] @ earlier) / spread
        effects = self.means[:, gene] / spread
        self.loadings[len(self.genes)] = loadings
        self.means -= np.outer(effects, loadings)
        self.variances -= loadings**2
        self.distances += self.groups.distances(np.array([gene]), effects[None])[0]
        self.duplicated |= self.groups.duplicates[gene]
        self.genes.append(gene)


def search(groups: Groups, n_fixed: int, size: int) -> Ints:
    """The first `n_fixed` genes of the pool and then the best others, as places in it."""
    genes = _forward(groups, n_fixed, size)
    if not n_fixed < size <= _MOST_SWAPPED:
        return np.array(genes, int)
    kept = np.sort(_swapped(groups, genes, n_fixed))
    # Swapping loses the order, which a second selection among the chosen genes restores.
    return kept[_forward(groups.take_genes(kept), n_fixed, size)]


def describe(groups: Groups, genes: Ints) -> tuple[Floats, Floats]:
    """Genes × groups: how much each gene lowered the error, and the discriminant's weights."""
    factor = np.linalg.cholesky(groups.covariance[np.ix_(genes, genes)])
    effects = solve_triangular(factor, groups.means[:, genes].T, lower=True)
    distances = np.zeros(groups.neighbours.shape)
    served = groups.neighbours >= 0
    odds = [served.sum(axis=1)]
    for row in range(len(genes)):
        distances += groups.distances(genes[[row]], effects[[row]])[0]
        odds.append((served / (1 + distances)).sum(axis=1))
    weights = solve_triangular(factor.T, effects - effects.mean(axis=1, keepdims=True))
    return np.diff(1 / (1 + np.array(odds)), axis=0), weights


def _forward(groups: Groups, n_fixed: int, size: int) -> list[int]:
    selection = _Selection(groups, list(range(n_fixed)), size)
    while len(selection.genes) < size:
        selection.add(selection.best())
    return selection.genes


def _swapped(groups: Groups, genes: list[int], n_fixed: int) -> list[int]:
    """Choose each gene anew: an early pick may be the second best once the others are in."""
    n_free = len(genes) - n_fixed
    n_unchanged = 0
    for _ in range(_SWAP_PASSES * n_free):
        old = genes.pop(n_fixed)
        genes.append(_Selection(groups, genes, len(genes)).best())
        n_unchanged = n_unchanged + 1 if genes[-1] == old else 0
        if n_unchanged == n_free:
            break
    return genes


@kernel(fastmath={"contract", "nnan", "nsz"})
def _errors(groups: Groups, means: Floats, variances: Floats, distances: Floats) -> Floats:
    """The groups' summed error if each gene were added."""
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
