"""Losses. All arrays are outputs × cells. A new objective is one more entry in `OBJECTIVES`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.special import xlogy

from ..._matrix.threads import map_threads
from ..._types import Array, Floats
from ..odds import to_odds

# Values worked on at once, so that the temporaries stay in cache.
_VALUES_PER_TASK = 2**15
# Below this many values, starting threads costs more than they save.
_SERIAL = 2**19


class Objective(NamedTuple):
    """A loss whose gradient in the margins is `mean - y`."""

    #: `(margins, y) -> (mean, loss)`. The losses of a cell's outputs may come summed.
    evaluate: Callable[[Floats, Array], tuple[Floats, Floats]]
    #: The second derivative, as the coefficients of 1, `mean` and `mean²`.
    variance: tuple[float, float, float]
    #: The published Hessian, as a multiple of `variance`.
    damping: float
    #: The range of `y`.
    bounds: tuple[float, float]
    #: Whether the outputs are the classes of one label.
    exclusive: bool = False

    def mean(self, margins: Floats) -> Floats:
        return self.evaluate(margins, np.zeros(margins.shape, bool))[0]


def _squared(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    return margins, 0.5 * (margins - y) ** 2


def _logistic(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    small = -np.abs(margins, order="C")
    to_odds(small)
    loss = np.log1p(small) + np.maximum(margins, 0) - y * margins
    return np.maximum(small, margins > 0) / (1 + small), loss


def _softmax(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    mean = np.array(margins, order="C")
    own = _lower(mean, np.ascontiguousarray(y))
    to_odds(mean)
    totals = mean.sum(axis=0)
    mean *= 1 / totals
    return mean, np.log(totals) - own


@njit(nogil=True, cache=True)
def _lower(margins: Floats, y: Array) -> Floats:
    """Make each cell's highest margin 0, and return the margin of its label."""
    top, own = np.full(margins.shape[1], -np.inf), np.zeros(margins.shape[1])
    for k in range(len(margins)):
        for i in range(len(top)):
            top[i] = max(top[i], margins[k, i])
    for k in range(len(margins)):
        for i in range(len(top)):
            margins[k, i] -= top[i]
            own[i] += margins[k, i] * y[k, i]
    return own


def _poisson(margins: Floats, y: Array) -> tuple[Floats, Floats]:
    mean = np.exp(margins)
    return mean, mean - y * (margins + 1) + xlogy(y, y)


OBJECTIVES = {
    "reg:squarederror": Objective(_squared, (1.0, 0.0, 0.0), 1.0, (-np.inf, np.inf)),
    "binary:logistic": Objective(_logistic, (0.0, 1.0, -1.0), 1.0, (0, 1)),
    "multi:softprob": Objective(_softmax, (0.0, 1.0, -1.0), 2.0, (0, 1), exclusive=True),
    "count:poisson": Objective(_poisson, (0.0, 1.0, 0.0), np.exp(0.7), (0, np.inf)),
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
        objective, weights = self.objective, self.weights
        # Far from its label a cell's variance vanishes, and a Newton step would have no end.
        # A curvature of a quarter of the slope keeps every cell's step in the margin within 4.
        rule = 1.0, 0.0, 0.25 * float(np.isfinite(objective.bounds[0]))
        if published:
            rule = objective.damping, 1e-16, 0.0

        def of_part(cells: slice) -> float:
            own = margins[:, cells]
            if self.base_margin is not None:
                own = own + self.base_margin[:, cells]
            # A trial step may overflow; its loss then rules it out.
            with np.errstate(all="ignore"):
                mean, loss = objective.evaluate(own, self.y[:, cells])
                _fill_derivatives(
                    np.ascontiguousarray(mean), cells.start, self.y, weights, objective.variance,
                    *rule, gradient, curvature,
                )  # fmt: skip
                return float((loss @ weights[cells]).sum())

        n_outputs, n_cells = margins.shape
        step = max(_VALUES_PER_TASK // n_outputs, 128)
        parts = [slice(start, start + step) for start in range(0, n_cells, step)]
        return sum(map_threads(of_part, parts, n_jobs if margins.size > _SERIAL else 1))


@njit(nogil=True, cache=True)
def _fill_derivatives(
    means: Floats, first: int, y: Array, weights: Floats, variance: tuple[float, float, float],
    damping: float, floor: float, slope_floor: float, gradient: Floats, curvature: Floats,
) -> None:  # fmt: skip
    """For the cells from `first` on, of which `means` has some."""
    (constant, linear, square), weights = variance, weights[first:]
    for k in range(len(means)):
        own, labels, g, h = means[k], y[k][first:], gradient[k][first:], curvature[k][first:]
        for i in range(len(own)):
            slope, bend = own[i] - labels[i], constant + own[i] * (linear + square * own[i])
            g[i] = weights[i] * slope
            h[i] = weights[i] * max(damping * bend, floor + slope_floor * abs(slope))
