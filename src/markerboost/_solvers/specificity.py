"""Which of a group's real markers a biologist would name.

Both rules judge a gene against the group's best ones, so that close subtypes, whose genes all
differ little, keep a signature. `high` and `low` are mean expression before the logarithm, on the
side where the gene is higher and on the other.
"""

from collections.abc import Callable

import numpy as np

from .._types import Bools, Floats
from .sides import median

type FoldChangeRule = Callable[[Floats, Floats], Bools]

# A rule keeps so many of the best genes, or `n_wanted` if that is more.
_BEST_SPECIFIC = 3
_BEST_PROMINENT = 10
# It also keeps those whose score comes this close to theirs.
_CLOSE = 0.75
_ALWAYS_SPECIFIC = 2.0  # a fold change


def is_specific(high: Floats, low: Floats, n_wanted: int) -> Bools:
    """Turns down housekeeping genes, which all cells express and the group a little more."""
    scores = np.log(high / np.maximum(low, high / 1e6))
    threshold = _threshold(scores, max(_BEST_SPECIFIC, n_wanted))
    return scores >= min(threshold, np.log(_ALWAYS_SPECIFIC))


def is_prominent(high: Floats, low: Floats, n_wanted: int) -> Bools:
    """Turns down genes that are specific but faint, which few of the group's cells show.

    The score is the fold change after adding a typical gene's expression to both sides.
    """
    typical = median(high)
    scores = np.log((high + typical) / (low + typical))
    return scores >= _threshold(scores, max(_BEST_PROMINENT, n_wanted))


def _threshold(scores: Floats, n_kept: int) -> float:
    return _CLOSE * np.sort(scores)[-n_kept:][0]
