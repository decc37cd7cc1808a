"""The classifier on a few genes that models and held-out scores share: a ridge softmax."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from ..._matrix import Matrix
from ..._matrix.parts import at_hand
from ..._matrix.threads import map_threads
from ..._types import Floats, Ints
from ..design import Design
from ..groups import renumbered, thinned
from .objectives import OBJECTIVES, cell_slices

# Per unit of weight and of the genes' mean variance. Held-out confidence then matches accuracy.
_RIDGE = 0.007
# The variance of a group's indicator at the optimum, roughly, as a share of that at the start.
_DOUBT = 0.1


def fit_softmax(
    matrix: Matrix, labels: Ints, n_groups: int, most: int, *, tol: float = 1e-3
) -> tuple[Floats, Floats]:
    """`softmax_weights` from up to `most` cells a group. A group without cells never wins."""
    present, labels = renumbered(labels)
    weights = np.zeros((matrix.shape[1], n_groups))
    bias = np.full(n_groups, -np.inf)
    bias[present] = 0.0
    if matrix.shape[1] and len(present) > 1:
        design = thinned_design(matrix, labels, most)
        weights[:, present], bias[present] = softmax_weights(design, np.bincount(labels), tol=tol)
    return weights, bias


def thinned_design(matrix: Matrix, labels: Ints, most: int) -> Design:
    cells = thinned(matrix, labels, most)
    return Design.of(at_hand(matrix.take_rows(cells)), labels=labels[cells])


def softmax_weights(design: Design, sizes: Ints, *, tol: float = 1e-3) -> tuple[Floats, Floats]:
    """Genes × groups weights, and biases. The design has some cells of groups of these `sizes`.

    A group weighs as the square root of its size: rare types are found, yet common ones stay
    likelier.
    """
    usable = design.usable
    weights = np.zeros((len(usable), len(sizes)))
    weights[usable], bias = ridge_softmax(
        design.matrix.to_csr()[:, usable],
        design.labels,
        (np.sqrt(sizes) / design.stats.sizes)[design.labels],
        _RIDGE * float(design.spreads.mean()) ** 2,
        tol=tol,
        n_jobs=design.matrix.n_jobs,
    )
    # The design has moved genes that lie far from zero.
    bias -= (design.means - design.centres) @ weights
    return weights, bias - bias.mean()


def ridge_softmax(
    x: Any, labels: Ints, cell_weights: Floats, ridge: float, *, tol: float = 1e-3, n_jobs: int = 1
) -> tuple[Floats, Floats]:
    """Minimise the weighted mean cross-entropy plus `ridge / 2 * sum(weights ** 2)`, by L-BFGS.

    `x` is cells × genes, dense or CSR. Each label from 0 up must have some weight, and `ridge`
    must be positive. No gradient is left above about `tol` times the largest that it could be.
    Returns genes × groups weights, and the biases.
    """
    cell_weights = cell_weights / cell_weights.sum()
    priors = np.bincount(labels, cell_weights)
    groups = np.arange(len(priors))[:, None]
    x = sparse.csr_array(x, dtype=float) if sparse.issparse(x) else np.asarray(x, float)
    blocks = [(x[cells], cells) for cells in cell_slices(len(priors), len(labels))]
    # L-BFGS sees centred genes, then the bias, in units in which all have about the same Hessian.
    means = cell_weights @ x
    variances = np.maximum(cell_weights @ x**2 - means**2, 0.0)
    hessian = _DOUBT * np.outer(np.append(variances, 1.0), priors * (1 - priors))
    hessian[:-1] += ridge
    units = hessian**-0.5

    def of_block(weights: Floats, bias: Floats, block: tuple[Any, slice]) -> tuple[float, Floats]:
        rows, cells = block
        y = labels[cells] == groups
        margins = np.ascontiguousarray((rows @ weights + bias).T)
        mean, losses = OBJECTIVES["multi:softprob"].evaluate(margins, y)
        g = (mean - y) * cell_weights[cells]
        return float(losses @ cell_weights[cells]), np.vstack([rows.T @ g.T, g.sum(axis=1)])

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        table = point.reshape(units.shape) * units
        weights = table[:-1]
        task = partial(of_block, weights, table[-1] - means @ weights)
        loss = ridge / 2 * float((weights**2).sum())
        gradient = np.zeros(table.shape)
        for block_loss, block_gradient in map_threads(task, blocks, n_jobs):
            loss += block_loss
            gradient += block_gradient
        gradient[:-1] += ridge * weights - np.outer(means, gradient[-1])
        return loss, (gradient * units).ravel()

    start = np.zeros(units.shape)
    start[-1] = np.log(priors) / units[-1]
    options = {"gtol": tol, "ftol": 0.0, "maxiter": 500}
    found = minimize(loss_and_gradient, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    table = found.x.reshape(units.shape) * units
    return table[:-1], table[-1] - means @ table[:-1]
