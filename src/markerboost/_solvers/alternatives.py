"""Genes that could stand in for the chosen ones."""

import numpy as np
from numba import njit

from .._types import Floats, Ints

# A gene that correlates less with a chosen one is no stand-in for it.
MIN_CORRELATION = 0.2
# Keeps the refit defined when a signature holds copies of a gene.
_RIDGE = 1e-8


@njit(nogil=True, cache=True, error_model="numpy")
def alternatives(genes: Ints, gram: Floats, products: Floats, chosen: Ints) -> tuple[Ints, Floats]:
    """Pairs of one of the `chosen` places in `genes` and a stand-in among the others.

    Returns pairs × (chosen gene, stand-in), and pairs × (correlation, the variance explained by
    the stand-in alone over that by the chosen gene, the variance explained by the refitted
    signature after the swap over that before).
    """
    m = len(genes)
    # The correlations, with the target as one more row and column.
    table = np.zeros((m + 1, m + 1))
    for a in range(m):
        for b in range(m):
            table[a, b] = gram[a, b] / np.sqrt(gram[a, a] * gram[b, b])
        table[a, a] += _RIDGE
        table[a, m] = table[m, a] = products[a] / np.sqrt(gram[a, a])
    swept, outside = table.copy(), np.ones(m, np.bool_)
    for a in chosen:
        _sweep(swept, a)
        outside[a] = False

    pairs, numbers, n = np.empty((len(chosen) * m, 2), np.int64), np.empty((len(chosen) * m, 3)), 0
    explained = -swept[m, m]
    for a in chosen:
        for b in range(m):
            # A stand-in rises and falls with the target as the chosen gene does.
            if not outside[b] or table[a, b] * np.sign(products[a] * products[b]) < MIN_CORRELATION:
                continue
            # Dropping `a` from the fit frees one direction, which `b` may take up.
            pivot = -swept[a, a]
            left = swept[b, m] + swept[a, b] * swept[a, m] / pivot
            room = swept[b, b] + swept[a, b] ** 2 / pivot
            pairs[n, 0], pairs[n, 1] = genes[a], genes[b]
            numbers[n, 0] = table[a, b]
            numbers[n, 1] = (table[b, m] / table[a, m]) ** 2
            numbers[n, 2] = 1 + (left**2 / room - swept[a, m] ** 2 / pivot) / explained
            n += 1
    return pairs[:n].copy(), numbers[:n].copy()


@njit(nogil=True, cache=True, error_model="numpy")
def _sweep(table: Floats, k: int) -> None:
    """The sweep operator: regress every other variable of a symmetric table on variable `k`."""
    row = table[k].copy()
    for a in range(len(row)):
        share = row[a] / row[k]
        for b in range(len(row)):
            table[a, b] -= share * row[b]
    for a in range(len(row)):
        table[a, k] = table[k, a] = row[a] / row[k]
    table[k, k] = -1 / row[k]
