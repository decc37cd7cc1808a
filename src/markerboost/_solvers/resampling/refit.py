"""One problem, refitted on each subset of a split."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._types import Bools, Floats, Ints
from ..mandatory import CollinearError
from ..signatures import Solver
from .subsets import Blocks, Subset


class Method(NamedTuple):
    """A solver with its settings."""

    new_solver: Callable[[], Solver]
    needs_grams: bool
    carries_state: bool = False  # per gene, from one problem to the next


class Found(NamedTuple):
    """One target's signature in one subset."""

    genes: Ints
    path: Floats
    n_chosen: int  # genes that are not mandatory
    n_eligible: int
    absent: bool  # whether the subset could say nothing of the target


def refit(blocks: Blocks, subsets: Bools, solvers: Sequence[Solver]) -> Iterator[list[Found]]:
    """The signatures of each subset in turn. `solvers` has one per subset."""
    problem = blocks.problem
    nothing = [Found(np.empty(0, np.int64), np.empty((1, 0)), 0, 0, True)] * len(problem.mandatory)

    def fit(k: int, subset: Subset | None) -> list[Found]:
        if subset is None:
            return nothing
        try:
            solutions = solvers[k](problem, subset.design, subset.targets)
        except CollinearError:
            # Rare mandatory genes can coincide in a subset though not in all cells.
            return nothing
        return [
            Found(
                target.genes[own.members], own.coefficients,
                max(len(own.members) - len(target.mandatory), 0),
                target.n_eligible, target.norm == 0,
            )
            for target, own in zip(subset.targets, solutions, strict=True)
        ]  # fmt: skip

    return blocks.map(fit, subsets)
