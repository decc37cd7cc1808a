"""Where to stop a path: at the shortest model within one standard error of the best."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from .._matrix.threads import progress
from .._solvers.boosting import Boosting
from .._solvers.dataset import Contrast, Dataset
from .._solvers.filters import Filters
from .._solvers.linear.path import RATIO
from .._solvers.linear.solver import Linear
from .._solvers.products import grams
from .._solvers.solver import Solver
from .._solvers.target import Target
from .._types import Bools, Floats, Ints
from .refits import Refit, Refits, Stop
from .splits import folds_of

_N_FOLDS = 5
# The ranges to try in turn, while the best value lies at the end.
_STEPS = (40, 160, 640)
_PENALTIES = (12, 18, 24)
_TOO_FEW = Stop(0, "too few cells to cross-validate")


def tune(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    filters: Filters,
    solver: Solver,
    strata: Ints,
    random: np.random.Generator,
) -> dict[str, Stop]:
    """By contrast, from the cells whose stratum is not -1. Empty unless the solver asks for it."""
    if not solver.cross_validates:
        return {}
    split = folds_of(dataset, contrasts, strata, _N_FOLDS, random)
    stops: dict[str, Stop] = {}
    for alike in dataset.by_cells(contrasts):
        refits = Refits(dataset, alike, filters, split)
        match solver:
            case Boosting():
                found = _choose_steps(refits, split.subsets, solver, len(alike))
            case Linear():
                found = [_choose_alpha(refits, split.subsets, solver)] * len(alike)
        stops |= {contrast.name: stop for contrast, stop in zip(alike, found, strict=True)}
    return stops


def _choose_steps(refits: Refits, training: Bools, solver: Boosting, n_targets: int) -> list[Stop]:
    """Per target, by the held-out squared error."""

    def errors(stepno: int) -> Floats:
        fits = progress(refits.fits(replace(solver, stepno=stepno)), len(training), "Folds")
        table = np.full((len(training), n_targets, stepno + 1), np.nan)
        for k, fit in enumerate(fits):
            if not (targets := refits.targets(~training[k])):
                continue
            tables = grams([target.design for target in targets], [found.genes for found in fit])
            for t, (target, found, gram) in enumerate(zip(targets, fit, tables, strict=True)):
                if target.norm:
                    table[k, t] = _squared_errors(target, found, gram.values, stepno)
        return table

    return _extend(errors, _STEPS, "steps")


def _squared_errors(target: Target, found: Refit, gram: Floats, stepno: int) -> Floats:
    """Relative to the target's norm, before the first step and after each."""
    mandatory_alone = found.path[0] * np.isin(found.genes, target.contrast.mandatory)
    path = np.vstack([mandatory_alone, found.path.take(np.arange(stepno), axis=0, mode="clip")])
    gains = np.vecdot(2 * target.all_products[found.genes] - path @ gram, path)
    return 1 - gains / target.norm


def _choose_alpha(refits: Refits, training: Bools, solver: Linear) -> Stop:
    """One penalty for all targets, by the held-out balanced log loss."""
    if not (everything := refits.targets()):
        return _TOO_FEW
    first = replace(solver, alpha=None, n_genes=1).follow(everything).first_alpha
    # Folds × penalties. A longer range goes on from where the last one ended.
    table = np.empty((len(training), 0))

    def errors(n_steps: int) -> Floats:
        nonlocal table
        done = max(table.shape[1] - 1, 0)
        longest = replace(solver, alpha=first * RATIO**n_steps)
        stages = np.arange(bool(done), n_steps - done + 1)

        def of_fold(k: int, n_jobs: int) -> Floats:
            train = refits.targets(training[k], n_jobs)
            test = refits.targets(~training[k], n_jobs)
            if not train or not test:
                return np.full(len(stages), np.nan)
            run = longest.follow(train, first_alpha=first * RATIO**done)
            losses = run.held_out_losses(test[0].design, solver.loss(test))
            return np.take(losses, stages, mode="clip")

        table = np.hstack([table, list(progress(refits.map(of_fold), len(table), "Folds"))])
        return table[:, None]

    [stop] = _extend(errors, _PENALTIES, "penalties")
    return stop._replace(value=first * RATIO**stop.value)


def _extend(errors: Callable[[int], Floats], ranges: tuple[int, ...], what: str) -> list[Stop]:
    """`errors(n)` is folds × targets × (n + 1), NaN where a fold cannot judge a target."""
    for length in ranges:
        stops = [_shortest(table, length, what) for table in errors(length).transpose(1, 0, 2)]
        if not any(stop.value and stop.note for stop in stops):
            break
    return stops


def _shortest(errors: Floats, length: int, what: str) -> Stop:
    errors = errors[~np.isnan(errors[:, 0])]
    if len(errors) < 2:
        return _TOO_FEW
    means = errors.mean(axis=0)
    best = int(means.argmin())
    standard_error = errors[:, best].std(ddof=1) / np.sqrt(len(errors))
    shortest = int(np.argmax(means <= means[best] + standard_error))
    if not shortest:
        return Stop(0, "cross-validation prefers no genes")
    # A tail that has all but levelled out cannot move the choice by much.
    if best == length and means[length // 2] - means[best] > standard_error / 4:
        return Stop(shortest, f"the held-out error was still falling after {length} {what}")
    return Stop(shortest, "")
