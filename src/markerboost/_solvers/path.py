"""What every solver returns for a target."""

from typing import NamedTuple

import numpy as np

from .._types import Floats, Ints
from .products import Gram


class Path(NamedTuple):
    """How a target's coefficients grew. Genes are given by their places in `Target.genes`."""

    members: Ints  # the chosen and the mandatory genes
    coefficients: Floats  # steps × members, after each step
    runners_up: Ints  # genes that came close to being chosen, or -1
    note: str = ""  # why it falls short of what was asked
    alpha: float = np.nan  # the L1 penalty that it ended at
    gram: Gram | None = None  # what the solver had at hand, which may spare a later pass


def shortfall(found: int, wanted: int | None) -> str:
    """The note of a path that has fewer genes than were asked for."""
    if wanted is None or found >= wanted:
        return ""
    return f"only {found} of {wanted} genes: no other candidate adds to them"
