"""The optimum at one penalty: solve on a working set, check all genes, admit the best, repeat."""

from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._types import Floats
from ..dataset import Dataset
from ..design import Design
from .descent import Descent, Penalty
from .objectives import Loss
from .working_set import NEAR, WorkingSet, gene_pulls, grown

_MOST_CHECKS = 60
_SLACK = 1e3  # times the tolerance, while the working set is far from complete


class Fit(NamedTuple):
    weights: Floats  # outputs × genes
    bias: Floats
    history: list[float]
    violation: float  # the worst, as a multiple of its tolerance; NaN if not checked


def optimum(
    matrix: Matrix, loss: Loss, *, alpha: float, reg_lambda: float, tol: float, max_rounds: int
) -> Fit:
    design = Design.of(Dataset.of(matrix))
    gene_tolerances, bias_tolerances = _tolerances(design, loss, alpha, tol)
    weights = np.zeros(gene_tolerances.shape)
    bias = np.zeros(len(weights))
    usable = np.broadcast_to(design.usable, weights.shape)
    # Without an L1 penalty every gene ends up in the model.
    mask = usable & (alpha == 0)
    slack = 1.0 if alpha == 0 else _SLACK
    history: list[float] = []

    for _ in range(_MOST_CHECKS):
        working_set = WorkingSet(design, mask, np.float64)
        is_gene = working_set.genes >= 0
        penalty = Penalty(alpha * is_gene, reg_lambda * is_gene, 0.0 * is_gene)
        tolerances = working_set.pack(gene_tolerances, bias_tolerances)
        descent = Descent(loss, working_set)
        found, converged = descent.minimise(
            working_set.pack(weights, bias),
            penalty,
            # The biases alone are quick to solve, and may be the whole model.
            tolerances * (slack if mask.any() else 1.0),
            max_rounds - len(history),
        )
        weights = working_set.unpack(found)
        bias = found[working_set.biases]
        history += descent.history

        pulls = gene_pulls(design, descent.g, usable & ~mask, sign=0)
        outside = float(((pulls - alpha) / gene_tolerances).max())
        worst = max(
            outside, float((penalty.violations(found, descent.gradient) / tolerances).max())
        )
        if worst <= 1 or not converged:
            break
        if outside * tol < 0.25:
            slack = 1.0
        near = working_set.unpack(np.abs(descent.gradient)) > NEAR * alpha
        mask = grown((weights != 0) | near, pulls, alpha)

    # The design has moved genes that lie far from zero.
    bias -= weights @ (design.means - design.centres)
    if loss.objective.exclusive:
        bias -= bias.mean()
    return Fit(weights, bias, history or [descent.value], worst)


def _tolerances(design: Design, loss: Loss, alpha: float, tol: float) -> tuple[Floats, Floats]:
    """The violations that count as none: of the weights (outputs × genes), and of the biases."""
    scales = np.array([_scale(y.astype(np.float64), loss.weights) for y in loss.y])
    # The largest gradient that a gene could have sets the scale where alpha does not.
    largest = np.outer(scales, np.where(design.usable, design.spreads, np.inf))
    genes = np.maximum(tol * (alpha or 1e-3 * largest), 1e-11 * largest)
    # An error in the bias shows in each gene's gradient, times its mean.
    reach = np.maximum(np.abs(design.means), design.spreads) + ~design.usable
    return genes, (genes / reach).min(axis=1).clip(1e-11 * scales, tol * scales)


def _scale(y: Floats, weights: Floats) -> float:
    """The standard deviation of a target, or 1 if it is constant."""
    spread = float(np.sqrt((y - y @ weights) ** 2 @ weights))
    return spread if spread > 1e-12 * np.abs(y).max() else 1.0
