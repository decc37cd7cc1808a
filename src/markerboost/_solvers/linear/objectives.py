"""Losses. All arrays are outputs × cells. A new objective is one more entry in `OBJECTIVES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from ..._matrix.threads import map_threads
from ..._types import Array, Floats

# Values worked on at once, so that the temporaries stay in cache.
_VALUES_PER_TASK = 2**16


class Objective(NamedTuple):
    """A loss whose gradient in the margins is `mean - y`."""

    #: `(margins, y) -> (mean, loss)`. The losses of a cell's outputs may come summed.
    evaluate: Callable[[Floats, Array], tuple[Floats, Floats]]
    #: The second derivative, from the mean.
    variance: Callable[[Floats], Floats]
    #: The published Hessian, as a multiple of `variance`.
    damping: float
    #: The range of `y`.
    bounds: tuple[float, float]
    #: Whether the outputs are the classes of one label.
    exclusive: bool = False

    def mean(self, margins: Floats) -> Floats:
        return self.evaluate(margins, np.zeros(1))[0]


def _squared(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    return margins, 0.5 * (margins - y) ** 2


def _logistic(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    small = np.exp(-np.abs(margins))
    loss = np.log1p(small) + np.maximum(margins, 0) - y * margins
    return np.maximum(small, margins > 0) / (1 + small), loss


def _softmax(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    margins = margins - margins.max(axis=0)
    mean = np.exp(margins)
    totals = mean.sum(axis=0)
    mean /= totals
    margins *= y
    return mean, np.log(totals) - margins.sum(axis=0)


def _poisson(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    mean = np.exp(margins)
    return mean, mean - y * (margins + 1) + xlogy(y, y)


OBJECTIVES = {
    "reg:squarederror": Objective(_squared, np.ones_like, 1.0, (-np.inf, np.inf)),
    "binary:logistic": Objective(_logistic, lambda p: p * (1 - p), 1.0, (0, 1)),
    "multi:softprob": Objective(_softmax, lambda p: p * (1 - p), 2.0, (0, 1), exclusive=True),
    "count:poisson": Objective(_poisson, np.copy, np.exp(0.7), (0, np.inf)),
}


class Loss(NamedTuple):
    """An objective with its data."""

    objective: Objective
    y: Array
    weights: Floats  # per cell, summing to 1
    base_margin: Floats | None = None

    def differentiate(
        self, margins: Floats, gradient: Floats, curvature: Floats, published: bool, n_jobs: int
    ) -> float:
        """Fill in the weighted derivatives, and return the mean loss."""
        objective = self.objective

        def of_part(cells: slice) -> float:
            y, weights, own = self.y[:, cells], self.weights[cells], margins[:, cells]
            if self.base_margin is not None:
                own = own + self.base_margin[:, cells]
            # A trial step may overflow; its loss then rules it out.
            with np.errstate(all="ignore"):
                mean, loss = objective.evaluate(own, y)
                slope, bend = mean - y, objective.variance(mean)
                np.multiply(slope, weights, out=gradient[:, cells])
                if published:
                    np.maximum(bend * objective.damping, 1e-16, out=bend)
                elif np.isfinite(objective.bounds[0]):
                    # Far from its label a cell's variance vanishes, and a Newton step would have
                    # no end. This keeps every cell's step in the margin at 1 or less.
                    np.maximum(bend, np.abs(slope, out=slope), out=bend)
                np.multiply(bend, weights, out=curvature[:, cells])
                return float((loss @ weights).sum())

        n_outputs, n_cells = margins.shape
        step = max(_VALUES_PER_TASK // n_outputs, 256)
        parts = [slice(start, start + step) for start in range(0, n_cells, step)]
        return sum(map_threads(of_part, parts, n_jobs))
