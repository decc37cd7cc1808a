"""From a matrix and groups, or continuous targets, to one short signature each.

The steps that all solvers share: pose the targets, and describe what was found.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .alternatives import alternatives
from .covariates import Covariates
from .design import Design
from .path import Path as Solution
from .screening import NO_GENES, Filters, Screen, Target


@dataclass(frozen=True)
class Problem:
    """Targets that share their cells: groups among `labels`, or the columns of `values`."""

    matrix: Matrix
    covariates: Covariates
    allowed: Bools  # genes
    filters: Filters
    mandatory: Sequence[Ints]  # per target
    labels: Ints | None = None
    groups: Sequence[int] = ()
    values: Floats | None = None
    standardise: bool = True  # the values
    center: bool = True
    #: Per target, where cross-validation said to stop: a number of steps or a penalty.
    stops: Sequence[float] | None = None

    def design(self) -> Design:
        return Design.of(
            self.matrix, labels=self.labels, covariates=self.covariates, values=self.values,
            center=self.center,
        )  # fmt: skip


class Signature(NamedTuple):
    """Arrays run over the genes of the signature, best first."""

    genes: Ints
    path: Floats
    importance: Floats
    mandatory: Bools
    inside: Floats  # 2 × genes: the sum and the number of non-zero values in the group
    overall: Floats  # the same in the group and its reference together
    pairs: Ints  # as `alternatives` returns them
    pair_numbers: Floats
    n_candidates: int
    reason: str
    alpha: float = np.nan

    @classmethod
    def empty(cls, reason: str) -> "Signature":
        none = np.empty((2, 0))
        pairs = np.empty((0, 2), np.int64), np.empty((0, 3))
        return cls(NO_GENES, none, none[0], NO_GENES > 0, none, none, *pairs, 0, reason)


Solver = Callable[[Problem, Design, list[Target]], list[Solution]]


def pose(problem: Problem, design: Design) -> list[Target]:
    screen = Screen(design, problem.allowed, problem.filters)
    if problem.values is None:
        return list(map(screen.group, problem.groups, problem.mandatory))
    return [screen.vector(t, own, problem.standardise) for t, own in enumerate(problem.mandatory)]


def find_signatures(problem: Problem, solver: Solver) -> list[Signature]:
    design = problem.design()
    targets = pose(problem, design)
    solutions = solver(problem, design, targets)
    pools = list(map(_pool, targets, solutions))
    grams = design.grams({t: targets[t].genes[pool] for t, pool in enumerate(pools)})
    stats = design.stats
    overall = np.array([design.means * design.n_cells, design.counts])

    signatures = []
    for t, (target, solution, pool) in enumerate(zip(targets, solutions, pools, strict=True)):
        genes, path = target.genes[solution.members], solution.coefficients
        importance = np.abs(path[-1] * target.products[solution.members]) / design.n_cells
        order = (-importance.round(12)).argsort(kind="stable")
        chosen = pool.searchsorted(solution.members[order[: np.count_nonzero(importance)]])
        pairs, numbers = alternatives(target.genes[pool], grams[t], target.products[pool], chosen)
        genes, path, importance = genes[order], path[:, order], importance[order]
        given, mandatory = problem.mandatory[t], np.zeros(len(genes), bool)
        if len(given):
            # A mandatory gene that does not vary is reported, with coefficient 0.
            idle = np.setdiff1d(given, genes)
            genes, importance = np.append(genes, idle), np.pad(importance, (0, len(idle)))
            path, mandatory = np.pad(path, ((0, 0), (0, len(idle)))), np.isin(genes, given)
        inside = np.full((2, len(genes)), np.nan)
        if problem.labels is not None:
            inside[0], inside[1] = (
                stats.sums[problem.groups[t], genes],
                stats.counts[problem.groups[t], genes],
            )
        n_candidates = len(target.genes) - len(target.mandatory)
        signatures.append(
            Signature(
                genes, path, importance, mandatory, inside, overall[:, genes], pairs, numbers,
                n_candidates, target.reason or solution.note, solution.alpha,
            )
        )  # fmt: skip
    return signatures


def _pool(target: Target, solution: Solution) -> Ints:
    """The places of the genes among which stand-ins are sought."""
    if len(target.leaders) == len(target.genes):
        return target.leaders
    places = np.unique(np.concatenate([target.leaders, solution.members, solution.runners_up]))
    return places[places >= 0]
