"""Componentwise L2 boosting, on the path that a scan of every gene at every step would take.

`steps` takes the steps. It needs inner products between genes, of which all would be too many.
`certify` and `fetch` are two ways to get by with few, and both are exact.
"""

from collections.abc import Sequence

import numpy as np

from ..._types import Floats
from ..design import Design
from ..path import Path as Solution
from ..path import shortfall
from ..screening import Target
from ..signatures import Problem, Solver
from .certify import boost_certified
from .fetch import boost_fetching
from .steps import Path, Settings

__all__ = ["Path", "Settings", "boost", "boosting_solver"]


def boost(
    design: Design, targets: Sequence[Target], settings: Settings, rates: Floats
) -> list[Path]:
    """One path per target. Unless they are independent, each gene's `rates` carry on, in place."""
    paths = {}
    # Only `fetch` can use a cache, or run the targets one after another.
    if design.cache is None and settings.independent:
        paths = boost_certified(design, targets, settings)
    left = [t for t in range(len(targets)) if t not in paths]
    fetched = boost_fetching(design, [targets[t] for t in left], settings, rates)
    paths.update(zip(left, fetched, strict=True))
    return [paths[t] for t in range(len(targets))]


def boosting_solver(settings: Settings, n_genes: int, ridge: Floats | None = None) -> Solver:
    """A solver for problems on a matrix of `n_genes`, taken one after another."""
    rates = np.full(n_genes, settings.nu)

    def solution(target: Target, path: Path, stop: float | None) -> Solution:
        if stop is not None:
            # Zero steps leave the mandatory genes, as they were before the first pick.
            steps = path.after[: int(stop)] if stop else path.before[:1]
            kept = steps.any(axis=0)
            return Solution(path.members[kept], steps[:, kept], path.runners_up[: int(stop)])
        found = target.n_given + len(path.members) - len(target.mandatory)
        note = shortfall(found, settings.n_genes)
        return Solution(path.members, path.after, path.runners_up, note)

    def solve(problem: Problem, design: Design, targets: list[Target]) -> list[Solution]:
        own = settings
        stops: Sequence[float | None] = problem.stops or [None for _ in targets]
        if problem.stops:
            own = settings._replace(stepno=int(max(1, *problem.stops)))
        if ridge is not None:
            targets = [t._replace(ridge=ridge[t.genes[t.mandatory]]) for t in targets]
        return list(map(solution, targets, boost(design, targets, own, rates), stops))

    return solve
