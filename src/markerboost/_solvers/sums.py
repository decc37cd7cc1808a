"""The sums over cells that a fit starts from. They add up, so a subsample costs no pass."""

from collections.abc import Sequence
from copy import deepcopy
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix, Moments
from .._types import Floats, Ints
from .covariates import Covariates

# With less variance than this share of its mean square, centring by algebra would lose digits.
_ILL_CONDITIONED = 1e-4


class Sums(NamedTuple):
    stats: Moments  # per label, of the matrix as given
    shifted: Moments  # the same, of the matrix that the products below and the solvers use
    levels: list[Moments]  # per level of each factor
    products: Floats  # with the numeric covariates, then with the continuous targets


def well_conditioned(matrix: Matrix, stats: Moments) -> Matrix:
    """Move genes that lie far from zero next to it. Centred fits do not notice a shift."""
    n_cells = matrix.shape[0]
    squares = stats.squares.sum(axis=0)
    far = squares - stats.sums.sum(axis=0) ** 2 / n_cells < _ILL_CONDITIONED * squares
    far &= stats.lows * stats.highs > 0
    return matrix.shifted(np.where(far, stats.highs, 0.0)) if far.any() else matrix


def take_sums(
    shifted: Matrix, stats: Moments, labels: Ints, covariates: Covariates, values: Floats
) -> Sums:
    """The other sums, given the `stats` of the matrix before `well_conditioned`."""
    moments = stats
    if shifted.offsets is not None:
        moments = compact(shifted.moments(labels, len(stats.sizes)))
    levels = list(map(shifted.moments, covariates.factors, covariates.n_levels))
    vectors = np.hstack([covariates.numeric, values]) if covariates.numeric.size else values
    products = shifted.xt_dot(vectors) if vectors.size else np.empty((0, shifted.shape[1]))
    return Sums(stats, moments, levels, products)


def add_sums(parts: Sequence[Sums]) -> Sums:
    return reduce(add_to_sums, parts[1:], deepcopy(parts[0]))


def add_to_sums(total: Sums, part: Sums) -> Sums:
    """In place."""
    total.stats.add(part.stats)
    if total.shifted is not total.stats:
        total.shifted.add(part.shifted)
    for own, more in zip(total.levels, part.levels, strict=True):
        own.add(more)
    np.add(total.products, part.products, out=total.products)
    return total


def compact(moments: Moments) -> Moments:
    """With the squares summed over the labels, which is all that a fit needs of them."""
    return moments._replace(squares=moments.squares.sum(axis=0, keepdims=True))
