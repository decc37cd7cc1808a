"""Genes that could stand in for the chosen ones."""

from typing import NamedTuple

import numpy as np

from .._solvers.products import Gram
from .._types import Floats, Ints

#: A gene that correlates less with a chosen one is no stand-in for it.
MIN_CORRELATION = 0.2
# Keeps the refit defined when a signature holds copies of a gene.
_RIDGE = 1e-8


class Alternatives(NamedTuple):
    """Pairs of a chosen gene and a stand-in. Those of one chosen gene stand together."""

    genes: Ints
    others: Ints
    correlation: Floats
    strength: Floats  # the variance explained by the stand-in alone over that by the gene alone
    fit_retained: Floats  # the variance explained by the signature after the swap over that before

    @classmethod
    def none(cls) -> Alternatives:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), *np.empty((3, 0)))


def find_alternatives(gram: Gram, products: Floats, chosen: Ints) -> Alternatives:
    """For some `chosen` places in `gram.genes`, whose `products` with the target are given."""
    if not len(chosen):
        return Alternatives.none()
    lengths = np.sqrt(gram.values.diagonal())
    correlations = gram.values.take(chosen, axis=0) / np.outer(lengths[chosen], lengths)
    products = products / lengths
    # A stand-in rises and falls with the target as the chosen gene does.
    close = correlations * np.sign(np.outer(products[chosen], products)) >= MIN_CORRELATION
    close[:, chosen] = False
    rows, others = np.nonzero(close)
    order = np.lexsort((-np.abs(correlations[close]).round(10), rows))
    rows, others = rows[order], others[order]

    # Regress the target and every gene on the chosen ones.
    inverse = np.linalg.inv(correlations[:, chosen] + _RIDGE * np.eye(len(chosen)))
    coefficients = inverse @ products[chosen]
    slopes = inverse @ correlations
    residual_products = products - coefficients @ correlations
    residual_norms = 1 + _RIDGE - np.vecdot(slopes.T, correlations.T)
    # Dropping a gene from the fit frees one direction, which the stand-in may take up.
    pivots = inverse.diagonal()[rows]
    shares = slopes[rows, others] / pivots
    freed_products = residual_products[others] + shares * coefficients[rows]
    freed_norms = residual_norms[others] + shares**2 * pivots
    change = freed_products**2 / freed_norms - coefficients[rows] ** 2 / pivots
    return Alternatives(
        genes=gram.genes[chosen[rows]],
        others=gram.genes[others],
        correlation=correlations[rows, others],
        strength=(products[others] / products[chosen[rows]]) ** 2,
        fit_retained=1 + change / (coefficients @ products[chosen]),
    )
