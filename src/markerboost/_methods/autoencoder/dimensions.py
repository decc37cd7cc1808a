"""Which dimensions are more than noise or sequencing depth.

Both tests look at covariation: a score's sum of squares, less what it would be if its genes were
uncorrelated.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._solvers.covariates import Covariates
from ..._types import Array, Bools, Floats, Ints
from .cells import Cells
from .rounds import correlations, products_of

_LEAST_Z = 5.0
_LEAST_UNLOGGED = 0.25  # of a dimension's covariation


def stand_out(tests: Array, sizes: Ints, starts: Sequence[Floats]) -> Bools:
    """Whether the genes of each component also covary in the folds that did not shape it."""
    excess, variance = np.zeros((2, starts[0].shape[1]))
    for test, size, components in zip(tests, sizes, starts, strict=True):
        uncorrelated = test.diagonal() @ components**2
        excess += np.vecdot(products_of(test, components), components.T) - uncorrelated
        # That of the covariation of independent genes.
        variance += 2 * uncorrelated**2 / size
    return excess > _LEAST_Z * np.sqrt(variance)


def matched(gram: Array, encoder: Floats, other: Floats) -> Floats:
    """The `other` encoder, with its dimensions in the order and with the signs of the first."""
    table = correlations(gram, encoder, other)
    rows, columns = linear_sum_assignment(-np.abs(table))
    return other[:, columns] * np.where(table[rows, columns] < 0, -1, 1)


def beyond_depth(cells: Cells, folds: Ints, encoders: Sequence[Floats]) -> Ints:
    """The dimensions whose genes also follow the score before the logarithm. One pass.

    Depth raises the mean of log values, as fewer are zero, but not that of normalised amounts. It
    is not regressed out, since cell types differ in it. Each fold is scored by the encoder that was
    trained without it: in its own cells, a chosen gene's amount follows the score by chance.
    """
    n_dims = encoders[0].shape[1]
    genes = np.flatnonzero(np.any(encoders, axis=(0, 2)))
    if (all_amounts := cells.unlogged(genes)) is None:
        return np.arange(n_dims)
    scores, amounts = np.empty((2, n_dims, len(folds)))
    uncorrelated, within_genes = np.zeros((2, n_dims))
    for fold, encoder in enumerate(encoders):
        inside, weights = np.flatnonzero(folds == fold), encoder[genes]
        logs, unlogged = cells.values[inside[:, None], genes], all_amounts[inside]
        scores[:, inside] = (logs @ weights).T
        amounts[:, inside] = (unlogged @ weights).T
        uncorrelated += (logs * logs).sum(axis=0, dtype=float) @ weights**2
        within_genes += (logs * unlogged).sum(axis=0) @ weights**2
    covariation = np.vecdot(scores, scores) - uncorrelated
    # The genes of no program may make the weakest dimension. Their amounts fall as the others rise.
    weakest = np.argmin(covariation / uncorrelated.clip(1e-9))
    others = Covariates([], [], np.delete(amounts, weakest, axis=0).T)
    amounts[weakest] = others.residual(amounts[weakest])
    unlogged_covariation = np.vecdot(scores, amounts) - within_genes
    return np.flatnonzero(unlogged_covariation > _LEAST_UNLOGGED * covariation.clip(0))
