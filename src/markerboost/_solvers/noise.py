"""The noise filter: whether a gene follows a target more closely than chance allows."""

import math

import numpy as np

from .._types import Bools, Floats
from . import tails
from .outcomes import Outcomes
from .pairs import Pairs


class NoiseFilter:
    """Passes a gene that has nothing to do with the target with at most this `chance`.

    Bennett's inequality is cheap and settles most genes. It is loose for few cells, so
    `by_permutation` judges those that it leaves by the shape of their values.

    Attributes
    ----------
    is_hopeless
        Per contrast: whether there are too few cells for even a perfect marker.
    """

    def __init__(self, outcomes: Outcomes, chance: float, *, by_permutation: bool) -> None:
        self._outcomes = outcomes
        self._design = outcomes.design
        self._threshold = -math.log(chance)
        self._permutes = by_permutation and not outcomes.columns
        most = np.full(len(outcomes.norms), self._design.n_cells / 3)
        if self._permutes:
            most = tails.most_exponent(*outcomes.sizes)
        self.is_hopeless = most < self._threshold

    def passes(self, among: Bools) -> Bools:
        """Which entries of a contrasts × genes table do."""
        outcomes, threshold = self._outcomes, self._threshold
        # Student's t test comes first. Its exponent is -(df / 2) log(1 - z² / (df + 2)).
        df = max(self._design.n_cells - self._design.covariates.rank - 2, 1)
        least = min((df + 2) * -math.expm1(-2 * threshold / df), 2 * threshold)
        passed = outcomes.products**2 >= (least * outcomes.norms[:, None]) * outcomes.variances
        passed &= among
        pairs = Pairs.where(passed)
        pairs = pairs.take(~(self._bennett(pairs) >= threshold))
        passed[pairs] = False
        if self._permutes:
            pairs = pairs.take(~self.is_hopeless[pairs.contrasts])
            passed[pairs] = self._permutation(pairs) >= threshold
        return passed

    def _bennett(self, pairs: Pairs) -> Floats:
        design, outcomes = self._design, self._outcomes
        contrasts, genes = pairs
        products = outcomes.products[pairs]
        above = design.stats.highs[genes] - design.means[genes]
        below = design.means[genes] - design.stats.lows[genes]
        along, against = np.where(products < 0, [below, above], [above, below])
        largest = np.maximum(outcomes.highs[contrasts] * along, -outcomes.lows[contrasts] * against)
        variances = outcomes.norms[contrasts] * outcomes.variances[pairs]
        return tails.bennett_exponent(products, variances, largest)

    def _permutation(self, pairs: Pairs) -> Floats:
        """Of drawing the smaller side's cells at random, and getting a sum as extreme."""
        design, outcomes = self._design, self._outcomes
        contrasts, genes = pairs
        sizes = outcomes.sizes.take(contrasts, axis=1)
        products = outcomes.products[pairs]
        signs = np.sign(products) * np.where(sizes[0] <= sizes[1], 1, -1)
        extremes = np.where(signs > 0, outcomes.sides.peaks(pairs), design.stats.lows[genes])
        values, cells = tails.atoms(outcomes.sides.fitted(pairs), extremes, sizes)
        # The points are those before the covariates, so the variance may be no less than theirs.
        variances = np.maximum(outcomes.variances[pairs], design.spreads[genes] ** 2)
        z_scores = np.abs(products) / np.sqrt(outcomes.norms[contrasts] * variances)
        n_few, n_many = np.minimum(*sizes), np.maximum(*sizes)
        return tails.permutation_exponent(signs * values, cells, z_scores, n_few, n_many)
