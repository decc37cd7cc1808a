"""How unlikely a gene's inner product with a target is by chance.

Each function gives an exponent: the chance is at most about `exp(-exponent)`. Arrays run over
pairs of a contrast and a gene.
"""

import math

import numpy as np
from scipy.special import gammaln

from .._matrix.jit import kernel
from .._types import Floats
from .sides import SideSums

_NEWTON_STEPS = 8
# A full Newton step overshoots when a few cells lie far from the others.
_LONGEST_STEP = 4.0
_SHORTEST_STEP = 1e-3  # the exponent is then right to about its fourth power


def bennett_exponent(products: Floats, variances: Floats, largest: Floats) -> Floats:
    """For a sum of independent terms with mean 0, this total variance and no term above `largest`.

    Unlike a normal tail, it holds for a gene seen in three cells.
    """
    u = largest * np.abs(products) / variances
    return variances / largest**2 * ((1 + u) * np.log1p(u) - u)


def most_exponent(n_few: Floats, n_many: Floats) -> Floats:
    """Of a gene that separates the sides fully, which one of all ways to deal the cells does."""
    return gammaln(n_few + n_many + 1) - gammaln(n_few + 1) - gammaln(n_many + 1)


def atoms(tally: SideSums, extremes: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """Each side's values as three points: 6 × pairs values, and their shares of its `sizes`.

    One point is zero. The others have the mean and variance of the non-zero values, with as many
    cells at the `extremes` as these allow: no real values have a heavier tail on that side.
    """
    values, cells = np.zeros((2, 6, extremes.shape[1]))
    _place_atoms(tally, extremes, sizes, values, cells)
    return values, cells


@kernel
def _place_atoms(
    tally: SideSums, extremes: Floats, sizes: Floats, values: Floats, cells: Floats
) -> None:
    for side in range(2):
        for j in range(values.shape[1]):
            n_cells = tally.sizes[side, j]
            count = tally.counts[side, j]
            mean = variance = at_extreme = 0.0
            if count:
                mean = tally.sums[side, j] / count
                variance = tally.squares[side, j] / count - mean * mean
            gap = extremes[side, j] - mean
            values[2 + side, j] = values[4 + side, j] = mean
            if variance > 1e-10 * mean * mean and gap != 0:
                at_extreme = count * variance / (variance + gap * gap)
                values[2 + side, j] -= variance / gap
                values[4 + side, j] += gap
            cells[side, j] = (n_cells - count) / n_cells * sizes[side, j]
            cells[2 + side, j] = (count - at_extreme) / n_cells * sizes[side, j]
            cells[4 + side, j] = at_extreme / n_cells * sizes[side, j]


def permutation_exponent(
    values: Floats, cells: Floats, z_scores: Floats, n_few: Floats, n_many: Floats
) -> Floats:
    """For `n_few` cells, drawn at random, whose sum lies `z_scores` above its expectation.

    `values` and `cells` are points × pairs: the values that occur, and how many cells have each.
    The exponent is that of the saddlepoint approximation, which is half the deviance that a
    logistic regression of the side on the gene explains. Newton's method approaches it from below.
    """
    n_cells = n_few + n_many
    values = values - np.vecdot(cells.T, values.T) / n_cells
    values *= (cells > 0) / np.sqrt(np.vecdot(cells.T, values.T**2) / n_cells)
    sums = z_scores * np.sqrt(n_few * n_many / n_cells)
    likelihoods = np.empty(len(sums))
    _fit_logistic(values.T.copy(), cells.T.copy(), sums, n_few, n_many, likelihoods)
    null = n_few * np.log(n_few / n_cells) + n_many * np.log(n_many / n_cells)
    return np.minimum(likelihoods - null, most_exponent(n_few, n_many))


@kernel
def _fit_logistic(
    values: Floats, cells: Floats, sums: Floats, few: Floats, many: Floats, out: Floats
) -> None:
    """Each pair's highest log-likelihood. `values` and `cells` are pairs × points."""
    n_points = values.shape[1]
    for j in range(len(sums)):
        n_few, n_many = few[j], many[j]
        # After covariates, a z-score may be more than any draw of these values gives.
        largest = 0.0
        for a in range(n_points):
            left = n_few
            for b in range(n_points):
                if values[j, b] > values[j, a] or (values[j, b] == values[j, a] and b < a):
                    left -= cells[j, b]
            largest += values[j, a] * min(max(left, 0.0), cells[j, a])
        total = min(sums[j], largest)

        intercept, slope = math.log(n_few / n_many), 0.0
        for _ in range(_NEWTON_STEPS):
            intercept_gradient, slope_gradient = n_few, total
            weight = weighted = weighted_squares = 0.0
            for a in range(n_points):
                value = values[j, a]
                chance = 1 / (1 + np.exp(-intercept - slope * value))
                intercept_gradient -= cells[j, a] * chance
                slope_gradient -= cells[j, a] * chance * value
                hessian = cells[j, a] * chance * (1 - chance) + 1e-12
                weight += hessian
                weighted += hessian * value
                weighted_squares += hessian * value * value
            # About the weighted mean of the values, the two steps are independent.
            centre = weighted / weight
            scatter = max(weighted_squares - centre * weighted, 1e-12)
            slope_step = (slope_gradient - centre * intercept_gradient) / scatter
            intercept_step = intercept_gradient / weight - centre * slope_step
            length = 0.0
            for a in range(n_points):
                length = max(length, abs(intercept_step + slope_step * values[j, a]))
            damping = _LONGEST_STEP / max(length, _LONGEST_STEP)
            intercept += damping * intercept_step
            slope += damping * slope_step
            if length < _SHORTEST_STEP:
                break

        out[j] = intercept * n_few + slope * total
        for a in range(n_points):
            margin = intercept + slope * values[j, a]
            out[j] -= cells[j, a] * (max(margin, 0.0) + math.log1p(math.exp(-abs(margin))))
