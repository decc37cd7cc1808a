"""The greedy search for a panel within a pool of genes.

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

from ..._types import Bools, Floats, Ints
from ..groups import variance_floor
from .draft import Draft

# Estimates from more genes need more shrinkage: a ridge per gene of the budget, up to a limit.
_RIDGE, _MOST_RIDGE = 0.015, 1.0
# How far a gene's variance in the two groups at hand replaces that in all groups, and how many
# cells with the pooled variance steady it. Both rise between two budgets: a larger ridge dilutes
# the first, and more picks find more of the variances that are low by chance.
_BUDGETS, _OWN_VARIANCE, _PRIOR_CELLS = (32, 64), (0.8, 1.0), (0, 30)
_SWAP_PASSES, _MOST_SWAPPED = 2, 128
_TIE = 1e-10


class Groups(NamedTuple):
    """The groups, as the genes of a pool show them."""

    means: Floats  # groups × genes
    covariance: Floats  # within groups, with the ridge
    copies: Bools  # genes × genes
    #: Two groups' entries add up to the variance of a gene between them, over the pooled one.
    shares: Floats
    #: Two groups' entries add up to the distance that chance alone puts between them.
    chance: Floats
    neighbours: Ints


class _State(NamedTuple):
    """The first `n` rows are of the chosen genes, each less what those before it explain."""

    genes: Ints
    loadings: Floats  # the covariance of such a gene with every gene, at unit variance
    effects: Floats  # its mean in each group
    means: Floats  # groups × genes: what the chosen genes leave of each gene's means
    left: Floats  # and of its variance


def measure(draft: Draft, covariance: Floats, own: Floats, sampled: Ints, budget: int) -> Groups:
    """`covariance` and the groups' `own` variances are from so many `sampled` cells of each."""
    means = draft.effects
    pooled = covariance.diagonal()
    extra = min(_RIDGE * budget, _MOST_RIDGE) * pooled + variance_floor(covariance, means)
    # Under a ridge a copy of a gene would seem to add something.
    copies = covariance**2 > 0.999 * np.outer(pooled, pooled)
    mix, prior = (np.interp(budget, _BUDGETS, ends) for ends in (_OWN_VARIANCE, _PRIOR_CELLS))
    own = (own * sampled[:, None] + prior * pooled) / (sampled[:, None] + prior)
    shares = (1 - mix + mix * (own + extra) / (pooled + extra)) / 2
    return Groups(
        means, covariance + np.diag(extra), copies, shares, 1 / draft.sizes, draft.neighbours
    )


def search(groups: Groups, n_fixed: int, size: int) -> Ints:
    """The first genes of the pool and then the best others, as places in it."""
    state = _start(groups, n_fixed, size)
    _extend(groups, state, n_fixed)
    if not n_fixed < size <= _MOST_SWAPPED:
        return state.genes
    _swap(groups, state, n_fixed)
    # Only the chosen genes matter for their order.
    kept = np.sort(state.genes)
    square = np.ix_(kept, kept)
    few = groups._replace(
        means=groups.means.take(kept, axis=1), shares=groups.shares.take(kept, axis=1),
        covariance=groups.covariance[square], copies=groups.copies[square],
    )  # fmt: skip
    state = _start(few, n_fixed, size)
    _extend(few, state, n_fixed)
    return kept[state.genes]


def describe(groups: Groups, genes: Ints) -> tuple[Floats, Floats]:
    """The `gains` and the `weights` of a `Panel`."""
    factor = np.linalg.cholesky(groups.covariance[np.ix_(genes, genes)])
    effects = np.ascontiguousarray(solve_triangular(factor, groups.means[:, genes].T, lower=True))
    distances, served = np.zeros(groups.neighbours.shape), groups.neighbours >= 0
    odds = [served.sum(axis=1)]
    for gene, own in zip(genes, effects, strict=True):
        _add_distances(groups, gene, own, distances)
        odds.append((served / (1 + distances)).sum(axis=1))
    weights = solve_triangular(factor.T, effects - effects.mean(axis=1, keepdims=True))
    return np.diff(1 / (1 + np.array(odds)), axis=0), weights


def _start(groups: Groups, n: int, size: int) -> _State:
    """With the first `n` genes chosen."""
    n_groups, n_genes = groups.means.shape
    loadings, effects = np.zeros((size, n_genes)), np.zeros((size, n_groups))
    if n:
        factor = np.linalg.cholesky(groups.covariance[:n, :n])
        loadings[:n] = solve_triangular(factor, groups.covariance[:n], lower=True)
        effects[:n] = solve_triangular(factor, groups.means[:, :n].T, lower=True)
    means = groups.means - effects[:n].T @ loadings[:n]
    left = groups.covariance.diagonal() - (loadings[:n] ** 2).sum(axis=0)
    return _State(np.arange(size), loadings, effects, means, left)


@njit(nogil=True, cache=True, error_model="numpy")
def _extend(groups: Groups, state: _State, n: int) -> None:
    """Fill the rows from `n` on with the best genes, one by one."""
    genes, loadings, effects, means, left = state
    distances, handicaps = np.zeros(groups.neighbours.shape), np.zeros(len(left))
    for row in range(len(genes)):
        if row >= n:
            errors, best = _errors(groups, means, left, distances), -1
            for j in range(len(left)):
                errors[j] += handicaps[j]
                if errors[j] < (errors[best] - _TIE if best >= 0 else np.inf):
                    best = j
            genes[row], scale = best, 1 / np.sqrt(left[best])
            for j in range(len(left)):
                loadings[row, j] = groups.covariance[best, j] * scale
            for earlier in range(row):
                share = loadings[earlier, best] * scale
                for j in range(len(left)):
                    loadings[row, j] -= share * loadings[earlier, j]
            for k in range(len(means)):
                effects[row, k] = means[k, best] * scale
            _explain(state, row, 1.0)
        _add_distances(groups, genes[row], effects[row], distances)
        for j in range(len(left)):
            handicaps[j] = max(handicaps[j], len(means) * groups.copies[genes[row], j])
        handicaps[genes[row]] = np.inf


@njit(nogil=True, cache=True)
def _swap(groups: Groups, state: _State, n_fixed: int) -> None:
    """Choose each gene anew: an early pick may be the second best once the others are in."""
    n_free, unchanged = len(state.genes) - n_fixed, 0
    for _ in range(_SWAP_PASSES * n_free):
        old = state.genes[n_fixed]
        _drop(state, n_fixed)
        _extend(groups, state, len(state.genes) - 1)
        unchanged = unchanged + 1 if state.genes[-1] == old else 0
        if unchanged == n_free:
            break


@njit(nogil=True, cache=True, error_model="numpy")
def _drop(state: _State, row: int) -> None:
    """Take a gene out. Givens rotations move its direction to the last row, which is then free."""
    genes, loadings = state.genes, state.loadings
    for i in range(row, len(genes) - 1):
        genes[i] = genes[i + 1]
        a, b = loadings[i, genes[i]], loadings[i + 1, genes[i]]
        cos, sin = a / np.hypot(a, b), b / np.hypot(a, b)
        for table in (loadings, state.effects):
            upper, lower = table[i], table[i + 1]
            for j in range(len(upper)):
                upper[j], lower[j] = (
                    cos * upper[j] + sin * lower[j],
                    cos * lower[j] - sin * upper[j],
                )
    _explain(state, len(genes) - 1, -1.0)


@njit(nogil=True, cache=True)
def _explain(state: _State, row: int, sign: float) -> None:
    """Take a row's part out of all genes, or put it back."""
    loadings, means, left = state.loadings[row], state.means, state.left
    for k in range(len(means)):
        effect = sign * state.effects[row, k]
        for j in range(len(left)):
            means[k, j] -= effect * loadings[j]
    for j in range(len(left)):
        left[j] -= sign * loadings[j] ** 2


@njit(nogil=True, cache=True, error_model="numpy")
def _add_distances(groups: Groups, gene: int, effects: Floats, distances: Floats) -> None:
    """To groups × neighbours distances, add those of a chosen gene."""
    shares, chance, neighbours = groups.shares, groups.chance, groups.neighbours
    for k in range(len(neighbours)):
        for place in range(neighbours.shape[1]):
            other = neighbours[k, place]
            square = (effects[k] - effects[other]) ** 2 / (shares[k, gene] + shares[other, gene])
            distances[k, place] += max(square - chance[k] - chance[other], 0.0)


@njit(nogil=True, cache=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"})
def _errors(groups: Groups, means: Floats, left: Floats, distances: Floats) -> Floats:
    """The groups' summed error if each gene were added."""
    shares, chance, neighbours = groups.shares, groups.chance, groups.neighbours
    total, odds = np.zeros(len(left)), np.empty(len(left))
    for k in range(len(neighbours)):
        odds[:] = 0.0
        for place in range(neighbours.shape[1]):
            other, base = neighbours[k, place], 1 + distances[k, place]
            if other >= 0:
                luck = chance[k] + chance[other]
                for j in range(len(left)):
                    variance = max(left[j], 1e-300) * (shares[k, j] + shares[other, j])
                    square = max((means[k, j] - means[other, j]) ** 2 - luck * variance, 0.0)
                    odds[j] += variance / (base * variance + square)
        for j in range(len(left)):
            total[j] += odds[j] / (1 + odds[j])
    return total
