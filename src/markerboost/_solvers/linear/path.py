"""Signatures from a classifier, along a path of falling L1 penalties.

Each group has its own penalty. It falls until it reaches `alpha`, or until the group has `n_genes`
genes. A group that overshoots keeps its largest weights, and the model is refitted. The path runs
on a `Pool` of genes. If that lacks some candidates, one pass checks them at the end, and if one was
missed the path is run again.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import progress
from ..._types import Floats, Ints
from ..design import Design
from ..mandatory import invert
from ..path import Path, shortfall
from ..screening import Target
from .descent import Descent, Penalty, warn_unconverged
from .objectives import Loss
from .pool import Demand, Pool, first_members

RATIO = 0.75  # of one penalty to the last
_FEWEST_STEPS = 10  # on the way to a given alpha
# Shares of the first penalty: where a path gives up on more genes, and where it ends if all are in.
_LOWEST, _COMPLETE = 1e-3, 0.1
_LOOSE, _TIGHT = 1e-2, 1e-4  # tolerances along the path and at its end, as shares of the penalty
_MAX_ROUNDS = 2000
_CONTENDERS = 48


class Settings(NamedTuple):
    objective: str
    alpha: float | None
    n_genes: int | None
    reg_lambda: float
    first_alpha: float | None = None  # puts all groups on one grid, from just below this penalty


def fit_paths(
    design: Design, targets: list[Target], loss: Loss, settings: Settings, sign: int
) -> list[Path]:
    run = follow_path(design, targets, loss, settings, sign)
    run.finish()
    if not run.converged:
        warn_unconverged(f"within {_MAX_ROUNDS:,} rounds at some penalty")
    return run.solutions()


def follow_path(
    design: Design, targets: list[Target], loss: Loss, settings: Settings, sign: int
) -> "Run":
    fixed = {t: own.genes[own.mandatory] for t, own in enumerate(targets) if len(own.mandatory)}
    for t, gram in design.grams(fixed).items():
        invert(gram, design.norms[fixed[t]], fixed[t])
    members = first_members(design, targets, settings.n_genes or 0)
    while True:
        run = Run(Pool(design, targets, members), loss, settings, sign)
        if (grown := run.pool.grown(run.demand())) is None:
            return run
        members = grown
        del run  # before the next one takes its memory


class Run:
    """One path, followed to its end with a loose tolerance. Arrays run over groups or parameters.

    Attributes
    ----------
    first_alpha
        The penalty above which no gene enters.
    stages
        The parameters without chosen genes, then after each step.
    """

    def __init__(self, pool: Pool, loss: Loss, settings: Settings, sign: int) -> None:
        self.pool, self._settings, self._sign = pool, settings, sign
        self._descent, self._groups = Descent(loss, pool.layout), pool.layout.outputs
        self._wanted = np.array([(settings.n_genes or np.inf) - t.n_given for t in pool.targets])
        self.converged, self._barred = True, pool.optional
        self._alphas = np.full(len(self._wanted), 0.01 * pool.reach / len(self._wanted))
        self.stages = [self._solve(np.zeros(len(self._groups)), _TIGHT)]
        self._last_steps = np.ones(len(self._wanted), np.int64)  # in which its penalty fell
        self._plan()
        self._descend(_LOOSE)

    def _plan(self) -> None:
        """Set each group's penalty to where its first gene enters, and plan its fall."""
        alpha, grid = self._settings.alpha, self._settings.first_alpha
        pulls = self._penalty().pulls(self._descent.slopes)
        entries = np.zeros(len(self._wanted))
        np.maximum.at(entries, self._groups, pulls * self.pool.optional)
        self.first_alpha = float(entries.max() or self._alphas.max()) * (1 + _LOOSE)
        # A gradient within the tolerance is no reason to start a path.
        self._live = (entries > 10 * _TIGHT * self._alphas) & (self._wanted > 0)
        self._barred = self.pool.optional & ~self._live[self._groups]
        firsts = np.maximum(np.where(self._live, entries, self._alphas), alpha or 0)
        self._alphas = self._firsts = np.full(len(firsts), grid) if grid else firsts
        self._ends = np.where(self._live, alpha or _LOWEST * entries, self._firsts)
        slower = (self._ends / self._firsts) ** (1 / _FEWEST_STEPS)
        self._ratios = RATIO if grid else np.maximum(slower, RATIO)

    def _descend(self, tolerance: float) -> None:
        available = np.array([len(t.genes) - len(t.mandatory) for t in self.pool.targets])
        falls, trend = np.ones(len(available)), np.zeros(len(self._groups))
        for _ in progress(count(), None, "Penalties"):
            counts, last = self._counts(), self.stages[-1]
            falling = (counts < self._wanted) & (self._alphas > self._ends)
            if self._settings.alpha is None:
                falling &= (counts < available) | (self._alphas > _COMPLETE * self._firsts)
            if not falling.any():
                return
            lower = np.maximum(self._alphas * self._ratios * (1 - 1e-12), self._ends)
            lower = np.where(falling, lower, self._alphas)
            # Weights move about evenly with the logarithm of the penalty.
            before, falls, self._alphas = falls, np.log(self._alphas / lower), lower
            guess = last + trend * ((falls + 1e-9) / (before + 1e-9)).clip(max=1)[self._groups]
            guess[self.pool.optional & (guess * last <= 0)] = 0.0
            self._last_steps[falling] = len(self.stages)
            self.stages.append(self._solve(guess, tolerance))
            # On a grid, the first step may be a leap.
            if len(self.stages) > 2:
                trend = self.stages[-1] - last

    def finish(self) -> None:
        """Close the groups that have enough genes, keeping the largest weights, and polish."""
        pool, last = self.pool, self.stages[-1]
        for t in np.flatnonzero(self._counts() >= self._wanted):
            own = np.flatnonzero(pool.optional & (self._groups == t))
            sizes = np.abs(last[own]) * pool.spreads[pool.layout.features[own]]
            self._barred[own[np.argsort(-sizes, kind="stable")[int(self._wanted[t]) :]]] = True
        # The refit takes the place of the last step, if there was one.
        self.stages[max(len(self.stages) - 1, 1) :] = [self._solve(last, _TIGHT)]
        # It may have dropped a gene, or let one too many into a group that was short.
        self._descend(_TIGHT)
        if (self._counts() > self._wanted).any():
            self.finish()

    def _counts(self) -> Ints:
        used = self.pool.optional & (self.stages[-1] != 0)
        return np.bincount(self._groups[used], minlength=len(self._wanted))

    def _penalty(self) -> Penalty:
        values = self._alphas[self._groups], self._settings.reg_lambda, self._sign
        penalty = self._descent.penalty(*(value * self.pool.optional for value in values))
        penalty.l1[self._barred] = np.inf
        return penalty

    def _solve(self, start: Floats, tolerance: float) -> Floats:
        pool = self.pool
        tolerances = tolerance * self._alphas[self._groups] / np.where(pool.is_gene, 1, pool.reach)
        weights, converged = self._descent.minimise(
            start * ~self._barred,
            self._penalty(),
            tolerances,
            pool.means,
            pool.spreads,
            _MAX_ROUNDS,
        )
        self.converged &= converged
        return weights

    def demand(self) -> Demand:
        # A group that has yet to start takes any gene with a gradient beyond the tolerance.
        idle = self._settings.alpha or 10 * _TIGHT * self._alphas
        bars = np.where(self._wanted == 0, np.inf, np.where(self._live, self._alphas, idle))
        return Demand(self._descent.gradient, bars, self._sign)

    def held_out_losses(self, design: Design, loss: Loss) -> list[float]:
        """The loss of each stage on other cells."""
        columns, losses = self.pool.columns(design), []
        table = np.zeros((len(self._wanted), columns.shape[1] + 1))
        for weights in self.stages:
            self.pool.layout.unpack(weights, table)
            used = np.flatnonzero(table[:, :-1].any(axis=0))
            margins = (columns[:, used] @ table[:, used].T + table[:, -1]).T
            losses.append(float((loss.objective.evaluate(margins, loss.y)[1] @ loss.weights).sum()))
        return losses

    def solutions(self) -> list[Path]:
        pool, settings, path = self.pool, self._settings, np.array(self.stages[1:])
        solutions, counts = [], self._counts().tolist()
        pulls = self._penalty().pulls(self._descent.slopes)
        for t, own in enumerate(pool.parameters()):
            kept = (path[-1, own] != 0) | ~pool.optional[own]
            note = "" if counts[t] else "no gene enters at this alpha"
            if settings.alpha is None:
                note = shortfall(pool.targets[t].n_given + counts[t], settings.n_genes)
            alpha = self._alphas[t] if counts[t] else settings.alpha or np.nan
            # Those that the loss pulls on hardest are the likeliest stand-ins.
            close = np.argsort(-pulls[own], kind="stable")[:_CONTENDERS]
            members = pool.members[t]
            # What later steps of other groups and the refit changed counts to its own last step.
            steps = path[:, own[kept]][[*range(self._last_steps[t] - 1), -1]]
            solutions.append(Path(members[kept], steps, members[close], note, alpha))
        return solutions
