"""A fixed number of the rounds of XGBoost's `coord_descent` updater, from zero."""

from itertools import product
from typing import NamedTuple

import numpy as np

from ..._matrix import Matrix
from ..._matrix.threads import map_threads, progress
from ..._types import Ints
from .descent import DivergenceError, elastic_net
from .kernels import as_columns, xgboost_sweep
from .objectives import Loss
from .optimum import Fit

_VALUES_PER_CHUNK = 2**18


class Rule(NamedTuple):
    l1: float
    l2: float
    eta: float
    least_curvature: float  # a feature with less is not moved


def fixed_rounds(matrix: Matrix, loss: Loss, rule: Rule, n_rounds: int) -> Fit:
    columns = as_columns(matrix.to_csc(matrix.counts(), np.float64))
    weights = np.zeros((len(loss.y), matrix.shape[1]))
    bias = np.zeros(len(weights))
    margins, g, h = np.zeros((3, *loss.y.shape))
    # All outputs of a thread visit a chunk of columns while it is in the cache.
    firsts = np.flatnonzero(np.diff(columns[2][:-1] // _VALUES_PER_CHUNK)) + 1
    chunks = np.split(np.arange(matrix.shape[1]), firsts)
    shares = np.array_split(np.arange(len(weights)), min(len(weights), matrix.n_jobs))

    def evaluate() -> float:
        value = loss.differentiate(margins, (g, h), loss.objective.xgboost_hessian, matrix.n_jobs)
        return value + elastic_net(weights[weights != 0], rule.l1, rule.l2)

    # The loss shows whether a round diverged.
    @np.errstate(all="ignore")
    def sweep(outputs: Ints) -> None:
        for k in outputs:
            step = -rule.eta * g[k].sum() / h[k].sum()
            bias[k] += step
            margins[k] += step
            g[k] += step * h[k]
        for features, k in product(chunks, outputs):
            xgboost_sweep(columns, features, (g[k], h[k]), tuple(rule), weights[k], margins[k])

    start = evaluate()
    history = []
    for _ in progress(range(n_rounds), n_rounds, "Rounds"):
        list(map_threads(sweep, shares, matrix.n_jobs))
        history.append(evaluate())
        if not np.isfinite(history[-1]):
            break
    # The loss may wobble, but not give up a tenth of what it had gained.
    best = np.nanmin([start, *history])
    if not history[-1] - best <= 0.1 * (start - best) + 1e-9 * start:
        raise DivergenceError(
            f"The rounds diverged: the loss started at {start:.4g}, was at best {best:.4g}, "
            f"and is {history[-1]:.4g} after round {len(history)}. Lower eta, or use "
            "num_round=None, which converges."
        )
    return Fit(weights, bias, history, np.nan)
