"""What each gene of a chosen panel is for, and which genes could take its place."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ..._types import Floats, Ints
from .limits import Limits
from .model import GroupModel

N_BACKUPS = 3
# Backups whose means over the groups correlate this well with the gene's come before all others.
_ALIKE = 0.7


class Roles(NamedTuple):
    """A row per gene. Genes are places in the pool, and -1 stands for none."""

    gains: Floats  # by how much it lowered each group's error, given the genes before it
    weights: Floats  # of each group's linear discriminant
    pairs: Ints  # the two groups that it did most to part, the higher one first
    losses: Floats  # by how much the summed error rises without it
    backups: Ints  # best first


def find_roles(groups: GroupModel, limits: Limits, genes: Ints) -> Roles:
    factor, loadings, effects = groups.whitened(genes)
    added = groups.added_distances(genes, effects)
    distances = added.cumsum(axis=0)
    errors = groups.errors(np.concatenate([groups.distances[None], distances]))
    pairs = np.array([_pair(groups, *step) for step in zip(genes, added, distances, strict=True)])

    # What a gene adds as the last one in is a row of the inverse covariance, scaled to length 1.
    inverse = solve_triangular(factor, np.eye(len(genes)), lower=True).T
    lengths = np.linalg.norm(inverse, axis=1)[:, None]
    weights = inverse @ effects
    last_effects = weights / lengths
    last_loadings = inverse @ loadings / lengths
    without = (distances[-1] - groups.added_distances(genes, last_effects)).clip(0)

    means = groups.means - effects.T @ loadings
    variances = groups.covariance.diagonal() - (loadings**2).sum(axis=0)
    backups = np.full((len(genes), N_BACKUPS), -1)
    for row in np.flatnonzero(pairs[:, 0] >= 0).tolist():
        gains = groups.gains(
            means + np.outer(last_effects[row], last_loadings[row]),
            variances + last_loadings[row] ** 2,
            without[row],
        )
        found = _backups(groups, limits, genes, row, pairs[row], gains)
        backups[row, : len(found)] = found
    losses = (groups.errors(without) - errors[-1]).sum(axis=1)
    return Roles(-np.diff(errors, axis=0), weights, pairs, losses, backups)


def _pair(groups: GroupModel, gene: int, added: Floats, distances: Floats) -> list[int]:
    """From the distances that the gene `added`, and those after it."""
    before = distances - added
    means = groups.means[:, gene]
    # A gene may also help by cancelling the noise of others. A reader could not see that.
    alone = groups.added_distances(np.array([gene]), means[None] / groups.spreads[gene])[0]
    drops = 1 / (1 + before) - 1 / (1 + before + np.minimum(added, alone))
    drops *= (groups.neighbours >= 0) * (1 - groups.errors(before))[:, None] ** 2
    if drops.max() <= 0:
        return [-1, -1]
    group, place = np.unravel_index(drops.argmax(), drops.shape)
    return sorted([int(group), int(groups.neighbours[group, place])], key=lambda k: -means[k])


def _backups(
    groups: GroupModel, limits: Limits, genes: Ints, row: int, pair: Ints, gains: Floats
) -> Ints:
    """Of the genes that part the same pair the same way, the best that keep to the limits."""
    means = groups.means
    chosen = np.zeros(len(gains), bool)
    chosen[genes] = True
    free = ~chosen & (means[pair[0]] > means[pair[1]])
    chosen[genes[row]] = False
    values = limits.values(gains, chosen, free, 1)
    lengths = np.linalg.norm(means, axis=0)
    unlike = means[:, genes[row]] @ means < _ALIKE * lengths * lengths[genes[row]]
    allowed = np.flatnonzero(values > -np.inf)
    return allowed[np.lexsort((-values[allowed], unlike[allowed]))[:N_BACKUPS]]
