"""The linear booster as a solver of signatures."""

from collections.abc import Sequence

import numpy as np

from ..._types import Ints
from ..design import Design
from ..path import Path
from ..screening import Target
from ..signatures import Problem, Solver
from .objectives import OBJECTIVES, Loss
from .path import Settings, fit_paths


def linear_solver(settings: Settings) -> Solver:
    def solve(problem: Problem, design: Design, targets: list[Target]) -> list[Path]:
        own = settings._replace(alpha=problem.stops[0]) if problem.stops else settings
        loss = balanced_loss(settings.objective, design.labels, problem.groups)
        return fit_paths(design, targets, loss, own, problem.filters.sign)

    return solve


def balanced_loss(objective: str, labels: Ints, groups: Sequence[int]) -> Loss:
    """One output per group. All groups weigh the same, so that rare types get markers too."""
    y = labels == np.array(groups)[:, None]
    weights = 1 / np.bincount(labels)[labels]
    if len(groups) == 1:
        objective = "binary:logistic"
    elif y.any():
        weights *= y.any(axis=0)
    return Loss(OBJECTIVES[objective], y, weights / weights.sum())
