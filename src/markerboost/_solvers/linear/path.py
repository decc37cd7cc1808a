"""Signatures from a classifier, along a path of falling L1 penalties.

Each group has its own penalty. It falls until it reaches `alpha`, or until the group has `n_genes`
genes. A group that overshoots keeps its largest weights, and the model is refitted. The path runs
on a pool of genes held in memory. One pass checks every other candidate at its end, and if one was
missed the path is run again.
"""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._matrix.threads import progress
from ..._types import Bools, Floats, Ints
from ..candidates import LEADERS, Target
from ..design import Design
from ..mandatory import invert
from ..signatures import Problem, Solution, Solver, shortfall
from .descent import Descent, warn_unconverged
from .objectives import OBJECTIVES, Loss

RATIO = 0.75  # of one penalty to the last
_FEWEST_STEPS = 10  # on the way to a given alpha
# Shares of the first penalty: where a path gives up on more genes, and where it ends if all are in.
_LOWEST, _COMPLETE = 1e-3, 0.1
_LOOSE, _TIGHT = 1e-2, 1e-4  # tolerances along the path and at its end, as shares of the penalty
_NEAR = 0.75  # the share of the penalty from which a gene's gradient earns it a place in the pool
_MAX_ROUNDS = 2000
# Above this, pools start smaller and are held in float32, whose error is far below the tolerances.
_MANY_CELLS = 250_000


class Settings(NamedTuple):
    objective: str
    alpha: float | None
    n_genes: int | None
    reg_lambda: float
    first_alpha: float | None = None  # to put all groups on one grid of penalties


def linear_solver(settings: Settings) -> Solver:
    def solve(problem: Problem, design: Design, targets: list[Target]) -> list[Solution]:
        own = settings._replace(alpha=problem.stops[0]) if problem.stops else settings
        run = follow_path(problem, design, targets, own)
        run.finish()
        if not run.converged:
            warn_unconverged(f"within {_MAX_ROUNDS:,} rounds at some penalty")
        return [run.solution(t) for t in range(len(targets))]

    return solve


def follow_path(
    problem: Problem, design: Design, targets: list[Target], settings: Settings
) -> "Run":
    fixed = {t: own.genes[own.mandatory] for t, own in enumerate(targets) if len(own.mandatory)}
    for t, gram in design.grams(fixed).items():
        invert(gram, design.norms[fixed[t]], fixed[t])
    loss = balanced_loss(settings.objective, design.labels, problem.groups)
    pools = [target.mandatory for target in targets]
    while True:
        run = Run(design, targets, loss, pools, settings, problem.filters.sign)
        if (grown := run.grown_pools()) is None:
            return run
        pools = grown
        del run  # before the next one takes its memory


def balanced_loss(objective: str, labels: Ints, groups: Sequence[int]) -> Loss:
    """One output per group. All groups weigh the same, so that rare types get markers too."""
    y = labels == np.array(groups)[:, None]
    weights = 1 / np.bincount(labels)[labels]
    if len(groups) == 1:
        objective = "binary:logistic"
    elif y.any():
        weights *= y.any(axis=0)
    return Loss(OBJECTIVES[objective], y, weights / weights.sum())


class Run:
    """One path, on given pools of places in each target's genes."""

    def __init__(
        self, design: Design, targets: list[Target], loss: Loss, pools: list[Ints],
        settings: Settings, sign: int,
    ) -> None:  # fmt: skip
        self._design, self._targets, self._pools = design, targets, pools
        self._settings, self._sign = settings, sign
        self._hold(loss)
        n_groups = len(targets)
        self.converged, self._weights = True, np.zeros(len(self._descent.real))
        self._stages: list[Floats] = []

        self._barred = self._chosen.copy()
        self._alphas = np.full(n_groups, 0.01 * self._reach / n_groups)
        self._solve(_TIGHT)
        self._wanted = np.array([(settings.n_genes or np.inf) - t.n_given for t in targets])
        self._null = self._weights
        self._start()
        self._barred = self._chosen & ~self._live[self._descent.outputs]
        self._descend(_LOOSE)

    def _hold(self, loss: Loss) -> None:
        """Fetch the pools. The features are the genes, then the covariates."""
        design, covariates = self._design, self._design.covariates
        members = [
            target.genes[pool] for target, pool in zip(self._targets, self._pools, strict=True)
        ]
        # An order that the data sets, and not the order of the genes.
        genes = np.unique(np.concatenate(members))
        genes = genes[np.argsort(-design.norms[genes], kind="stable")]
        self._genes = genes
        self._extras = covariates.informative() if covariates.rank else genes[:0]
        columns = self._columns(design)
        self._means, self._spreads = design.centres[genes], design.spreads[genes]
        self._reach = (
            np.abs([self._means, self._spreads]).max(initial=0) or design.spreads.max() or 1.0
        )
        if len(self._extras):
            squares = covariates.columns.power(2).mean(axis=0)
            self._means = np.append(self._means, covariates.means[self._extras])
            self._spreads = np.append(self._spreads, np.sqrt(squares[self._extras]))

        self._places = np.zeros(len(design.norms), np.int64)
        self._places[genes] = np.arange(len(genes))
        mask, free = np.zeros((2, len(members), columns.shape[1] + 1), bool)
        mask[:, len(genes) :] = free[:, len(genes) :] = True
        for t, target in enumerate(self._targets):
            mask[t, self._places[members[t]]] = True
            free[t, self._places[target.genes[target.mandatory]]] = True
        self._mask = mask[:, :-1]
        self._descent = descent = Descent(loss, columns, self._mask, design.matrix.n_jobs)
        #: Per parameter: whether it is a gene, and whether it is one to be chosen.
        self._is_gene = descent.real & (descent.features >= 0) & (descent.features < len(genes))
        self._chosen: Bools = descent.pack(mask & ~free).astype(bool)

    def _columns(self, design: Design) -> sparse.csc_array:
        large = design.n_cells > _MANY_CELLS
        columns = design.to_csc(self._genes, np.float32 if large else np.float64)
        if not len(self._extras):
            return columns
        return sparse.hstack(
            [columns, design.covariates.columns[:, self._extras].tocsc().astype(columns.dtype)],
            format="csc",
        )

    def held_out_losses(self, design: Design, loss: Loss) -> list[float]:
        """On other cells: the loss without chosen genes, then after each step."""
        columns, losses = self._columns(design), []
        table = np.zeros((len(self._mask), columns.shape[1] + 1))
        for weights in [self._null, *self._stages]:
            self._descent.unpack(weights, table)
            margins = (columns @ table[:, :-1].T + table[:, -1]).T
            losses.append(float((loss.objective.evaluate(margins, loss.y)[1] @ loss.weights).sum()))
        return losses

    def _start(self) -> None:
        """Set each group's penalty to where its first gene enters, and plan its fall."""
        descent, alpha = self._descent, self._settings.alpha
        firsts = np.zeros(len(self._targets))
        np.maximum.at(
            firsts, descent.outputs, self._pull(descent.slopes(self._weights)) * self._chosen
        )
        # A gradient within the tolerance is no reason to start a path.
        self._live = (firsts > 10 * _TIGHT * self._alphas) & (self._wanted > 0)
        #: The penalty above which no gene enters.
        self.first_alpha = float(firsts.max() or self._alphas.max()) * (1 + _LOOSE)
        self._alphas = self._firsts = np.maximum(
            np.where(self._live, firsts, self._alphas), alpha or 0
        )
        if self._settings.first_alpha is not None:
            self._alphas = self._firsts = np.full(len(firsts), self._settings.first_alpha)
        self._ends = np.where(self._live, alpha or _LOWEST * firsts, self._firsts)
        self._ratios = np.maximum((self._ends / self._firsts) ** (1 / _FEWEST_STEPS), RATIO)

    def _descend(self, tolerance: float) -> None:
        available = np.array([len(t.genes) - len(t.mandatory) for t in self._targets])
        for _ in progress(count(), None, "Penalties"):
            counts = self._counts()
            falling = (counts < self._wanted) & (self._alphas > self._ends)
            if self._settings.alpha is None:
                falling &= (counts < available) | (self._alphas > _COMPLETE * self._firsts)
            if not falling.any():
                return
            lower = np.maximum(self._alphas * self._ratios * (1 - 1e-12), self._ends)
            self._alphas = np.where(falling, lower, self._alphas)
            self._solve(tolerance)
            self._stages.append(self._weights)

    def finish(self) -> None:
        """Close the groups that have enough genes, keeping the largest weights, and polish."""
        descent = self._descent
        for t in np.flatnonzero(self._counts() >= self._wanted):
            own = np.flatnonzero(self._chosen & (descent.outputs == t))
            sizes = np.abs(self._weights[own]) * self._spreads[descent.features[own]]
            self._barred[own[np.argsort(-sizes, kind="stable")[int(self._wanted[t]) :]]] = True
        self._solve(_TIGHT)
        self._stages[-1:] = [self._weights]
        # The refit may have dropped a gene, or let one too many into a group that was short.
        self._descend(_TIGHT)
        if (self._counts() > self._wanted).any():
            self.finish()

    def _counts(self) -> Ints:
        used = self._chosen & (self._weights != 0)
        return np.bincount(self._descent.outputs[used], minlength=len(self._targets))

    def _pull(self, slopes: Floats) -> Floats:
        """How hard the loss pulls on a weight at zero, in a direction that it may take."""
        return -self._sign * slopes if self._sign else np.abs(slopes)

    def _solve(self, tolerance: float) -> None:
        descent, chosen = self._descent, self._chosen
        alphas = self._alphas[descent.outputs]
        penalty = descent.penalty(
            alphas * chosen, self._settings.reg_lambda * chosen, self._sign * chosen
        )
        penalty.l1[self._barred] = np.inf
        tolerances = tolerance * alphas / np.where(self._is_gene, 1.0, self._reach)
        self._weights, converged = descent.minimise(
            self._weights * ~self._barred,
            penalty,
            tolerances,
            self._means,
            self._spreads,
            _MAX_ROUNDS,
        )
        self.converged &= converged

    def grown_pools(self) -> list[Ints] | None:
        """Larger pools if a gene outside would have entered, or else `None`."""
        design, targets = self._design, self._targets
        if all(len(pool) == len(t.genes) for pool, t in zip(self._pools, targets, strict=True)):
            return None
        genes = np.unique(np.concatenate([target.genes for target in targets]))
        gradient = self._descent.gradient
        slopes = design.matrix.take_genes(genes).products(gradient.T)
        # What is left of the bias's gradient is no merit of a gene.
        pulls = self._pull(slopes - np.outer(gradient.sum(axis=1), design.centres[genes]))
        pools, missed = [], False
        # A group that has yet to start takes any gene with a gradient beyond the tolerance.
        bars = np.where(
            self._live, self._alphas, self._settings.alpha or 10 * _TIGHT * self._alphas
        )
        bars[self._wanted == 0] = np.inf
        for target, pool, own, alpha in zip(targets, self._pools, pulls, bars, strict=True):
            own = own[genes.searchsorted(target.genes)]
            own[pool] = -np.inf
            missed |= bool((own > alpha).any())
            near = np.flatnonzero(own > _NEAR * alpha)
            room = max(LEADERS, 3 * (self._settings.n_genes or 0)) // (
                1 + (design.n_cells > _MANY_CELLS)
            )
            room = max(room, 2 * len(pool))
            pools.append(np.union1d(pool, near[np.argsort(-own[near], kind="stable")[:room]]))
        return pools if missed else None

    def solution(self, t: int) -> Solution:
        target, pool, descent = self._targets[t], self._pools[t], self._descent
        own = np.flatnonzero(self._is_gene & (descent.outputs == t))
        own = own[descent.features[own].searchsorted(self._places[target.genes[pool]])]
        kept = (self._weights[own] != 0) | ~self._chosen[own]
        path = np.array([stage[own[kept]] for stage in self._stages])
        note, n_found = "", int(np.count_nonzero(self._weights[own] * self._chosen[own]))
        if self._settings.alpha is not None:
            note = "" if n_found else "no gene enters at this alpha"
        else:
            note = shortfall(target.n_given + n_found, self._settings.n_genes)
        alpha = self._settings.alpha or np.nan
        return Solution(pool[kept], path, pool, note, self._alphas[t] if n_found else alpha)
