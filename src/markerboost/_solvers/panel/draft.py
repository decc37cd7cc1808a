"""What the sums over a set of cells say about a panel, before any cell is looked at."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._types import Bools, Floats, Ints
from ..covariates import REDUNDANT
from ..design import Design
from ..groups import pair_distances
from .limits import Limits
from .pool import Ranking
from .profiles import Profiles

#: Of more included genes than this, the search knows only those that best part the groups.
MOST_FIXED = 1000
_CANDIDATES_PER_MARKER = 5


@dataclass(frozen=True, kw_only=True)
class Brief:
    """What a panel is asked for."""

    n_genes: int
    include: Ints
    allowed: Bools  # per gene
    preferred: Bools
    served: Bools  # groups × groups: whether the first must be told from the second
    min_fraction: float
    min_per_group: int
    max_share: float | None
    #: The shares that `max_share` holds for: labels × genes, with labels that are no groups too.
    shares: Floats

    @property
    def n_wanted(self) -> int:
        return self.n_genes - len(self.include)


class Draft(NamedTuple):
    """Tables are groups × the genes of the pool."""

    pool: Ints
    n_fixed: int  # the first genes of the pool are included ones
    limits: Limits
    neighbours: Ints
    sizes: Ints
    effects: Floats  # the means after the covariates, up to a constant per gene
    #: A cell is expected at its group's level, plus its covariates times the slopes.
    levels: Floats
    slopes: Floats | None


def draft_panel(design: Design, brief: Brief) -> Draft:
    sizes = design.stats.sizes
    covariates = design.covariates
    served = brief.served & np.outer(sizes > 0, sizes > 0)
    means = np.where(sizes[:, None], design.label_sums / sizes.clip(1)[:, None], design.centres)
    effects = means
    if covariates.rank:
        effects, comparable = _group_effects(design)
        served &= comparable
    ranking = Ranking(design, effects, served, brief.allowed)
    pool, n_fixed, limits = _pool(design, brief, ranking, served.any(axis=1))

    levels = means.take(pool, axis=1)
    effects = effects.take(pool, axis=1)
    slopes = None
    if covariates.rank:
        residual = design.covariate_loadings[:, pool] - design.label_coordinates.T @ effects
        slopes = covariates.whitening @ residual
        levels -= design.label_covariates @ slopes
    if design.matrix.offsets is not None:
        levels += (design.means - design.centres)[pool]
    effects -= effects.mean(axis=0)
    return Draft(pool, n_fixed, limits, ranking.neighbours, sizes, effects, levels, slopes)


def _pool(design: Design, brief: Brief, ranking: Ranking, owed: Bools) -> tuple[Ints, int, Limits]:
    """The included genes, then the candidates. Only the `owed` groups have a claim to markers."""
    profiles = Profiles.of(design, brief.min_fraction)
    included = np.isin(np.arange(len(brief.allowed)), brief.include)
    fixed = brief.include
    if len(fixed) > MOST_FIXED:
        fixed = fixed[np.isin(fixed, ranking.best(included, MOST_FIXED)[0])]
    free = brief.allowed & design.usable & profiles.detected.any(axis=0) & ~included

    shares = brief.shares
    room = (brief.max_share or 0.0) - shares @ included
    usage = (shares / room.clip(1e-300)[:, None]).max(axis=0, initial=0)
    free &= usage <= 1
    n_wanted = max(brief.n_wanted, 1)
    parts = [
        ranking.candidates(free, n_wanted),
        ranking.candidates(free & brief.preferred, n_wanted),
    ]
    if len(shares):
        # The best genes may all be too bright to fill the panel with.
        parts.append(ranking.candidates(free & (usage * n_wanted <= 2), n_wanted))
        parts.append(np.flatnonzero(free)[usage[free].argsort(kind="stable")[:n_wanted]])
    markers = profiles.markers & owed[:, None]
    quotas = markers[:, free | included].sum(axis=1).clip(max=brief.min_per_group)
    if quotas.any():
        parts.append(ranking.best_markers(markers & free, _CANDIDATES_PER_MARKER * quotas.max()))
    # Rounding then falls the same way however the genes are ordered.
    pool = np.append(fixed, design.by_spread(np.unique(np.concatenate(parts))))

    limits = Limits(
        shares=shares.take(pool, axis=1),
        room=room + shares[:, fixed].sum(axis=1),
        markers=markers.take(pool, axis=1),
        quotas=quotas - markers[:, np.setdiff1d(brief.include, fixed)].sum(axis=1),
        preferred=brief.preferred[pool],
    )
    return pool, len(fixed), limits


def _group_effects(design: Design) -> tuple[Floats, Bools]:
    """The `effects` of all genes.

    Also groups × groups: whether the covariates leave anything to compare the two by.
    """
    sizes = design.stats.sizes
    coordinates = design.label_coordinates
    products = design.label_products()
    gram = np.diag(sizes) - np.outer(sizes, sizes) / design.n_cells - coordinates @ coordinates.T
    values, vectors = np.linalg.eigh(gram)
    kept = values > REDUNDANT * sizes.max()
    effects = (vectors[:, kept] / values[kept]) @ (vectors[:, kept].T @ products)
    # A difference is known if it has no part in the directions that the covariates explain.
    return effects, pair_distances(vectors[:, ~kept] @ vectors[:, ~kept].T) < 1e-6
