"""The sums over cells that a fit starts from. They add up, so a subsample costs no pass."""

from collections.abc import Sequence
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
    vectors = np.hstack([covariates.numeric, values])
    products = shifted.products(vectors) if vectors.size else np.empty((0, shifted.shape[1]))
    return Sums(stats, moments, levels, products)


def add_sums(parts: Sequence[Sums]) -> Sums:
    stats = shifted = _add_moments([part.stats for part in parts])
    if parts[0].shifted is not parts[0].stats:
        shifted = _add_moments([part.shifted for part in parts])
    levels = [_add_moments(own) for own in zip(*(part.levels for part in parts), strict=True)]
    return Sums(
        stats, shifted, levels, sum(part.products for part in parts[1:]) + parts[0].products
    )


def compact(moments: Moments) -> Moments:
    """With the squares summed over the labels, which is all that a fit needs of them."""
    return moments._replace(squares=moments.squares.sum(axis=0, keepdims=True))


def _add_moments(parts: Sequence[Moments]) -> Moments:
    total = Moments(*(field.copy() for field in parts[0]))
    for part in parts[1:]:
        for combine, own, other in zip(
            [np.add] * 4 + [np.minimum, np.maximum], total, part, strict=True
        ):
            combine(own, other, out=own)
    return total
