"""Where to stop a path: at the shortest model within one standard error of the best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import progress
from ..._types import Floats
from .. import boosting
from ..linear import path as linear
from ..linear.solver import balanced_loss
from ..signatures import Problem
from .refit import refit
from .splits import Split
from .subsets import Blocks, Subset

# The ranges to try in turn, while the best value lies at the end.
_STEPS = (40, 160, 640)
_PENALTIES = (12, 18, 24)


class Stop(NamedTuple):
    value: float
    note: str


_TOO_FEW = Stop(0, "too few cells to cross-validate")


def choose_steps(problem: Problem, split: Split, settings: boosting.Settings) -> list[Stop]:
    """Per target, by the held-out squared error."""
    blocks, n_genes = Blocks(problem, split.blocks), len(problem.allowed)

    def errors(stepno: int) -> Floats:
        longest = settings._replace(stepno=stepno)
        solvers = [boosting.boosting_solver(longest, n_genes) for _ in split.subsets]
        fits = refit(blocks, split.subsets, solvers)
        table = np.full((len(solvers), len(problem.mandatory), stepno + 1), np.nan)
        for k, found in enumerate(progress(fits, len(solvers), f"Folds, {stepno} steps")):
            test = blocks.subset(~split.subsets[k], problem.matrix.n_jobs)
            if test is None:
                continue
            grams = test.design.grams({t: own.genes for t, own in enumerate(found)})
            for t, (own, target) in enumerate(zip(found, test.targets, strict=True)):
                if not target.norm:
                    continue
                # Before the first step there are the mandatory genes alone.
                first = own.path[0] * np.isin(own.genes, problem.mandatory[t])
                path = np.vstack(
                    [first, own.path[np.minimum(np.arange(stepno), len(own.path) - 1)]]
                )
                gains = (2 * target.all_products[own.genes] - path @ grams[t]) * path
                table[k, t] = 1 - gains.sum(axis=1) / target.norm
        return table

    return _extend(errors, _STEPS, "steps")


def choose_alpha(problem: Problem, split: Split, settings: linear.Settings) -> list[Stop]:
    """One penalty for all groups, by the held-out balanced log loss."""
    blocks = Blocks(problem, split.blocks)
    whole = blocks.subset(np.ones(split.subsets.shape[1], bool), problem.matrix.n_jobs)
    if whole is None:
        return [_TOO_FEW] * len(problem.groups)
    one_gene = settings._replace(alpha=None, n_genes=1)

    def follow(subset: Subset, settings: linear.Settings) -> linear.Run:
        loss = balanced_loss(settings.objective, subset.design.labels, problem.groups)
        return linear.follow_path(
            subset.design, subset.targets, loss, settings, problem.filters.sign
        )

    first = follow(whole, one_gene).first_alpha
    # Folds × penalties. A longer range goes on from where the last one ended.
    table = np.empty((len(split.subsets), 0))

    def errors(n_steps: int) -> Floats:
        nonlocal table
        done = max(table.shape[1] - 1, 0)
        own = settings._replace(
            first_alpha=first * linear.RATIO**done, alpha=first * linear.RATIO**n_steps
        )
        stages = np.arange(bool(done), n_steps - done + 1)

        def of_fold(k: int, train: Subset | None) -> Floats:
            test = blocks.subset(~split.subsets[k])
            if train is None or test is None:
                return np.full(len(stages), np.nan)
            run = follow(train, own)
            loss = balanced_loss(own.objective, test.design.labels, problem.groups)
            return np.take(run.held_out_losses(test.design, loss), stages, mode="clip")

        folds = blocks.map(of_fold, split.subsets)
        table = np.hstack([table, list(progress(folds, len(table), "Folds"))])
        return table[:, None]

    [stop] = _extend(errors, _PENALTIES, "penalties")
    return [stop._replace(value=first * linear.RATIO**stop.value)] * len(problem.groups)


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
    bar = means[best] + errors[:, best].std(ddof=1) / np.sqrt(len(errors))
    shortest = int(np.argmax(means <= bar))
    if not shortest:
        return Stop(0, "cross-validation prefers no genes")
    # A tail that has all but levelled out cannot move the choice by much.
    falling = best == length and means[length // 2] - means[best] > (bar - means[best]) / 4
    return Stop(
        shortest, f"the held-out error was still falling after {length} {what}" * bool(falling)
    )
