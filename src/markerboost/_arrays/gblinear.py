"""The linear booster on arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import _checks
from .._inputs.linear import check_columns_fit, take_loss, take_margins
from .._inputs.matrix import finite, open_matrix, survey, take_matrix
from .._matrix.threads import serial_blas
from .._solvers.linear.descent import warn_unconverged
from .._solvers.linear.objectives import OBJECTIVES
from .._solvers.linear.optimum import optimum
from .._solvers.linear.rounds import Rule, fixed_rounds
from .._types import Floats


@dataclass(frozen=True, eq=False)
class LinearModel:
    """What `gblinear` returns.

    Attributes
    ----------
    weights
        Features × outputs.
    bias
        One per output.
    objective
        The name of the loss.
    loss
        After each round: the mean loss plus the penalties.
    converged
        Whether the optimality conditions hold. `None` after fixed rounds, which do not check.
    """

    weights: Floats = field(repr=False)
    bias: Floats
    objective: str
    loss: Floats = field(repr=False)
    converged: bool | None

    def margins(self, X: Any, *, base_margin: Any = None, n_jobs: int | None = None) -> Floats:
        """`base_margin + bias + X @ weights`: cells × outputs, or flat for a single output."""
        matrix = take_matrix(X, "X", n_jobs)
        if matrix.shape[1] != len(self.weights):
            raise ValueError(
                f"X has {matrix.shape[1]:,} features, but the model has {len(self.weights):,}."
            )
        offsets = take_margins(base_margin, matrix.shape[0], len(self.bias))
        used = np.flatnonzero(self.weights.any(axis=1))
        margins = matrix.take_genes(used).dot(self.weights[used]) + self.bias
        if offsets is not None:
            margins += offsets.T
        return margins[:, 0] if len(self.bias) == 1 else margins

    def predict(self, X: Any, *, base_margin: Any = None, n_jobs: int | None = None) -> Floats:
        """Values, probabilities or rates, by the objective, in the shape of `margins`."""
        margins = self.margins(X, base_margin=base_margin, n_jobs=n_jobs)
        return OBJECTIVES[self.objective].mean(margins.T).T


@serial_blas()
def gblinear(
    X: Any,
    y: Any,
    *,
    objective: str = "reg:squarederror",
    alpha: float = 0.0,
    reg_lambda: float = 0.0,
    num_round: int | None = None,
    eta: float = 0.5,
    tol: float = 1e-4,
    max_rounds: int = 5000,
    sample_weight: Any = None,
    base_margin: Any = None,
    n_jobs: int | None = None,
) -> LinearModel:
    """Fit a penalised generalised linear model by coordinate descent.

    It minimises the weighted mean loss plus `alpha * sum(|w|) + reg_lambda / 2 * sum(w ** 2)`,
    with a bias per output that is not penalised.

    Parameters
    ----------
    X
        Cells × features, dense or sparse. Zeros are values, and NaN is an error.
    y
        One value per cell, or cells × outputs. For `"multi:softprob"`: classes 0, 1, 2, ..., or
        cells × classes probabilities.
    objective
        `"reg:squarederror"`, `"binary:logistic"`, `"multi:softprob"` or `"count:poisson"`.
    alpha, reg_lambda
        The L1 and the L2 penalty, per unit of sample weight.
    num_round
        `None` finds the optimum, with exact zeros. A number runs that many of the rounds of
        XGBoost's `coord_descent` updater, and raises `DivergenceError` if they diverge.
    eta
        The step size of those fixed rounds. The optimum does not depend on it.
    tol
        The optimality conditions must hold to this share of `alpha`. Without `alpha`, the share is
        of a thousandth of the largest gradient that a feature could have.
    max_rounds
        The most rounds to spend on the optimum. Short of it, a `ConvergenceWarning` says so.
    sample_weight
        One per cell.
    base_margin
        Where the margins start, in place of 0: one number, one per cell, or cells × outputs.
    n_jobs
        Threads; all usable cores by default. The result does not depend on it.
    """
    alpha = _checks.number("alpha", alpha, least=0)
    reg_lambda = _checks.number("reg_lambda", reg_lambda, least=0)
    eta, tol = _checks.number("eta", eta, above=0), _checks.number("tol", tol, above=0, most=1)
    _checks.whole_number("max_rounds", max_rounds, least=1)
    matrix = open_matrix(X, "X", _checks.n_jobs(n_jobs))
    loss, total_weight = take_loss(objective, y, sample_weight, base_margin, matrix.shape[0])
    _checks.fits_in_memory("The weights", matrix.shape[1], len(loss.y))
    if num_round is not None or alpha == 0:
        check_columns_fit(matrix, "num_round" if num_round is not None else "alpha=0")
    finite(survey(matrix), "X")

    converged = None
    if num_round is not None:
        num_round = _checks.whole_number("num_round", num_round, least=1)
        # XGBoost's floor on the curvature is for weights that do not sum to 1.
        rule = Rule(alpha, reg_lambda, eta, least_curvature=1e-5 / total_weight)
        fit = fixed_rounds(matrix, loss, rule, num_round)
    else:
        fit = optimum(
            matrix, loss, alpha=alpha, reg_lambda=reg_lambda, tol=tol, max_rounds=max_rounds
        )
        converged = fit.violation <= 1
        if not converged:
            warn_unconverged(
                f"in {len(fit.history):,} rounds of at most {max_rounds:,}: the optimality "
                f"conditions are off by {fit.violation:.3g} times the tolerance"
            )
    weights = np.ascontiguousarray(fit.weights.T)
    return LinearModel(weights, fit.bias.copy(), objective, np.array(fit.history), converged)
