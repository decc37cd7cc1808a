"""How unlikely a gene's inner product with a target is by chance.

Each function gives an exponent: the chance is at most about `exp(-exponent)`.
"""

import math

import numpy as np
from scipy.special import expit

from .._types import Floats
from .sides import Tally

_NEWTON_STEPS = 8
# A full Newton step overshoots when a few cells lie far from the others.
_LONGEST_STEP = 4.0


def bennett_exponent(products: Floats, variances: Floats, largest: Floats) -> Floats:
    """For a sum of independent terms with mean 0, this total variance and no term above `largest`.

    Unlike a normal tail, it holds for a gene seen in three cells.
    """
    u = largest * np.abs(products) / variances
    return variances / largest**2 * ((1 + u) * np.log1p(u) - u)


def most_exponent(n_few: float, n_many: float) -> float:
    """Of a gene that separates the sides fully, which one of all ways to deal the cells does."""
    return math.lgamma(n_few + n_many + 1) - math.lgamma(n_few + 1) - math.lgamma(n_many + 1)


def atoms(side: Tally, extremes: Floats) -> tuple[Floats, Floats]:
    """A side's values as three points: 3 × genes values, and their shares of its cells.

    One point is zero. The others have the mean and variance of the non-zero values, with as many
    cells at the `extremes` as these allow: no real values have a heavier tail on that side.
    """
    counts = side.counts.clip(1)
    means = side.sums / counts
    variances = side.squares / counts - means**2
    gaps = extremes - means
    varies = (variances > 1e-10 * means**2) & (gaps != 0)
    variances = np.where(varies, variances, 0.0)
    gaps = np.where(varies, gaps, 1.0)
    at_extreme = side.counts * variances / (variances + gaps**2)
    values = [np.zeros_like(means), means - variances / gaps, np.where(varies, extremes, means)]
    cells = [side.size - side.counts, side.counts - at_extreme, at_extreme]
    return np.array(values), np.array(cells) / side.size


def permutation_exponent(
    values: Floats, cells: Floats, z_scores: Floats, n_few: float, n_many: float
) -> Floats:
    """For `n_few` cells, drawn at random, whose sum lies `z_scores` above its expectation.

    `values` and `cells` are points × genes: the values that occur, and how many cells have each.
    The exponent is that of the saddlepoint approximation, which is half the deviance that a
    logistic regression of the side on the gene explains. Newton's method approaches it from below.
    """
    n_cells = n_few + n_many
    values = values - (cells * values).sum(axis=0) / n_cells
    values *= (cells > 0) / np.sqrt((cells * values**2).sum(axis=0) / n_cells)
    sums = z_scores * math.sqrt(n_few * n_many / n_cells)
    # After covariates, a z-score may be more than any draw of these values gives.
    sums = np.minimum(sums, _largest_sums(values, cells, n_few))

    intercepts = np.full(len(sums), math.log(n_few / n_many))
    slopes = np.zeros(len(sums))
    for _ in range(_NEWTON_STEPS):
        chances = expit(intercepts + slopes * values)
        expected = cells * chances
        hessians = expected * (1 - chances) + 1e-12
        hessian = hessians.sum(axis=0)
        centres = (hessians * values).sum(axis=0) / hessian
        gaps = values - centres
        gradients = sums - n_few * centres - (expected * gaps).sum(axis=0)
        slope_steps = gradients / (hessians * gaps**2).sum(axis=0)
        centre_steps = (n_few - expected.sum(axis=0)) / hessian
        lengths = np.abs(centre_steps + slope_steps * gaps).max(axis=0)
        damping = _LONGEST_STEP / lengths.clip(_LONGEST_STEP)
        intercepts += damping * (centre_steps - slope_steps * centres)
        slopes += damping * slope_steps

    normalisers = (cells * np.logaddexp(0, intercepts + slopes * values)).sum(axis=0)
    null = n_few * math.log(n_few / n_cells) + n_many * math.log(n_many / n_cells)
    exponents = intercepts * n_few + slopes * sums - normalisers - null
    return np.minimum(exponents, most_exponent(n_few, n_many))


def _largest_sums(values: Floats, cells: Floats, n_drawn: float) -> Floats:
    order = np.argsort(-values, axis=0)
    values = np.take_along_axis(values, order, axis=0)
    cells = np.take_along_axis(cells, order, axis=0)
    above = cells.cumsum(axis=0) - cells
    return (values * np.clip(n_drawn - above, 0, cells)).sum(axis=0)
