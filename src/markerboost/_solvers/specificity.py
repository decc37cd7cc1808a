"""Which of a group's real markers a biologist would name.

Both rules judge a gene against the group's best ones, so that close subtypes, whose genes all
differ little, keep a signature. `high` and `low` are mean expression before the logarithm, on the
side where the gene is higher and on the other. They run over pairs, and so do the `contrasts`.
"""

from collections.abc import Callable

import numpy as np

from .._types import Bools, Floats, Ints
from .pairs import medians, nth_highest

type FoldChangeRule = Callable[[Floats, Floats, Ints], Bools]

# A rule keeps so many of the best genes, or `n_wanted` if that is more.
_BEST_SPECIFIC = 3
_BEST_PROMINENT = 10
# It also keeps those whose score comes this close to theirs.
_CLOSE = 0.75
_ALWAYS_SPECIFIC = 2.0  # a fold change


def is_specific(high: Floats, low: Floats, contrasts: Ints, n_wanted: int) -> Bools:
    """Turns down housekeeping genes, which all cells express and the group a little more."""
    scores = np.log(high / np.maximum(low, high / 1e6))
    thresholds = _thresholds(scores, contrasts, max(_BEST_SPECIFIC, n_wanted))
    return scores >= np.minimum(thresholds, np.log(_ALWAYS_SPECIFIC))


def is_prominent(high: Floats, low: Floats, contrasts: Ints, n_wanted: int) -> Bools:
    """Turns down genes that are specific but faint, which few of the group's cells show.

    The score is the fold change after adding a typical gene's expression to both sides.
    """
    typical = medians(high, contrasts)[contrasts]
    scores = np.log((high + typical) / (low + typical))
    return scores >= _thresholds(scores, contrasts, max(_BEST_PROMINENT, n_wanted))


def _thresholds(scores: Floats, contrasts: Ints, n_kept: int) -> Floats:
    return _CLOSE * nth_highest(scores, contrasts, n_kept)[contrasts]
