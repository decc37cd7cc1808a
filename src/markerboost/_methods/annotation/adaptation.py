"""Moving a classifier to a query from another protocol, condition or species.

The direction from each group to the query's cells that it claims is discounted as nuisance. The
groups stay in place: one that followed its cells would confirm its own errors. Nothing assumes
that the query has the training data's mix of groups.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ..._solvers.groups import averaging_by
from ..._types import Array, Floats, Ints
from .classifier import CellScores, Discriminant, Values
from .geometry import averaging

_ROUNDS = 4
_HALF_TRUST = 30  # a group with this many cells of the query counts half
# In squared standard deviations per gene. Under this, the query is more of the training data.
_LEAST_SHIFT = 0.003
# A protocol or condition scales genes, markers included. So even distant groups draw together, by
# about this share of the way for each unit of shift.
_DRIFT = 0.4
#: The neighbours' share in a cell's probabilities, in a query that is shifted.
SMOOTHING = 0.5


def trust(sizes: Ints) -> Floats:
    return sizes / (sizes + _HALF_TRUST)


def measure_shift(discriminant: Discriminant, values: Array) -> float:
    """How far the cells lie from their groups beyond sampling, in standard deviations per gene."""
    groups = discriminant.groups
    scaled = values * discriminant.scales(values)[:, None]
    sizes, moves = _moves(groups.means, scaled, discriminant.score(values).best)
    # Wrong labels move a mean towards other groups, so those directions are no evidence.
    span = (groups.means / np.sqrt(groups.noise)).T
    moves = (moves / np.sqrt(groups.noise)).T
    moves -= span @ np.linalg.lstsq(span, moves)[0]
    sampling = (groups.variances / groups.noise).mean(axis=1)
    sampling *= 1 / sizes.clip(1) + 1 / groups.sizes
    shift = np.average((moves**2).mean(axis=0) - sampling, weights=trust(sizes) ** 2)
    return float(np.sqrt(shift)) if shift > _LEAST_SHIFT else 0.0


def adapt(
    discriminant: Discriminant, values: Array, graph: sparse.csr_array, shift: float
) -> Discriminant:
    """`graph` has the cells' neighbours."""
    groups = discriminant.groups
    scaled = values * discriminant.scales(values)[:, None]
    average = averaging(graph)
    scores = discriminant.score(values)
    adapted = discriminant
    for _ in range(_ROUNDS):
        own = probabilities(adapted, values, scores, shift)
        labels = blend(own, average @ own, SMOOTHING).argmax(axis=1)
        sizes, moves = _moves(groups.means, scaled, labels)
        weights = trust(sizes)[:, None]
        # Depth scales all means alike. Discounting that direction would discount the groups.
        pulls = weights * groups.means / groups.noise
        growth = (pulls * moves).sum() / ((pulls * groups.means).sum() or 1.0)
        moves -= growth * groups.means
        nuisance = (moves * weights / np.sqrt(weights.sum()))[sizes > 0]
        moved = replace(
            groups,
            means=(1 + growth) * groups.means,
            factors=np.hstack([groups.factors, nuisance.T]),
        )
        adapted = replace(discriminant, groups=moved)
    return adapted


def probabilities(
    adapted: Discriminant, values: Values, trained: CellScores, shift: float
) -> Floats:
    """A classifier that was adapted to these very cells fits them well, right or wrong.
    So a cell's distance from the training data sets its certainty."""
    scores = adapted.score(values)._replace(scatter=trained.scatter)
    return adapted.probabilities(scores, _DRIFT * shift)


def blend(own: Floats, others: Floats | float, share: float) -> Floats:
    return (1 - share) * own + share * others


def _moves(means: Floats, scaled: Array, labels: Ints) -> tuple[Ints, Floats]:
    """Each group's number of cells, and the step from its means to theirs."""
    sizes = np.bincount(labels, minlength=len(means))
    found = averaging_by(labels, len(means)) @ scaled
    return sizes, (found - means) * (sizes > 0)[:, None]
