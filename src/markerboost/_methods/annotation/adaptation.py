"""Moving a classifier to a query from another protocol, condition or species.

Each group moves to the query's cells that it claims, and the directions of those moves are
discounted as nuisance. Nothing assumes that the query has the training data's mix of groups.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from ..._types import Array, Floats, Ints
from .classifier import Discriminant, Scores, Values
from .geometry import averaging, membership

_ROUNDS = 4
_HALF_TRUST = 30  # a group with this many cells of the query moves half of the way
# A shift of this size, in squared standard deviations per gene, is half followed. Under a tenth
# of it, the query counts as more of the training data.
_HALF_SHIFT = 0.03
_NEIGHBOURS_SAY = 0.55  # in which group claims a cell
#: The neighbours' share in the final probabilities, under a large shift.
SMOOTHING = 0.3


def trust(sizes: Ints) -> Floats:
    return sizes / (sizes + _HALF_TRUST)


def shift_strength(discriminant: Discriminant, values: Array) -> float:
    """From 0 to 1: how far these cells lie from their groups, beyond what sampling explains."""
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
    return float(shift / (shift + _HALF_SHIFT)) if shift > _HALF_SHIFT / 10 else 0.0


def adapt(
    discriminant: Discriminant, values: Array, graph: sparse.csr_array, strength: float
) -> Discriminant:
    """`graph` has the cells' neighbours, and `strength` is their `shift_strength`."""
    groups = discriminant.groups
    scaled = values * discriminant.scales(values)[:, None]
    average = averaging(graph)
    scores = discriminant.score(values)
    adapted = discriminant
    for _ in range(_ROUNDS):
        own = probabilities(adapted, values, scores)
        votes = blend(own, average @ own, _NEIGHBOURS_SAY)
        labels = votes.argmax(axis=1)
        sizes, moves = _moves(groups.means, scaled, labels)
        weights = trust(sizes)[:, None]
        # Depth scales all means alike. Discounting that direction would discount the groups.
        pulls = weights * groups.means / groups.noise
        growth = (pulls * moves).sum() / ((pulls * groups.means).sum() or 1.0)
        moves -= growth * groups.means
        nuisance = (moves * weights * np.sqrt(strength / weights.sum()))[sizes > 0]
        # A group that followed cells of doubtful label would only confirm its errors.
        certainty = np.bincount(labels, votes.max(axis=1), len(sizes)) / sizes.clip(1)
        steps = growth * groups.means + weights * certainty[:, None] ** 2 * moves
        moved = replace(
            groups,
            means=groups.means + strength * steps,
            factors=np.hstack([groups.factors, nuisance.T]),
        )
        adapted = replace(discriminant, groups=moved)
    return adapted


def probabilities(adapted: Discriminant, values: Values, trained: Scores) -> Floats:
    """Groups that were moved to these very cells fit them well, right or wrong. So a cell's
    distance from the training data sets its certainty."""
    return adapted.probabilities(adapted.score(values)._replace(scatter=trained.scatter))


def blend(own: Floats, others: Floats | float, share: float) -> Floats:
    return (1 - share) * own + share * others


def _moves(means: Floats, scaled: Array, labels: Ints) -> tuple[Ints, Floats]:
    """Each group's number of cells, and the step from its means to theirs."""
    sizes = np.bincount(labels, minlength=len(means))
    found = averaging(membership(labels, len(means))) @ scaled
    return sizes, (found - means) * (sizes > 0)[:, None]
