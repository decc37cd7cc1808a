"""The optimiser: proximal Newton rounds by coordinate descent, with Anderson acceleration."""

import warnings
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import progress
from ..._types import Bools, Floats
from .kernels import fill_gradient, fill_margins, sweep
from .objectives import Loss
from .working_set import NEAR, WorkingSet, pulls

# The extrapolation looks back on this many rounds, or as many as hold this many parameters.
_MEMORY = 20
_MEMORY_VALUES = 2**23
_HALVINGS = 40


class DivergenceError(FloatingPointError, ValueError):
    """The fixed rounds of `gblinear(num_round=...)` moved away from the optimum."""


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its optimum."""


def warn_unconverged(detail: str) -> None:
    message = f"gblinear did not converge {detail}. Raise alpha or reg_lambda."
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


def elastic_net(weights: Floats, l1: Floats | float, l2: Floats | float) -> float:
    sizes = np.abs(weights)
    return float((sizes * (l1 + 0.5 * l2 * sizes)).sum())


class Penalty(NamedTuple):
    """Per parameter. An infinite `l1` holds a weight at zero."""

    l1: Floats
    l2: Floats
    signs: Floats  # that a weight may have; 0 for both

    def value(self, weights: Floats) -> float:
        used = weights != 0
        return elastic_net(weights[used], self.l1[used], self.l2[used])

    def violations(self, weights: Floats, gradient: Floats) -> Floats:
        """How far each parameter is from its optimality condition."""
        at_zero = np.maximum(pulls(gradient, self.signs) - self.l1, 0.0)
        elsewhere = np.abs(gradient + self.l2 * weights + np.copysign(self.l1, weights))
        return np.where(weights == 0, at_zero, elsewhere)


class Descent:
    """Minimises a penalised loss over the parameters of a working set.

    Attributes
    ----------
    value, g, gradient
        After `minimise`: the penalised loss, and the gradient of the loss in the margins (outputs
        × cells) and in the parameters.
    history
        The penalised loss after each round.
    """

    def __init__(self, loss: Loss, working_set: WorkingSet) -> None:
        self._loss = loss
        self._set = working_set
        self.g = np.empty(loss.y.shape)
        # The Hessian only sets the length of steps, so it needs few digits.
        self._h = np.empty(loss.y.shape, np.float32)
        self.gradient = np.zeros(len(working_set.outputs))
        self.history: list[float] = []

    def minimise(
        self,
        weights: Floats,
        penalty: Penalty,
        tolerances: Floats,
        max_rounds: int,
        precision: type[np.floating] = np.float64,
    ) -> tuple[Floats, bool]:
        """Run rounds until no violation is above its tolerance, and say whether that was reached.

        A round is a Newton step for each output alone, and the loss rises by rounding at most.
        """
        self._loss = self._loss._replace(precision=precision)
        rounding = max(float(np.finfo(precision).eps), 1e-14)
        anderson = Anderson(self._set, penalty, self._loss.objective.exclusive)
        # The gradient of weights that are far from entering is looked at only at the end.
        watched = (weights != 0) | self._near(penalty)
        value = self._evaluate(weights, penalty)
        for done in progress(count(), None, "Rounds"):
            violations = self._violations(weights, penalty, watched)
            if (violations <= tolerances)[watched].all():
                violations = self._violations(weights, penalty, ~watched)
                if (violations <= tolerances).all():
                    return weights, True
                watched |= self._near(penalty)
            if done >= max_rounds:
                break
            goal = self._round(weights, penalty, (weights != 0) | (violations > 0))
            watched |= goal != 0
            for trial in anderson.trials(weights, goal):
                if self._evaluate(trial, penalty) <= value * (1 + rounding):
                    break
            else:
                self._evaluate(weights, penalty)
                break
            weights = trial
            value = self.value
            self.history.append(value)
        self._violations(weights, penalty, np.ones_like(watched))
        return weights, False

    def _near(self, penalty: Penalty) -> Bools:
        return pulls(self.gradient, penalty.signs) >= NEAR * penalty.l1

    def _violations(self, weights: Floats, penalty: Penalty, among: Bools) -> Floats:
        """After bringing the gradient of some parameters up to date."""
        self._set.run(fill_gradient, self.g, among, self.gradient)
        return penalty.violations(weights, self.gradient)

    def _evaluate(self, weights: Floats, penalty: Penalty) -> float:
        """The penalised loss. Leaves the derivatives at `weights` for the next round."""
        margins = self.g  # in turn, since arrays over outputs and cells are the largest here
        self._set.run(fill_margins, weights, margins)
        hessian = self._loss.objective.safe_hessian
        loss = self._loss.differentiate(margins, (self.g, self._h), hessian, self._set.n_jobs)
        self.value = loss + penalty.value(weights)
        return self.value

    def _round(self, weights: Floats, penalty: Penalty, moving: Bools) -> Floats:
        """The weights after a Newton step. It uses up the derivatives."""
        goal = weights.copy()
        self._set.run(sweep, (self.g, self._h), tuple(penalty), moving, goal)
        # Where the outputs are coupled, a more exact step for each alone gains little.
        if not self._loss.objective.exclusive:
            self._set.run(sweep, (self.g, self._h), tuple(penalty), goal != 0, goal)
        return goal


class Anderson:
    """Extrapolates from the last rounds, which zigzag where softmax couples the outputs."""

    def __init__(self, working_set: WorkingSet, penalty: Penalty, exclusive: bool) -> None:
        self._set = working_set
        self._kinked = (penalty.l1 > 0) | (penalty.signs != 0)
        # Softmax cannot see a shift common to all classes. Where nothing bars it, a feature's
        # weights are best centred, which single steps would take long to find.
        smooth = np.flatnonzero(~self._kinked & exclusive)
        features = working_set.layout[1][smooth]
        in_all = np.bincount(features)[features] == len(working_set.biases)
        self._centred = smooth[in_all].reshape(len(working_set.biases), -1)

        n_parameters = len(penalty.l1)
        memory = min(_MEMORY, 3 + _MEMORY_VALUES // n_parameters)
        # How the step and the goal changed from round to round, in rings, and the former's Gram.
        self._step_changes = np.empty((memory, n_parameters))
        self._goal_changes = np.empty((memory, n_parameters))
        self._gram = np.empty((memory, memory))
        self._n_changes = 0
        self._last: tuple[Floats, Floats] | None = None

    def trials(self, weights: Floats, goal: Floats) -> Iterator[Floats]:
        """Ever more cautious points to go to, after a round that led from `weights` to `goal`."""
        goal[self._centred] -= goal[self._centred].mean(axis=0)
        # Steps are compared as if the features were standardised.
        step = goal - weights
        step[self._set.biases] += self._mean_margins(step)
        step *= self._set.spreads
        last = self._last
        self._last = step, goal
        if last is not None:
            trial = self._extrapolate(step, goal, *last)
            # A weight stops at zero, and the bias makes up for that.
            overshoot = trial * (self._kinked & (trial * goal <= 0))
            trial -= overshoot
            trial[self._set.biases] += self._mean_margins(overshoot)
            yield trial
            self._n_changes = 0
        yield goal
        for halvings in range(1, _HALVINGS):
            yield weights + 0.5**halvings * (goal - weights)

    def _mean_margins(self, weights: Floats) -> Floats:
        """What the weights add to each output's mean margin."""
        return np.bincount(self._set.outputs, weights * self._set.means).astype(np.float64)

    def _extrapolate(
        self, step: Floats, goal: Floats, last_step: Floats, last_goal: Floats
    ) -> Floats:
        """The mix of the last rounds' goals at which the mix of their steps is shortest."""
        new = self._n_changes % len(self._gram)
        self._n_changes += 1
        self._step_changes[new] = step - last_step
        self._goal_changes[new] = goal - last_goal
        n = min(self._n_changes, len(self._gram))
        changes = self._step_changes[:n]
        gram = self._gram[:n, :n]
        gram[new] = gram[:, new] = changes @ changes[new]
        gram[new, new] = gram[new, new] * (1 + 1e-10) + 1e-300
        return goal - np.linalg.solve(gram, changes @ step) @ self._goal_changes[:n]
