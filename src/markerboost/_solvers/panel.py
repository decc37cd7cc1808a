"""One ordered list of genes for all groups together.

The groups are modelled as normal with one covariance, so that a set of genes puts a squared
distance `d` between each pair, and a gene adds to `d` only what the chosen ones leave of it. A
group's odds of being mistaken are the sum of `1 / (1 + d)` over the others: a heavy tail, because
real cells drop out far more often than normal ones would. Each step adds the gene that lowers the
groups' summed error the most, so genes go to the groups that are still confused.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.linalg import solve_triangular

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .covariates import Covariates
from .design import Design
from .groups import thinned, variance_floor, within_groups

_CELLS, _FEWEST_PER_GROUP = 15_000, 50
_NEIGHBOURS = 32  # the groups that each group is compared with
_PER_PAIR, _POOL = 25, 1200  # candidates for each pair of groups, and in all
# Estimates from more genes need more shrinkage: a ridge per gene of the budget, up to a limit.
_RIDGE, _MOST_RIDGE = 0.015, 1.0
# How far a gene's variance in the two groups at hand replaces that in all groups.
_OWN_VARIANCE = 0.8
_SWAP_PASSES, _MOST_SWAPPED = 2, 128


class Brief(NamedTuple):
    """What a panel is asked for."""

    n_genes: int
    include: Ints
    allowed: Bools  # per gene
    served: Bools  # groups × groups: whether the first must be told from the second


class Panel(NamedTuple):
    genes: Ints
    gains: Floats  # genes × groups: by how much each gene lowered each group's error
    weights: Floats  # genes × groups, of the linear discriminant


def choose_panel(matrix: Matrix, labels: Ints, covariates: Covariates, brief: Brief) -> Panel:
    """As many genes as asked for, or all that are usable. Labels may be absent."""
    n_groups = len(brief.served)
    present, labels = np.unique(labels, return_inverse=True)
    design = Design.of(matrix, labels=labels, covariates=covariates)
    means = _group_effects(design)
    served = brief.served[present[:, None], present]
    pool, neighbours = _candidates(design, means, brief, served)
    separation = _Separation(design, pool, means[:, pool], neighbours, brief.n_genes)

    fixed = pool.searchsorted(brief.include).tolist()
    size = min(brief.n_genes, len(pool))
    chosen = separation.extend(fixed, size, np.ones(len(pool), bool))[len(fixed) :]
    # An early pick may have become the second best once the others were in.
    for _ in range(_SWAP_PASSES * len(chosen) * (size <= _MOST_SWAPPED)):
        chosen = separation.extend([*fixed, *chosen[1:]], size, np.ones(len(pool), bool))[
            len(fixed) :
        ]
    order = separation.extend(fixed, size, np.isin(np.arange(len(pool)), chosen))

    gains, weights = np.zeros((2, size, n_groups))
    gains[:, present], weights[:, present] = separation.describe(order)
    return Panel(pool[order], gains, weights)


def held_out_predictions(train: Matrix, labels: Ints, test: Matrix) -> Ints:
    """Sizes × cells: the calls of a linear discriminant on the first 1, 2, ... genes."""
    cells = _sample(labels)
    present, labels = np.unique(labels[cells], return_inverse=True)
    means, covariance = within_groups(train.take_rows(cells).to_dense(), labels)
    covariance += np.diag(0.1 * covariance.diagonal() + variance_floor(covariance, means))
    # Whitening by a triangular factor treats every prefix of the genes as it would alone.
    factor, centre = np.linalg.cholesky(covariance), means.mean(axis=0)
    means = solve_triangular(factor, (means - centre).T, lower=True)
    values = solve_triangular(factor, (test.to_dense() - centre).T, lower=True)
    scores = np.zeros((values.shape[1], len(present))) + 0.5 * np.log(np.bincount(labels))
    predictions = np.empty(values.shape, np.int64)
    for size, (row, own) in enumerate(zip(values, means, strict=True)):
        scores += np.outer(row, own) - own**2 / 2
        predictions[size] = present[scores.argmax(axis=1)]
    return predictions


def _sample(labels: Ints) -> Ints:
    """The cells that variances and correlations are estimated from. Means use all."""
    return thinned(labels, max(_CELLS // len(np.unique(labels)), _FEWEST_PER_GROUP))


def _group_effects(design: Design) -> Floats:
    """Groups × genes means after the covariates, up to a constant per gene."""
    sizes = design.stats.sizes
    products, residuals = zip(*map(design.correlate_label, range(len(sizes))), strict=True)
    if not design.covariates.rank:
        return np.array(products) / sizes[:, None]
    gram = np.array([np.bincount(design.labels, own) for own in residuals])
    return np.linalg.pinv(gram, 1e-9, hermitian=True) @ np.array(products)


def _candidates(design: Design, means: Floats, brief: Brief, served: Bools) -> tuple[Ints, Ints]:
    """The genes that best part some pair of groups, and each group's neighbours, padded with -1."""
    usable = np.setdiff1d(np.flatnonzero(brief.allowed & design.usable), brief.include)
    # The variance over all cells holds the gene's own differences, which damps rare extremes.
    scaled = (means[:, usable] / design.spreads[usable]).astype(np.float32)
    lengths = (scaled**2).sum(axis=1)
    distances = np.where(served, lengths[:, None] + lengths - 2 * scaled @ scaled.T, np.inf)
    neighbours = distances.argsort(axis=1, kind="stable")[:, :_NEIGHBOURS]
    neighbours[np.isinf(np.take_along_axis(distances, neighbours, 1))] = -1

    cells = _sample(design.labels)
    moments = (
        design.matrix.take_rows(cells).take_genes(usable).moments(design.labels[cells], len(means))
    )
    sizes = moments.sizes[:, None]
    variances = np.maximum(moments.squares / sizes - (moments.sums / sizes) ** 2, 0)
    variances = (variances / design.spreads[usable] ** 2).astype(np.float32)
    variances += 0.1 * variances.mean(axis=0) + 1e-3
    n_new = brief.n_genes - len(brief.include)
    depth = min(max(_PER_PAIR, 2 * n_new), len(usable))
    ranks = np.full(len(usable), np.inf)
    for k, own in enumerate(neighbours):
        own = own[own >= 0]
        if len(own) and depth:
            scores = (scaled[k] - scaled[own]) / np.sqrt(variances[k] + variances[own])
            for side in (scores, -scores) if not served[own, k].all() else (scores,):
                best = np.argpartition(-side, depth - 1, axis=1)[:, :depth]
                order = (-np.take_along_axis(side, best, 1)).argsort(axis=1)
                np.minimum.at(ranks, np.take_along_axis(best, order, 1), np.arange(depth))
    size = max(min(np.count_nonzero(ranks < _PER_PAIR), _POOL), 4 * n_new)
    best = np.lexsort((-np.abs(scaled).max(axis=0, initial=0), ranks))[:size]
    return np.union1d(usable[best], brief.include), neighbours


class _Separation:
    """The distances between groups that sets of pool genes give."""

    def __init__(
        self, design: Design, pool: Ints, means: Floats, neighbours: Ints, budget: int
    ) -> None:
        cells = _sample(design.labels)
        labels, self._means, self._neighbours = design.labels[cells], means, neighbours
        residuals = design.matrix.take_rows(cells).take_genes(pool).to_dense()
        residuals -= means[labels]
        residuals = design.covariates.take_rows(cells).residual(residuals)
        sizes = np.bincount(labels)
        residuals /= np.sqrt(sizes)[labels, None]
        own = np.array([(residuals[labels == k] ** 2).sum(axis=0) for k in range(len(sizes))])
        self._covariance = residuals.T @ residuals / len(sizes)
        pooled = self._covariance.diagonal().copy()
        extra = min(_RIDGE * budget, _MOST_RIDGE) * pooled + variance_floor(self._covariance, means)
        # Under a ridge a copy of a gene would seem to add something.
        self._copies = self._covariance**2 > 0.999 * np.outer(pooled, pooled)
        self._covariance += np.diag(extra)
        #: Two groups' entries add up to the variance of a gene between them, over the pooled one.
        self._shares = (1 - _OWN_VARIANCE + _OWN_VARIANCE * (own + extra) / (pooled + extra)) / 2
        #: Two groups' entries add up to the distance that chance alone puts between them.
        self._chance = 1 / design.stats.sizes

    def extend(self, genes: list[int], size: int, open_: Bools) -> list[int]:
        """Add the best of the open genes, one by one."""
        genes, loadings = list(genes), np.empty((size, len(open_)))
        _, effects, loadings[: len(genes)] = self._whiten(genes, slice(None))
        used = loadings[: len(genes)]
        means, left = (
            self._means - effects.T @ used,
            self._covariance.diagonal() - (used**2).sum(axis=0),
        )
        distances = self._distances(genes, effects).sum(axis=0)
        while len(genes) < size:
            errors = _errors(
                means, np.maximum(left, 1e-300), self._shares, self._chance, distances,
                self._neighbours,
            )  # fmt: skip
            errors[self._copies[genes].any(axis=0)] += len(means)
            errors[genes] = errors[~open_] = np.inf
            j, n = int(errors.round(10).argmin()), len(genes)
            loadings[n] = (self._covariance[j] - loadings[:n, j] @ loadings[:n]) / np.sqrt(left[j])
            effect = means[:, j] / np.sqrt(left[j])
            distances += self._distances([j], effect[None])[0]
            means -= np.outer(effect, loadings[n])
            left -= loadings[n] ** 2
            genes.append(j)
        return genes

    def describe(self, genes: list[int]) -> tuple[Floats, Floats]:
        """The `gains` and the `weights` of a `Panel`."""
        factor, effects, _ = self._whiten(genes, slice(0))
        steps = np.pad(self._distances(genes, effects), ((1, 0), (0, 0), (0, 0)))
        odds = ((self._neighbours >= 0) / (1 + steps.cumsum(axis=0))).sum(axis=2)
        weights = solve_triangular(factor.T, effects - effects.mean(axis=1, keepdims=True))
        return np.diff(1 / (1 + odds), axis=0), weights

    def _whiten(self, genes: list[int], others: slice) -> tuple[Floats, Floats, Floats]:
        """The Cholesky factor of some genes, and by it the groups' means and the `others`."""
        factor = np.linalg.cholesky(self._covariance[np.ix_(genes, genes)])
        both = np.hstack([self._means[:, genes].T, self._covariance[genes, others]])
        both = np.linalg.inv(factor) @ both
        return factor, both[:, : len(self._means)], both[:, len(self._means) :]

    def _distances(self, genes: list[int], effects: Floats) -> Floats:
        """Genes × groups × neighbours: what each gene adds."""
        shares, others = self._shares[:, genes].T, self._neighbours
        squares = (effects[:, :, None] - effects[:, others]) ** 2
        squares /= shares[:, :, None] + shares[:, others]
        return (squares - self._chance[:, None] - self._chance[others]).clip(0)


@njit(nogil=True, cache=True, error_model="numpy")
def _errors(
    means: Floats, left: Floats, shares: Floats, chance: Floats, distances: Floats, neighbours: Ints
) -> Floats:
    """The groups' summed error if each gene were added."""
    total, odds = np.zeros(len(left)), np.empty(len(left))
    for k in range(len(neighbours)):
        odds[:] = 0.0
        for place in range(neighbours.shape[1]):
            other, base = neighbours[k, place], 1 + distances[k, place]
            if other >= 0:
                luck = chance[k] + chance[other]
                for j in range(len(left)):
                    variance = left[j] * (shares[k, j] + shares[other, j])
                    square = max((means[k, j] - means[other, j]) ** 2 - luck * variance, 0.0)
                    odds[j] += variance / (base * variance + square)
        for j in range(len(left)):
            total[j] += odds[j] / (1 + odds[j])
    return total
