"""Rounds of coordinate descent over features held in memory."""

import warnings
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import progress
from ..._types import Bools, Floats
from .layout import Layout
from .objectives import Loss
from .sweep import Rule, fill_margins, fill_slopes, published_sweep, sweep

# The extrapolation looks back on this many rounds, or as many as hold this many parameters.
_MEMORY, _MEMORY_VALUES = 20, 2**23
# The share of its penalty from which the gradient of a weight at zero is followed in every round.
_WATCHED = 0.8
_HALVINGS = 40


class DivergenceError(FloatingPointError, ValueError):
    """The fixed rounds of `gblinear(num_round=...)` moved away from the optimum."""


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its optimum."""


def warn_unconverged(detail: str) -> None:
    message = f"gblinear did not converge {detail}. Raise alpha or reg_lambda."
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _charge(weights: Floats, l1: Floats | float, l2: Floats | float) -> float:
    """The elastic net's penalty."""
    sizes = np.abs(weights)
    return float(sizes @ (l1 + 0.5 * l2 * sizes))


class Penalty(NamedTuple):
    """Per parameter of a `Descent`. An infinite `l1` holds a weight at zero."""

    l1: Floats
    l2: Floats
    signs: Floats  # that a weight may have; 0 for both

    def value(self, weights: Floats) -> float:
        used = np.flatnonzero(weights != 0)
        return _charge(weights[used], self.l1[used], self.l2[used])

    def pulls(self, slopes: Floats) -> Floats:
        """How hard the loss pulls on a weight at zero, in a direction that it may take."""
        return np.where(self.signs * slopes > 0, 0.0, np.abs(slopes))

    def violations(self, weights: Floats, slopes: Floats) -> Floats:
        """How far each parameter is from its optimality condition."""
        misses, used = np.maximum(self.pulls(slopes) - self.l1, 0.0), weights != 0
        own = weights[used]
        misses[used] = np.abs(slopes[used] + self.l2[used] * own + self.l1[used] * np.sign(own))
        return misses


class Descent:
    """A model with the parameters of a `Layout`.

    Attributes
    ----------
    value, gradient
        At the point last evaluated: the penalised loss, and its gradient in the margins.
    slopes
        After `minimise`: the gradient of the loss in each parameter.
    history
        The penalised loss after each round.
    """

    def __init__(self, loss: Loss, layout: Layout) -> None:
        self.loss, self.layout = loss, layout
        self._margins, self.gradient, self._curvature = (np.empty(loss.y.shape) for _ in range(3))
        self.slopes = np.zeros(len(layout.real))
        self.history: list[float] = []

    def penalty(
        self, l1: Floats | float, l2: Floats | float, signs: Floats | float = 0.0
    ) -> Penalty:
        """From values for the weights; biases are left free."""
        weight = self.layout.is_weight
        return Penalty(np.where(self.layout.real, l1 * weight, np.inf), l2 * weight, signs * weight)

    def run_published(self, rule: Rule, n_rounds: int) -> Floats:
        """The rounds as XGBoost runs them, from zero."""
        layout, derivatives = self.layout, [self.gradient, self._curvature]
        weights, busy = np.zeros(len(layout.real)), np.zeros(len(layout.real), bool)
        start = self._evaluate(weights, 0.0, published=True)
        for _ in progress(range(n_rounds), n_rounds, "Rounds"):
            layout.apply(published_sweep, layout.real, derivatives, [weights, busy], rule)
            charge = _charge(weights[(weights != 0) & layout.is_weight], rule.l1, rule.l2)
            self.history.append(self._evaluate(weights, charge, published=True))
            if not np.isfinite(self.history[-1]):
                break
        # The loss may wobble, but not give up a tenth of what it had gained.
        best, last = np.nanmin([start, *self.history]), self.history[-1]
        if not last - best <= 0.1 * (start - best) + 1e-9 * start:
            raise DivergenceError(
                f"The rounds diverged: the loss started at {start:.4g}, was at best {best:.4g}, "
                f"and is {last:.4g} after round {len(self.history)}. Lower eta, or use "
                "num_round=None, which converges."
            )
        return weights

    def minimise(
        self, weights: Floats, penalty: Penalty, tolerances: Floats, means: Floats, spreads: Floats,
        max_rounds: int,
    ) -> tuple[Floats, bool]:  # fmt: skip
        """Run rounds until no violation is above its tolerance, and say whether that was reached.

        A round is a Newton step for each output alone, and the loss never rises. `means` and
        `spreads` of the features put the parameters on one scale.
        """
        real, exclusive = self.layout.real, self.loss.objective.exclusive
        # Where the outputs are coupled, a more exact step for each alone gains little.
        n_sweeps = 1 if exclusive else 2
        mixer = _Mixer(self.layout, penalty, means, spreads, exclusive)
        watched = (weights != 0) | (penalty.pulls(self.slopes) >= _WATCHED * penalty.l1)
        value = self._evaluate(weights, penalty.value(weights))
        for done in progress(count(), None, "Rounds"):
            misses = self._violations(weights, penalty, watched)
            if (misses <= tolerances)[watched].all():
                misses = self._violations(weights, penalty, real & ~watched)
                if (misses <= tolerances)[real].all():
                    return weights, True
                watched |= penalty.pulls(self.slopes) >= _WATCHED * penalty.l1
            if done >= max_rounds:
                break
            moving = (weights != 0) | (misses > 0)
            goal = self._round(weights, moving, penalty, n_sweeps)
            watched |= goal != 0
            for trial in mixer.trials(weights, goal):
                if self._evaluate(trial, penalty.value(trial)) <= value * (1 + 1e-14):
                    break
            else:
                self._evaluate(weights, penalty.value(weights))
                break
            weights, value = trial, self.value
            self.history.append(value)
        self._violations(weights, penalty, real)
        return weights, False

    def _violations(self, weights: Floats, penalty: Penalty, among: Bools) -> Floats:
        """After bringing the slopes of some parameters up to date."""
        if among.any():
            self.layout.apply(fill_slopes, among, [self.gradient], [among, self.slopes])
        return penalty.violations(weights, self.slopes)

    def _evaluate(self, weights: Floats, charge: float, published: bool = False) -> float:
        """The loss plus `charge`. Leaves the derivatives at `weights` for the next round."""
        self.layout.apply(fill_margins, weights != 0, [self._margins], [weights], fills=True)
        derivatives = self.gradient, self._curvature
        value = self.loss.differentiate(self._margins, *derivatives, published, self.layout.n_jobs)
        self.value = value + charge
        return self.value

    def _round(self, weights: Floats, moving: Bools, penalty: Penalty, n_sweeps: int) -> Floats:
        """The gradient is used up."""
        weights, derivatives = weights.copy(), [self.gradient, self._curvature]
        self.layout.apply(sweep, moving, derivatives, [weights, moving, *penalty], n_sweeps)
        return weights


class _Mixer:
    """Anderson's extrapolation from the last rounds.

    Softmax couples the outputs, so that rounds for each output alone would zigzag.
    """

    def __init__(
        self, layout: Layout, penalty: Penalty, means: Floats, spreads: Floats, exclusive: bool
    ) -> None:
        features, self._outputs = layout.features, layout.outputs
        self._means, self._scale = (
            np.append(means, 0.0)[features],
            np.append(spreads, 1.0)[features],
        )
        self._biases = np.flatnonzero((features < 0) & layout.real)
        self._kinked = (penalty.l1 > 0) | (penalty.signs != 0)
        # Softmax cannot see a shift common to all classes. Where nothing bars it, a feature's
        # weights are best centred, which single steps would take long to find.
        free = np.flatnonzero(layout.real & ~self._kinked & exclusive)
        owners = features[free] + 1
        everywhere = np.bincount(owners)[owners] == len(self._biases)
        self._free, self._owners = free[everywhere], owners[everywhere]
        memory = min(_MEMORY, 3 + _MEMORY_VALUES // len(features))
        # How the step and the goal changed from round to round, in rings; the first one's Gram.
        self._steps, self._goals = np.empty((2, memory, len(features)))
        self._gram, self._n_changes = np.empty((memory, memory)), 0
        self._last: tuple[Floats, Floats] | None = None

    def trials(self, weights: Floats, goal: Floats) -> Iterator[Floats]:
        """Ever more cautious points to go to, after a round that led from `weights` to `goal`."""
        free, owners, biases = self._free, self._owners, self._biases
        goal[free] -= np.bincount(owners, goal[free])[owners] / len(biases)
        step = goal - weights
        step[biases] += self._bias_change(step)
        step *= self._scale
        last, self._last = self._last, (step, goal)
        if last is not None:
            trial = self._extrapolate(step, goal, *last)
            crossed = trial * (self._kinked & (trial * goal <= 0))
            trial -= crossed
            trial[biases] += self._bias_change(crossed)
            yield trial
            self._n_changes = 0
        yield goal
        for halvings in range(1, _HALVINGS):
            yield weights + 0.5**halvings * (goal - weights)

    def _bias_change(self, step: Floats) -> Floats:
        """What a step of the weights adds to each output's mean margin."""
        return np.bincount(self._outputs, step * self._means).astype(np.float64)

    def _extrapolate(
        self, step: Floats, goal: Floats, last_step: Floats, last_goal: Floats
    ) -> Floats:
        """The mix of the last rounds' goals at which the mix of their steps is shortest."""
        new = self._n_changes % len(self._gram)
        self._n_changes += 1
        self._steps[new], self._goals[new] = step - last_step, goal - last_goal
        n = min(self._n_changes, len(self._gram))
        steps, gram = self._steps[:n], self._gram[:n, :n]
        gram[new] = gram[:, new] = steps @ steps[new]
        gram[new, new] = gram[new, new] * (1 + 1e-10) + 1e-300
        return goal - np.linalg.solve(gram, steps @ step) @ self._goals[:n]
