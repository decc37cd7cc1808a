"""A whole model on one matrix: the published rounds, or the optimum from a growing working set."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._matrix import Matrix
from ..._types import Bools, Floats
from ..design import Design
from .condense import condensed
from .descent import Descent, Penalty
from .layout import Layout
from .objectives import Loss
from .sweep import Rule, tile_height

# Genes that an output may gain from one check, unless it has more than that already.
_FIRST_GENES = 24
_MOST_CHECKS = 60


class Fit(NamedTuple):
    weights: Floats  # outputs × genes
    bias: Floats
    history: list[float]
    violation: float  # the worst, as a multiple of its tolerance; NaN if not checked


def published_rounds(
    matrix: Matrix, loss: Loss, alpha: float, reg_lambda: float, n_rounds: int, eta: float,
    total_weight: float,
) -> Fit:  # fmt: skip
    n_outputs, n_genes = len(loss.y), matrix.shape[1]
    height = tile_height(*matrix.shape, int(matrix.counts().sum()))
    columns = matrix.to_tiles(height, _exact_type(matrix))
    layout = Layout(columns, np.ones((n_outputs, n_genes), bool), matrix.n_jobs, height)
    descent = Descent(loss, layout)
    # The published floor on the curvature is for weights that do not sum to 1.
    found = descent.run_published(Rule(alpha, reg_lambda, eta, 1e-5 / total_weight), n_rounds)
    table = np.zeros((n_outputs, n_genes + 1))
    layout.unpack(found, table)
    return Fit(table[:, :-1], table[:, -1], descent.history, np.nan)


def optimum(
    matrix: Matrix, loss: Loss, alpha: float, reg_lambda: float, tol: float, max_rounds: int
) -> Fit:
    """Solve on a working set, check all genes in one pass, admit the worst, and repeat."""
    design, loss = condensed(matrix, loss)
    matrix = design.matrix
    (n_cells, n_genes), n_outputs = matrix.shape, len(loss.y)
    tolerances = _tolerances(design, loss, alpha, tol)
    held, columns = np.empty(0, np.int64), sparse.csc_array((n_cells, 0))
    table = np.zeros((n_outputs, n_genes + 1))
    usable = np.broadcast_to(design.usable, (n_outputs, n_genes))
    # Without an L1 penalty every gene ends up in the model.
    mask = usable & (alpha == 0)
    history: list[float] = []
    slack = 1.0 if alpha == 0 else 1e3

    for _ in range(_MOST_CHECKS):
        new = np.setdiff1d(np.flatnonzero(mask.any(axis=0)), held, assume_unique=True)
        if len(new):
            new = design.by_spread(new)
            more = design.to_csc(new, _exact_type(matrix))
            columns = sparse.hstack([columns, more], format="csc") if len(held) else more
            held = np.append(held, new)
        layout, places = Layout(columns, mask[:, held], matrix.n_jobs), np.append(held, -1)
        descent = Descent(loss, layout)
        # The biases alone are quick to solve, and may be the whole model.
        own, leeway = table[:, places], slack if len(held) else 1.0
        found, converged = descent.minimise(
            layout.pack(own), descent.penalty(alpha, reg_lambda),
            leeway * layout.pack(tolerances[:, places]), design.centres[held], design.spreads[held],
            max_rounds - len(history),
        )  # fmt: skip
        layout.unpack(found, own)
        table[:, places] = own
        history += descent.history
        if alpha == 0 and converged:
            worst = 1.0
            break

        weights, bias_slopes = table[:, :-1], descent.gradient.sum(axis=1)
        slopes = design.matrix.xt_dot(descent.gradient.T)
        # What is left of the bias's gradient is no merit of a gene.
        nearness = np.abs(slopes - np.outer(bias_slopes, design.centres)) * usable
        everywhere = Penalty(*(np.broadcast_to(v, weights.shape) for v in (alpha, reg_lambda, 0.0)))
        misses = everywhere.violations(weights, slopes) * usable / tolerances[:, :-1]
        worst = float(max(misses.max(), (np.abs(bias_slopes) / tolerances[:, -1]).max()))
        if worst <= 1 or not converged:
            break
        # Solve loosely while the working set is still far from complete.
        outside = float(np.where(mask, 0.0, misses).max())
        slack = 1.0 if outside * tol < 0.25 else slack
        mask = _next_working_set(weights, mask, nearness, alpha)

    weights = table[:, :-1]
    bias = table[:, -1] - weights @ (design.means - design.centres)
    if loss.objective.exclusive:
        bias -= bias.mean()
    return Fit(weights, bias, history or [descent.value], worst)


def _exact_type(matrix: Matrix) -> type:
    """Single precision where that loses nothing: the columns are most of the memory."""
    stored, as_stored = matrix.source.values, matrix.scales is None and matrix.offsets is None
    exact = as_stored and stored is not None and np.can_cast(stored.dtype, np.float32)
    return np.float32 if exact else np.float64


def _tolerances(design: Design, loss: Loss, alpha: float, tol: float) -> Floats:
    """Outputs × (genes, then the bias) violations that count as none."""
    weights, spreads = loss.weights, design.spreads
    rows = (row.astype(np.float64) for row in loss.y)
    squares, highest = np.transpose(
        [((y - y @ weights) ** 2 @ weights, abs(y).max()) for y in rows]
    )
    sizes = np.where(squares > 1e-24 * highest**2, np.sqrt(squares), 1.0)
    # The largest gradient that a gene could have sets the scale where alpha does not.
    largest = np.outer(sizes, np.where(design.usable, spreads, np.inf))
    genes = np.maximum(tol * (alpha or 1e-3 * largest), 1e-11 * largest)
    # An error in the bias shows in each gene's gradient, times its mean.
    reach = np.maximum(np.abs(design.means), spreads) + ~design.usable
    bias = (genes / reach).min(axis=1).clip(1e-11 * sizes, tol * sizes)
    return np.column_stack([genes, bias])


def _next_working_set(weights: Floats, mask: Bools, nearness: Floats, alpha: float) -> Bools:
    """The genes in use, and those outside that are past the threshold or close to it."""
    chosen = (weights != 0) | (mask & (nearness > 0.8 * alpha))
    for own, scores, used in zip(chosen, nearness, weights, strict=True):
        near = np.flatnonzero((scores > 0.8 * alpha) & ~own)
        room = max(_FIRST_GENES, 2 * np.count_nonzero(used))
        own[near[np.argsort(-scores[near], kind="stable")[:room]]] = True
    return chosen
