"""Genes that could stand in for the chosen ones."""

from typing import NamedTuple

import numpy as np

from .._types import Floats, Ints

# A gene that correlates less with a chosen one is no stand-in for it.
MIN_CORRELATION = 0.2


class Alternatives(NamedTuple):
    """One entry per pair of a chosen gene and a stand-in."""

    chosen: Ints
    others: Ints
    correlation: Floats
    strength: Floats  # variance explained by the stand-in alone, over that by the chosen gene
    retained: Floats  # variance explained by the refitted signature after the swap, over before


def alternatives(genes: Ints, gram: Floats, products: Floats, chosen: Ints) -> Alternatives:
    """Pairs among sorted `genes`, ordered as `chosen` and then by falling correlation."""
    scale = gram.diagonal() ** -0.5
    correlation, products = gram * scale * scale[:, None], products * scale
    inside = np.searchsorted(genes, chosen)
    # Signed so that a stand-in rises and falls with the target as the chosen gene does.
    agreement = correlation[inside] * np.sign(products[inside, None] * products)
    agreement[:, inside] = 0.0
    a, b = np.nonzero(agreement >= MIN_CORRELATION)
    order = np.lexsort((-agreement[a, b].round(10), a))
    a, b = a[order], b[order]

    # Dropping gene a from a least-squares fit frees one direction, which gene b may take up.
    # The small ridge keeps this defined when a signature holds copies of a gene.
    inverse = np.linalg.inv(correlation[inside[:, None], inside] + 1e-8 * np.eye(len(inside)))
    weights, mixes = inverse @ products[inside], inverse @ correlation[inside]
    explained, pivots = weights @ products[inside], inverse.diagonal()[a]
    left = (products - weights @ correlation[inside])[b] + mixes[a, b] * weights[a] / pivots
    room = 1 + 1e-8 - (mixes * correlation[inside]).sum(axis=0)[b] + mixes[a, b] ** 2 / pivots
    swapped = explained - weights[a] ** 2 / pivots + left**2 / np.maximum(room, 1e-8)
    strength = (products[b] / products[inside[a]]) ** 2
    return Alternatives(
        chosen[a], genes[b], correlation[inside[a], b], strength, swapped / explained
    )
