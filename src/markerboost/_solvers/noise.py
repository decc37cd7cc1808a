"""The noise filter: whether a gene follows a target more closely than chance allows."""

import math

import numpy as np

from .._types import Bools, Floats, Ints
from . import tails
from .response import Response
from .sides import Sides


class NoiseFilter:
    """Passes a gene that has nothing to do with the target with at most this `chance`.

    Bennett's inequality is cheap and settles most genes. It is loose for few cells, so
    `by_permutation` judges those that it leaves by the shape of their values.
    """

    def __init__(self, sides: Sides, chance: float, *, by_permutation: bool) -> None:
        self._sides = sides
        self._design = sides.design
        self._threshold = -math.log(chance)
        self._by_permutation = by_permutation

    def passes(self, response: Response, among: Bools) -> Bools:
        """Which of some genes do."""
        # Student's t test comes first. Its exponent is -(df / 2) log(1 - z² / (df + 2)).
        df = max(self._design.n_cells - self._design.covariates.rank - 2, 1)
        least = min((df + 2) * -math.expm1(-2 * self._threshold / df), 2 * self._threshold)
        passed = among & (response.products**2 >= least * response.norm * response.variances)
        genes = np.flatnonzero(passed)
        passed[genes] = self._bennett(response, genes) >= self._threshold
        genes = genes[~passed[genes]]
        if len(genes) and self._permutes(response) and not self.is_hopeless(response):
            passed[genes] = self._permutation(response, genes) >= self._threshold
        return passed

    def is_hopeless(self, response: Response) -> bool:
        """Whether there are too few cells for even a perfect marker."""
        if self._permutes(response):
            return tails.most_exponent(*response.sizes) < self._threshold
        return self._design.n_cells < 3 * self._threshold

    def _permutes(self, response: Response) -> bool:
        return self._by_permutation and response.column is None

    def _bennett(self, response: Response, genes: Ints) -> Floats:
        design = self._design
        products = response.products[genes]
        above = design.stats.highs[genes] - design.means[genes]
        below = design.means[genes] - design.stats.lows[genes]
        along, against = np.where(products < 0, [below, above], [above, below])
        largest = np.maximum(response.high * along, -response.low * against)
        return tails.bennett_exponent(products, response.norm * response.variances[genes], largest)

    def _permutation(self, response: Response, genes: Ints) -> Floats:
        """Of drawing the smaller side's cells at random, and getting a sum as extreme."""
        design = self._design
        n_few, n_many = sorted(response.sizes)
        products = response.products[genes]
        signs = np.sign(products) * (1 if response.sizes[0] == n_few else -1)
        peaks = self._sides.peaks(response.rows, genes)
        extremes = np.where(signs > 0, peaks, design.stats.lows[genes])
        tally = self._sides.fitted(response.rows, genes)
        values, cells = tails.atoms(tally, extremes, response.sizes)
        # The points are those before the covariates, so the variance may be no less than theirs.
        variances = np.maximum(response.variances[genes], design.spreads[genes] ** 2)
        z_scores = np.abs(products) / np.sqrt(response.norm * variances)
        return tails.permutation_exponent(signs * values, cells, z_scores, n_few, n_many)
