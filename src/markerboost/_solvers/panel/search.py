"""Forward selection of a panel within a pool of genes.

Each step adds the gene that lowers the groups' summed error the most, as far as the limits allow,
so genes go to the groups that are still confused.
"""

import numpy as np

from ..._types import Bools, Ints
from .limits import Limits
from .model import GroupModel

_SWAP_PASSES = 2
_MOST_SWAPPED = 128
_TIE = 1e-10


def search(groups: GroupModel, limits: Limits, n_fixed: int, n_wanted: int) -> Ints:
    """The first `n_fixed` genes of the pool and then the best others, as places in it.

    There are fewer than `n_wanted` others only if no more are allowed.
    """
    fixed = np.arange(len(groups.covariance)) < n_fixed
    groups = groups.given(np.arange(n_fixed))
    genes = _forward(groups, limits, fixed, ~fixed, n_wanted)
    if len(genes) <= _MOST_SWAPPED:
        genes = _swapped(groups, limits, fixed, genes)
    if len(genes) <= _MOST_SWAPPED or limits.may_reorder:
        # The best gene comes first, whatever order the swaps and the limits took them in.
        among = np.isin(np.arange(len(fixed)), genes)
        genes = _forward(groups, None, fixed, among, len(genes))
    return np.array([*range(n_fixed), *genes], int)


class _Selection:
    """Chosen genes, and the means and variances of all genes given those: a partial Cholesky."""

    def __init__(self, groups: GroupModel, fixed: Bools, genes: list[int], size: int) -> None:
        places = np.array(genes, int)
        _, loadings, effects = groups.whitened(places)
        self.groups = groups
        self.genes = list(genes)
        self.chosen = fixed.copy()
        self.chosen[places] = True
        self.duplicated = groups.duplicates[self.chosen].any(axis=0)
        self.loadings = np.zeros((size, len(fixed)))
        self.loadings[: len(genes)] = loadings
        self.means = groups.means - effects.T @ loadings
        self.variances = groups.covariance.diagonal() - (loadings**2).sum(axis=0)
        self.distances = groups.distances + groups.added_distances(places, effects).sum(axis=0)

    def best(self, limits: Limits | None, among: Bools, n_slots: int) -> int | None:
        """The gene to add next, if any may be. The first one wins a tie."""
        gains = self.groups.gains(self.means, self.variances, self.distances)
        gains[self.duplicated] = -1.0
        free = among & ~self.chosen
        if limits is None:
            values = np.where(free, gains, -np.inf)
        else:
            values = limits.values(gains, self.chosen, free, n_slots)
        top = values.max(initial=-np.inf)
        return int(np.argmax(values >= top - _TIE)) if top > -np.inf else None

    def add(self, gene: int) -> None:
        earlier = self.loadings[: len(self.genes)]
        spread = np.sqrt(self.variances[gene])
        loadings = (self.groups.covariance[gene] - earlier[:, gene] @ earlier) / spread
        effects = self.means[:, gene] / spread
        self.loadings[len(self.genes)] = loadings
        self.means -= np.outer(effects, loadings)
        self.variances -= loadings**2
        self.distances += self.groups.added_distances(np.array([gene]), effects[None])[0]
        self.duplicated |= self.groups.duplicates[gene]
        self.chosen[gene] = True
        self.genes.append(gene)


def _forward(
    groups: GroupModel, limits: Limits | None, fixed: Bools, among: Bools, size: int
) -> list[int]:
    selection = _Selection(groups, fixed, [], size)
    for n_slots in range(size, 0, -1):
        gene = selection.best(limits, among, n_slots)
        if gene is None:
            break
        selection.add(gene)
    return selection.genes


def _swapped(groups: GroupModel, limits: Limits, fixed: Bools, genes: list[int]) -> list[int]:
    """Choose each gene anew: an early pick may be the second best once the others are in."""
    n_unchanged = 0
    for _ in range(_SWAP_PASSES * len(genes)):
        old, *others = genes
        new = _Selection(groups, fixed, others, len(others)).best(limits, ~fixed, 1)
        genes = [*others, old if new is None else new]
        n_unchanged = n_unchanged + 1 if genes[-1] == old else 0
        if n_unchanged == len(genes):
            break
    return genes
