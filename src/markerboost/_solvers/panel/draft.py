"""What the sums over a set of cells say about a panel, before any cell is looked at."""

from typing import NamedTuple, Self

import numpy as np

from ..._types import Bools, Floats, Ints
from ..covariates import REDUNDANT
from ..design import Design
from ..groups import pair_distances
from .pool import find_pool


class Brief(NamedTuple):
    """What a panel is asked for."""

    n_genes: int
    include: Ints
    allowed: Bools  # per gene
    served: Bools  # groups × groups: whether the first must be told from the second

    def among(self, groups: Ints) -> Self:
        return self._replace(served=self.served[groups[:, None], groups])


class Draft(NamedTuple):
    """Tables are groups × the genes of the pool."""

    pool: Ints  # the included genes first
    neighbours: Ints
    sizes: Ints
    means: Floats
    effects: Floats  # the means after the covariates, up to a constant per gene
    #: A cell is expected at its group's level, plus its covariates times the slopes.
    levels: Floats
    slopes: Floats | None


def draft_panel(design: Design, brief: Brief) -> Draft:
    """For labels of which none is absent."""
    sizes = design.stats.sizes
    covariates = design.covariates
    served = brief.served
    effects = means = design.label_sums / sizes[:, None]
    if covariates.rank:
        effects, comparable = _group_effects(design)
        served = served & comparable
    usable = brief.allowed & design.usable
    usable[brief.include] = False
    n_wanted = brief.n_genes - len(brief.include)
    pool, neighbours = find_pool(design, effects, np.flatnonzero(usable), served, n_wanted)
    # Rounding then falls the same way however the genes are ordered.
    pool = np.append(brief.include, design.by_spread(np.sort(pool)))
    means = means.take(pool, axis=1)
    slopes = None
    if covariates.rank:
        effects = effects.take(pool, axis=1)
        residual = design.covariate_loadings[:, pool] - design.label_coordinates.T @ effects
        slopes = covariates.whitening @ residual
        levels = means - design.label_covariates @ slopes
    else:
        effects = levels = means
    return Draft(pool, neighbours, sizes, means, effects - effects.mean(axis=0), levels, slopes)


def _group_effects(design: Design) -> tuple[Floats, Bools]:
    """The `effects` of all genes.

    Also groups × groups: whether the covariates leave anything to compare the two by.
    """
    sizes = design.stats.sizes
    coordinates = design.label_coordinates
    products = design.label_products(slice(None))
    gram = np.diag(sizes) - np.outer(sizes, sizes) / design.n_cells - coordinates @ coordinates.T
    values, vectors = np.linalg.eigh(gram)
    kept = values > REDUNDANT * sizes.max()
    effects = (vectors[:, kept] / values[kept]) @ (vectors[:, kept].T @ products)
    # A difference is known if it has no part in the directions that the covariates explain.
    return effects, pair_distances(vectors[:, ~kept] @ vectors[:, ~kept].T) < 1e-6
