"""Losses. All arrays are outputs × cells. A new objective is one more entry in `OBJECTIVES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from ..._matrix.threads import map_threads
from ..._types import Array, Floats
from .kernels import fill_derivatives

# Of the margins that are worked on at once, so that the temporaries stay in cache.
_BYTES_PER_TASK = 2**19


class Hessian(NamedTuple):
    """A cell's is the larger of two terms: a multiple of its variance, and one of its residual."""

    per_variance: float
    per_residual: float
    floor: float  # added to the second


class Objective(NamedTuple):
    """A loss whose gradient in the margins is `mean - y`."""

    #: `(margins, y) -> (mean, loss)`. The losses of a cell's outputs may come summed.
    evaluate: Callable[[Floats, Array], tuple[Floats, Floats]]
    #: The second derivative, from the mean.
    variance: Callable[[Floats], Floats]
    #: XGBoost's Hessian, as a multiple of `variance`.
    damping: float
    #: The range of `y`.
    bounds: tuple[float, float]
    #: Whether the outputs are the classes of one label.
    exclusive: bool = False

    def mean(self, margins: Floats) -> Floats:
        return self.evaluate(margins, np.zeros(margins.shape, bool))[0]

    @property
    def safe_hessian(self) -> Hessian:
        """The variance, but large enough to keep each cell's Newton step in the margin within 4.

        Far from its label a cell's variance vanishes, unless `y` has no bounds. The floor keeps it
        from rounding to zero where a covariate rules a class out.
        """
        return Hessian(1.0, 0.0 if np.isinf(self.bounds[0]) else 0.25, 1e-25)

    @property
    def xgboost_hessian(self) -> Hessian:
        return Hessian(float(self.damping), 0.0, 1e-16)


def softmax(margins: Floats) -> tuple[Floats, Floats]:
    """The probabilities, and each cell's log-sum-exp."""
    highest = margins.max(axis=0)
    odds = margins - highest
    np.exp(odds, out=odds)
    totals = odds.sum(axis=0)
    odds *= 1 / totals
    return odds, highest + np.log(totals)


def _squared(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    return margins, 0.5 * (margins - y) ** 2


def _logistic(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    odds = np.exp(-np.abs(margins))  # of the less likely outcome, which cannot overflow
    loss = np.log1p(odds) + np.maximum(margins, 0) - y * margins
    return np.maximum(odds, margins > 0) / (1 + odds), loss


def _multinomial(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    mean, log_totals = softmax(margins)
    return mean, log_totals - (margins * y).sum(axis=0)


def _poisson(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    mean = np.exp(margins)
    return mean, mean - y * (margins + 1) + xlogy(y, y)


def _bernoulli_variance(mean: Floats) -> Floats:
    return mean * (1 - mean)


OBJECTIVES = {
    "reg:squarederror": Objective(_squared, np.ones_like, 1.0, (-np.inf, np.inf)),
    "binary:logistic": Objective(_logistic, _bernoulli_variance, 1.0, (0, 1)),
    "multi:softprob": Objective(_multinomial, _bernoulli_variance, 2.0, (0, 1), exclusive=True),
    "count:poisson": Objective(_poisson, lambda mean: mean, np.exp(0.7), (0, np.inf)),
}


class Loss(NamedTuple):
    """An objective with its data."""

    objective: Objective
    y: Array
    weights: Floats  # per cell, summing to 1
    base_margin: Floats | None = None
    precision: type[np.floating] = np.float64  # in which `differentiate` works on a cell

    def differentiate(
        self,
        margins: Floats,
        derivatives: tuple[Floats, Array],
        hessian: Hessian,
        n_jobs: int,
    ) -> float:
        """Fill in the weighted gradient and `hessian`, and return the mean loss.

        The gradient may take the place of the margins.
        """

        # A trial step may overflow; its loss then rules it out.
        @np.errstate(all="ignore")
        def of_cells(cells: slice) -> float:
            totals = margins[:, cells]
            if self.base_margin is not None:
                totals = totals + self.base_margin[:, cells]
            totals = totals.astype(self.precision, order="C")
            y = self.y[:, cells].astype(self.precision, order="C")
            mean, loss = self.objective.evaluate(totals, y)
            terms = mean, y, self.objective.variance(mean)
            weights = self.weights[cells]
            fill_derivatives(terms, weights, tuple(hessian), cells.start, derivatives)
            return float((loss @ weights).sum())

        n_outputs, n_cells = margins.shape
        step = max(_BYTES_PER_TASK // np.dtype(self.precision).itemsize // n_outputs, 128)
        slices = [slice(start, start + step) for start in range(0, n_cells, step)]
        return sum(map_threads(of_cells, slices, n_jobs))
