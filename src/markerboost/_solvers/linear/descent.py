"""Rounds of coordinate descent over features held in memory."""

import warnings
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from ..._matrix.lanes import LANES, aligned_zeros
from ..._matrix.memory import unsigned
from ..._matrix.threads import map_threads, progress
from ..._types import Bools, Floats, Ints
from .objectives import Loss
from .sweep import Columns, fill_margins, sweep

_SWEEPS = 2  # per round
# The extrapolation looks back on this many rounds, or as many as hold this many parameters.
_MEMORY, _MEMORY_VALUES = 20, 2**23
_NARROW_ROUNDS = 3  # over the non-zero weights alone, between rounds over all
_HALVINGS = 40
# Below this many values per round, starting threads costs more than they save.
_SERIAL = 2**19


class DivergenceError(FloatingPointError, ValueError):
    """The fixed rounds of `gblinear(num_round=...)` moved away from the optimum."""


class ConvergenceWarning(UserWarning):
    """A fit stopped short of its optimum."""


def warn_unconverged(detail: str) -> None:
    message = f"gblinear did not converge {detail}. Raise alpha or reg_lambda."
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


class Penalty(NamedTuple):
    """Per parameter of a `Descent`. An infinite `l1` holds a weight at zero."""

    l1: Floats
    l2: Floats
    signs: Floats  # that a weight may have; 0 for both

    def value(self, weights: Floats) -> float:
        used = np.flatnonzero(weights)
        size = np.abs(weights[used])
        return float(size @ (self.l1[used] + 0.5 * self.l2[used] * size))

    def violations(self, weights: Floats, slopes: Floats) -> Floats:
        """How far each parameter is from its optimality condition."""
        pull = np.where(self.signs * slopes > 0, 0.0, np.abs(slopes))
        misses, used = np.maximum(pull - self.l1, 0.0), weights != 0
        own = weights[used]
        misses[used] = np.abs(slopes[used] + self.l2[used] * own + self.l1[used] * np.sign(own))
        return misses


class _Rule(NamedTuple):
    """The last arguments of `sweep`."""

    eta: float
    floor: float
    centre: bool
    n_sweeps: int
    wide: bool


class _Task(NamedTuple):
    outputs: slice
    features: Ints
    span: slice  # of the parameters
    width: int


class Descent:
    """A model over the features that `mask` (outputs × features) opens to each output.

    Its parameters are one flat vector. `outputs` and `features` say what each is, with feature -1
    for a bias. `real` is false for entries that only fill up a vector; they must be held at zero.
    """

    def __init__(self, loss: Loss, matrix: Any, mask: Bools, n_jobs: int) -> None:
        self.loss, self._n_jobs = loss, n_jobs
        self._columns = Columns(
            matrix.data, unsigned(matrix.indices), matrix.indptr.astype(np.int64)
        )
        self._tasks, self._work = _plan(mask, np.diff(matrix.indptr))
        self.outputs = np.concatenate(
            [
                np.tile(t.outputs.start + np.arange(t.width), len(t.features) + 1)
                for t in self._tasks
            ]
        )
        self.features = np.concatenate(
            [np.append(-1, t.features).repeat(t.width) for t in self._tasks]
        )
        self.real = self.outputs < len(mask)
        self.outputs = np.minimum(self.outputs, len(mask) - 1)
        self.real &= np.column_stack([mask, np.ones(len(mask), bool)])[self.outputs, self.features]
        self._margins, self.gradient, self._curvature = (np.empty(loss.y.shape) for _ in range(3))
        #: The penalised loss after each round.
        self.history: list[float] = []

    def pack(self, table: Floats) -> Floats:
        """Parameters from outputs × (features, then the bias)."""
        return table[self.outputs, self.features] * self.real

    def unpack(self, parameters: Floats, table: Floats) -> None:
        table[self.outputs[self.real], self.features[self.real]] = parameters[self.real]

    def penalty(
        self, l1: Floats | float, l2: Floats | float, signs: Floats | float = 0.0
    ) -> Penalty:
        """From values for the weights; biases are left free."""
        weight = self.features >= 0
        return Penalty(np.where(self.real, l1 * weight, np.inf), l2 * weight, signs * weight)

    def run_published(self, penalty: Penalty, n_rounds: int, eta: float, floor: float) -> Floats:
        """The rounds as XGBoost runs them, from zero."""
        weights = np.zeros(len(self.real))
        start = self._evaluate(weights, penalty, published=True)
        for _ in progress(range(n_rounds), n_rounds, "Rounds"):
            weights, _ = self._round(weights, penalty, _Rule(eta, floor, False, 1, True))
            self.history.append(self._evaluate(weights, penalty, published=True))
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

        A round is a Newton step for each output alone. Softmax couples the outputs, so that such
        rounds zigzag; Anderson's extrapolation from the last few removes that. The loss never
        rises. `means` and `spreads` of the features put the parameters on one scale.
        Afterwards, `gradient` is that of the result.
        """
        means, scale = (np.append(a, b)[self.features] for a, b in ((means, 0.0), (spreads, 1.0)))
        biases = np.flatnonzero((self.features < 0) & self.real)
        kinked = (penalty.l1 > 0) | (penalty.signs != 0)

        # Softmax cannot see a shift common to all classes. Where nothing bars it, a feature's
        # weights are best centred, which single steps would take long to find.
        free = np.flatnonzero(self.real & ~kinked & self.loss.objective.exclusive)
        free = free[np.bincount(self.features[free] + 1)[self.features[free] + 1] == len(biases)]
        owners = self.features[free] + 1

        def centred_bias(vector: Floats) -> Floats:
            return np.bincount(self.outputs, vector * means).astype(np.float64)

        def is_optimal(slopes: Floats) -> bool:
            return bool((penalty.violations(weights, slopes) <= tolerances)[self.real].all())

        value = self._evaluate(weights, penalty)
        memory = min(_MEMORY, 3 + _MEMORY_VALUES // len(weights))
        steps: deque[Floats] = deque(maxlen=memory)
        goals: deque[Floats] = deque(maxlen=memory)
        narrow = _NARROW_ROUNDS
        for _ in progress(iter(range(max_rounds)), None, "Rounds"):
            wide = narrow == _NARROW_ROUNDS
            narrow = 0 if wide else narrow + 1
            goal, slopes = self._round(weights, penalty, _Rule(1.0, 0.0, True, _SWEEPS, wide))
            # Those slopes were met as the weights moved; a round that stands still confirms them.
            if is_optimal(slopes):
                if is_optimal(self.slopes(weights)):
                    return weights, True
                narrow = _NARROW_ROUNDS
            goal[free] -= np.bincount(owners, goal[free])[owners] / len(biases)
            step = goal - weights
            step[biases] += centred_bias(step)
            steps.append(step * scale)
            goals.append(goal)

            trial, share = goal, 1.0
            if len(goals) > 1:
                trial, share = _extrapolate(np.array(steps), np.array(goals)), 2.0
                crossed = trial * (kinked & (trial * goal <= 0))
                trial -= crossed
                trial[biases] += centred_bias(crossed)
            for _ in range(_HALVINGS):
                new = self._evaluate(trial, penalty)
                if new <= value * (1 + 1e-14):
                    break
                share /= 2
                trial = goal if share == 1 else weights + share * (goal - weights)
                goals, steps = deque([goal], memory), deque([steps[-1]], memory)
            else:
                self._evaluate(weights, penalty)
                break
            weights, value = trial, new
            self.history.append(value)
        return weights, False

    def slopes(self, weights: Floats) -> Floats:
        """The gradient of the loss in each parameter, at the point last evaluated."""
        return self._round(weights, self.penalty(0.0, 0.0), _Rule(0.0, np.inf, False, 1, True))[1]

    def _evaluate(self, weights: Floats, penalty: Penalty, published: bool = False) -> float:
        """The penalised loss. Leaves the derivatives at `weights` for the next round."""

        def run(task: _Task) -> None:
            rows, own = self._margins[task.outputs], weights[task.span]
            if task.width == 1:
                fill_margins(self._columns, task.features, own, rows[0])
            else:
                out = aligned_zeros(rows.shape[1], LANES)
                fill_margins(self._columns, task.features, own.reshape(-1, LANES), out)
                rows[:] = out.T[: len(rows)]

        self._each(run)
        derivatives = self.gradient, self._curvature
        n_jobs = self._n_jobs if self._margins.size > _SERIAL // 4 else 1
        value = self.loss.differentiate(self._margins, *derivatives, published, n_jobs)
        self.value = value + penalty.value(weights)
        return self.value

    def _round(self, weights: Floats, penalty: Penalty, rule: _Rule) -> tuple[Floats, Floats]:
        weights, slopes = weights.copy(), np.zeros(len(weights))

        def run(task: _Task) -> None:
            g, h = (
                _in_lanes(a[task.outputs], task.width) for a in (self.gradient, self._curvature)
            )
            own = [a[task.span].reshape(-1, task.width) for a in (weights, slopes, *penalty)]
            scratch = np.zeros((5, *g.shape[1:]))
            sweep(self._columns, task.features, g, h, scratch, *own, *rule)

        self._each(run)
        return weights, slopes

    def _each(self, function: Any) -> None:
        n_jobs = min(self._n_jobs, len(self._tasks)) if self._work > _SERIAL else 1
        shares = [self._tasks[k :: 2 * n_jobs] for k in range(2 * n_jobs)]
        list(map_threads(lambda tasks: list(map(function, tasks)), shares, n_jobs))


def _plan(mask: Bools, lengths: Ints) -> tuple[list[_Task], int]:
    """Outputs share a sweep where they mostly share their features. Also: the values to visit."""
    tasks, at, work = [], 0, 0
    for first in range(0, len(mask), LANES):
        rows = mask[first : first + LANES]
        union = rows.any(axis=0)
        apart, together = int((rows @ lengths).sum()), int(union @ lengths)
        groups = [(k, 1, row) for k, row in enumerate(rows, first)]
        if 2.5 * together < apart:
            groups = [(first, LANES, union)]
        for start, width, own in groups:
            size = (int(own.sum()) + 1) * width
            tasks.append(
                _Task(slice(start, start + width), np.flatnonzero(own), slice(at, at + size), width)
            )
            at += size
        work += apart
    return tasks, work


def _in_lanes(rows: Floats, width: int) -> Floats:
    if width == 1:
        return rows[0].copy()
    lanes = aligned_zeros(rows.shape[1], LANES)
    lanes[:, : len(rows)] = rows.T
    return lanes


def _extrapolate(steps: Floats, goals: Floats) -> Floats:
    """The mix of the last rounds' goals at which the mix of their steps is shortest."""
    changes = steps[:-1] - steps[-1]
    gram = changes @ changes.T
    gram += np.diag(1e-10 * gram.diagonal() + 1e-300)
    return goals[-1] - np.linalg.solve(gram, changes @ steps[-1]) @ (goals[:-1] - goals[-1])
