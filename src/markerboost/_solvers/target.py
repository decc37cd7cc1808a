"""A contrast as solvers see it: inner products with the genes that may enter its signature."""

from typing import NamedTuple

import numpy as np

from .._types import Floats, Ints
from .dataset import Contrast
from .design import Design
from .products import Combination, Gram

#: How many of a target's strongest candidates are singled out.
N_LEADERS = 40


class HeadStart(NamedTuple):
    """Inner products that were worked out beforehand. They save passes, and change no result."""

    gram: Gram  # of the genes that are likely to be needed
    fit: Combination  # one that is close to the fit to come
    norm: float  # its inner product with itself
    products: Floats  # and with the genes of the target


class Target(NamedTuple):
    """What is known of a target `y`, after the covariates. Arrays run over `genes`."""

    design: Design
    contrast: Contrast
    sign: int  # of the coefficients that are allowed, or 0 for both
    genes: Ints  # sorted: the candidates and the mandatory genes
    products: Floats  # with `y`
    norms: Floats  # as in `Design`
    mandatory: Ints  # places in `genes`
    norm: float  # y'y, or 0 if there is nothing to fit
    reason: str  # why there is no candidate
    all_products: Floats  # of `y` with every gene
    n_eligible: int  # genes that chance could have made candidates
    start: Floats | float = 0.0  # mandatory coefficients that `y` is already the residual of
    head_start: HeadStart | None = None
    gram: Floats | None = None  # of all `genes`, with which boosting reads no cell

    @property
    def n_given(self) -> int:
        """Mandatory genes, also those that were left out because they do not vary."""
        return len(self.contrast.mandatory)

    def leaders(self) -> Ints:
        """Sorted places: the mandatory genes, and those that explain most on their own."""
        count = N_LEADERS + len(self.mandatory)
        if len(self.genes) <= count:
            return np.arange(len(self.genes))
        scores = self.products**2 / self.norms
        scores[self.mandatory] = np.inf
        return np.sort(scores.argpartition(-count)[-count:])
