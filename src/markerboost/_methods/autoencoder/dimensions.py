"""Which dimensions are more than noise or sequencing depth.

Both tests look at covariation: a score's sum of squares, less what it would be if its genes were
uncorrelated.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._solvers.covariates import Covariates, standardised
from ..._types import Array, Bools, Floats, Ints
from .cells import Cells
from .rounds import products_of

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


def beyond_depth(cells: Cells, unlogged: Any, encoder: Floats) -> Ints:
    """The dimensions whose genes also follow the score before the logarithm.

    Depth raises the mean of log values, as fewer are zero, but not that of normalised amounts. It
    is not regressed out, since cell types differ in it.
    """
    if unlogged is None:
        return np.arange(encoder.shape[1])
    columns = []
    for weights in encoder.T:
        genes = np.flatnonzero(weights)
        logs = cells.values[:, genes] * weights[genes]
        amounts = standardised(unlogged[:, genes].toarray().astype(np.float64)) * weights[genes]
        within = np.vdot(logs, logs), np.vdot(logs, amounts)
        columns.append((logs.sum(axis=1), amounts.sum(axis=1), *within))
    scores, amounts, uncorrelated, within_genes = map(np.array, zip(*columns, strict=True))
    covariation = np.vecdot(scores, scores) - uncorrelated
    # The genes of no program may make the weakest dimension. Their amounts fall as the others rise.
    weakest = np.argmin(covariation / uncorrelated.clip(1e-9))
    others = Covariates([], [], np.delete(amounts, weakest, axis=0).T)
    amounts[weakest] = others.residual(amounts[weakest])
    unlogged_covariation = np.vecdot(scores, amounts) - within_genes
    return np.flatnonzero(unlogged_covariation > _LEAST_UNLOGGED * covariation.clip(0))
