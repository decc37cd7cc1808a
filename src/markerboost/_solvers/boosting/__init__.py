"""Componentwise L2 boosting, on the path that a scan of every gene at every step would take.

`steps` takes the steps. It needs inner products between genes, of which all would be too many.
`certify` and `fetch` are two ways to get by with few, and both are exact.
"""

from collections.abc import Sequence

import numpy as np

from ..._types import Floats
from ..candidates import Target
from ..design import Design
from ..signatures import Problem, Solution, Solver, shortfall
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


def boosting_solver(settings: Settings, n_genes: int) -> Solver:
    """A solver for problems on a matrix of `n_genes`, taken one after another."""
    rates = np.full(n_genes, settings.nu)

    def solution(target: Target, path: Path) -> Solution:
        found = target.n_given + len(path.members) - len(target.mandatory)
        note = shortfall(found, settings.n_genes)
        return Solution(path.members, path.after, path.runners_up, note)

    def solve(_: Problem, design: Design, targets: list[Target]) -> list[Solution]:
        return list(map(solution, targets, boost(design, targets, settings, rates)))

    return solve
