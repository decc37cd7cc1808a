"""Signatures from a classifier, along a path of falling L1 penalties.

Each group has its own penalty. It falls until it reaches `alpha`, or until the group has `n_genes`
genes. A group that overshoots keeps its largest weights, and the model is refitted. If the working
set lacks some candidates, one pass checks them at the end of the path, and if one was missed the
path is run again.
"""

from itertools import count
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import progress
from ..._types import Bools, Floats, Ints
from ..design import Design
from ..mandatory import invert
from ..path import Path, shortfall
from ..products import grams
from ..target import Target
from .descent import Descent, Penalty, warn_unconverged
from .kernels import fill_margins
from .objectives import Loss
from .working_set import ROOM, WorkingSet, gene_pulls, grown, pulls

RATIO = 0.75  # of one penalty to the last
_FEWEST_STEPS = 10  # on the way to a given alpha
# The next four are shares of a penalty.
_LOWEST = 1e-3  # where a path gives up on more genes
_COMPLETE = 0.1  # where it ends if all candidates are in
_LOOSE = 1e-2  # the tolerance along the path
_TIGHT = 1e-4  # the tolerance at its end
_MAX_ROUNDS = 2000
_ROUGH_ROUNDS = 100
_RUNNERS_UP = 48
# With up to this many values in their columns, all candidates are held, and need no check.
_FEW_VALUES = 2**22


class Settings(NamedTuple):
    alpha: float | None
    n_genes: int | None
    reg_lambda: float
    first_alpha: float | None = None  # puts all groups on one grid, from just below this penalty


def follow_path(targets: list[Target], loss: Loss, settings: Settings) -> Run:
    """For targets with one design: on a working set that no other candidate would have entered."""
    design = targets[0].design
    _refuse_collinear(design, targets)
    candidates, mandatory = np.zeros((2, len(targets), len(design.norms)), bool)
    scores = np.zeros(candidates.shape)
    for t, target in enumerate(targets):
        candidates[t, target.genes] = True
        mandatory[t, target.genes[target.mandatory]] = True
        scores[t, target.genes] = np.abs(target.products)
    mask = candidates
    if candidates.sum(axis=0) @ design.counts > _FEW_VALUES:
        mask = grown(mandatory, scores, 0.0, max(ROOM, 3 * (settings.n_genes or 0)))
    # The columns are most of the memory, and single precision errs far below the tolerances.
    spreads = design.spreads[candidates.any(axis=0)]
    dtype = np.float32 if ((spreads > 1e-30) & (spreads < 1e30)).all() else np.float64

    while True:
        working_set = WorkingSet(design, mask, dtype)
        run = Run(targets, working_set, loss, settings)
        scores = gene_pulls(design, run.descent.g, candidates & ~mask, targets[0].sign)
        thresholds = run.thresholds()
        if (scores.max(axis=1) <= thresholds).all():
            return run
        mask = grown(mask, scores, thresholds)
        del run, working_set  # before the next ones take their memory


def _refuse_collinear(design: Design, targets: list[Target]) -> None:
    """Mandatory genes have no penalty that would settle their weights."""
    sets = [target.genes[target.mandatory] for target in targets if len(target.mandatory)]
    for genes, gram in grams([design] * len(sets), [np.sort(genes) for genes in sets]):
        invert(gram, design.norms[genes], genes)


class Run:
    """One path, followed to its end with a loose tolerance. Arrays run over groups or parameters.

    Attributes
    ----------
    first_alpha
        The penalty above which no gene enters.
    stages
        The parameters without chosen genes, then after each step.
    """

    def __init__(
        self, targets: list[Target], working_set: WorkingSet, loss: Loss, settings: Settings
    ) -> None:
        self._targets = targets
        self._set = working_set
        self._settings = settings
        self._sign = targets[0].sign
        self._groups = working_set.outputs
        self._wanted = np.array([(settings.n_genes or np.inf) - t.n_given for t in targets])
        self._optional = _optional(working_set, targets)
        self._barred = self._optional
        self.descent = Descent(loss, working_set)
        self.converged = True

        # An error in a bias shows in each gene's gradient, times about this.
        is_gene = working_set.genes >= 0
        moments = np.abs([working_set.means[is_gene], working_set.spreads[is_gene]])
        reach = moments.max(initial=0) or targets[0].design.spreads.max() or 1.0
        self._tolerances = np.where(is_gene, 1.0, 1 / reach)
        # No gene may enter yet, so these penalties only set the first tolerance.
        self._alphas = np.full(len(targets), 0.01 * reach / len(targets))
        self.stages = [self._solve(np.zeros(len(self._groups)), _TIGHT)]
        self._last_steps = np.ones(len(targets), np.int64)  # in which a group's penalty fell
        self._plan()
        self._descend(_LOOSE)

    def _plan(self) -> None:
        """Set each group's penalty to where its first gene enters, and plan its fall."""
        alpha = self._settings.alpha
        grid = self._settings.first_alpha
        entries = np.zeros(len(self._wanted))
        np.maximum.at(entries, self._groups, self._pulls() * self._optional)
        self.first_alpha = float(entries.max() or self._alphas.max()) * (1 + _LOOSE)
        # A gradient within the tolerance is no reason to start a path.
        self._started = (entries > 10 * _TIGHT * self._alphas) & (self._wanted > 0)
        self._barred = self._optional & ~self._started[self._groups]
        firsts = np.maximum(np.where(self._started, entries, self._alphas), alpha or 0)
        self._alphas = self._firsts = np.full(len(firsts), grid) if grid else firsts
        self._ends = np.where(self._started, alpha or _LOWEST * entries, self._firsts)
        slower = (self._ends / self._firsts) ** (1 / _FEWEST_STEPS)
        self._ratios = RATIO if grid else np.maximum(slower, RATIO)

    def _descend(self, tolerance: float) -> None:
        """Lower the penalties step by step, until each group has reached its end."""
        available = np.array([len(t.genes) - len(t.mandatory) for t in self._targets])
        last_falls = np.ones(len(available))
        trend = np.zeros(len(self._groups))
        for _ in progress(count(), None, "Penalties"):
            counts = self._counts()
            falling = (counts < self._wanted) & (self._alphas > self._ends)
            if self._settings.alpha is None:
                falling &= (counts < available) | (self._alphas > _COMPLETE * self._firsts)
            if not falling.any():
                return
            lower = np.maximum(self._alphas * self._ratios * (1 - 1e-12), self._ends)
            lower = np.where(falling, lower, self._alphas)
            falls = np.log(self._alphas / lower)
            self._alphas = lower
            self._last_steps[falling] = len(self.stages)

            # Weights move about evenly with the logarithm of the penalty.
            last = self.stages[-1]
            guess = last + trend * ((falls + 1e-9) / (last_falls + 1e-9)).clip(max=1)[self._groups]
            guess[self._optional & (guess * last <= 0)] = 0.0
            self.stages.append(self._solve(guess, tolerance))
            last_falls = falls
            # On a grid, the first step may be a leap.
            if len(self.stages) > 2:
                trend = self.stages[-1] - last

    def _finish(self) -> None:
        """Close the groups that have enough genes, keeping the largest weights, and polish."""
        last = self.stages[-1]
        sizes = np.abs(last) * self._set.spreads
        for t in np.flatnonzero(self._counts() >= self._wanted):
            genes = np.flatnonzero(self._optional & (self._groups == t))
            ranked = genes[np.argsort(-sizes[genes], kind="stable")]
            self._barred[ranked[int(self._wanted[t]) :]] = True
        # The refit takes the place of the last step, if there was one.
        self.stages[max(len(self.stages) - 1, 1) :] = [self._solve(last, _TIGHT)]
        # It may have dropped a gene, or let one too many into a group that was short.
        self._descend(_TIGHT)
        if (self._counts() > self._wanted).any():
            self._finish()

    def _counts(self) -> Ints:
        chosen = self._optional & (self.stages[-1] != 0)
        return np.bincount(self._groups[chosen], minlength=len(self._wanted))

    def _pulls(self) -> Floats:
        return pulls(self.descent.gradient, self._sign * self._optional)

    def _solve(self, start: Floats, tolerance: float) -> Floats:
        alphas = self._alphas[self._groups]
        penalty = Penalty(
            l1=np.where(self._barred, np.inf, alphas * self._optional),
            l2=float(self._settings.reg_lambda) * self._optional,
            signs=float(self._sign) * self._optional,
        )
        weights, converged = start * ~self._barred, False
        tolerances = tolerance * alphas * self._tolerances
        minimise = self.descent.minimise
        if tolerance == _LOOSE:
            # Exponentials are most of the time, and single precision is as a rule enough here.
            weights, converged = minimise(weights, penalty, tolerances, _ROUGH_ROUNDS, np.float32)
        if not converged:
            weights, converged = minimise(weights, penalty, tolerances, _MAX_ROUNDS)
        self.converged &= converged
        return weights

    def thresholds(self) -> Floats:
        """Per group: the pull with which a gene outside the working set would have entered."""
        # A group that has yet to start takes any gene with a gradient beyond the tolerance.
        idle = self._settings.alpha or 10 * _TIGHT * self._alphas
        return np.where(self._wanted == 0, np.inf, np.where(self._started, self._alphas, idle))

    def held_out_losses(self, design: Design, loss: Loss) -> list[float]:
        """The loss of each stage on other cells."""
        columns = self._set.read(design)
        margins = np.empty(loss.y.shape)
        losses = []
        for weights in self.stages:
            self._set.run(fill_margins, weights, margins, columns=columns)
            losses.append(float((loss.objective.evaluate(margins, loss.y)[1] @ loss.weights).sum()))
        return losses

    def paths(self) -> list[Path]:
        """They end the run."""
        self._finish()
        if not self.converged:
            warn_unconverged(f"within {_MAX_ROUNDS:,} rounds at some penalty")
        settings = self._settings
        stages = np.array(self.stages[1:])
        counts = self._counts().tolist()
        pulls = self._pulls()
        paths = []
        for t, target in enumerate(self._targets):
            parameters = _gene_parameters(self._set, t)
            places = target.genes.searchsorted(self._set.genes[parameters])
            kept = (stages[-1, parameters] != 0) | ~self._optional[parameters]
            # What later steps of other groups and the refit changed counts to its own last step.
            steps = stages[:, parameters[kept]][[*range(self._last_steps[t] - 1), -1]]
            # Those that the loss pulls on hardest are the likeliest stand-ins.
            runners_up = places[np.argsort(-pulls[parameters], kind="stable")[:_RUNNERS_UP]]
            note = "" if counts[t] else "no gene enters at this alpha"
            if settings.alpha is None:
                note = shortfall(target.n_given + counts[t], settings.n_genes)
            alpha = self._alphas[t] if counts[t] else settings.alpha or np.nan
            paths.append(Path(places[kept], steps, runners_up, note, alpha))
        return paths


def _gene_parameters(working_set: WorkingSet, group: int) -> Ints:
    """In the order of the genes."""
    parameters = np.flatnonzero((working_set.outputs == group) & (working_set.genes >= 0))
    return parameters[np.argsort(working_set.genes[parameters])]


def _optional(working_set: WorkingSet, targets: list[Target]) -> Bools:
    """Per parameter: whether it is a gene that has to be chosen, and so has a penalty."""
    optional = working_set.mask.copy()
    for row, target in zip(optional, targets, strict=True):
        row[target.genes[target.mandatory]] = False
    return working_set.pack(optional)
