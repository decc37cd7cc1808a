"""The filter of `conserved_across`: a gene must mark the group within every level of a column."""

import numpy as np
from scipy.special import ndtri

from .._types import Bools, Floats, Ints
from .breakdown import Breakdown
from .dataset import Contrast
from .filters import Filters

# Of the group, and of the reference. A level with fewer has no say.
_FEWEST_CELLS = 10
# A fold change that is enough in a level, however large it is in the others.
_AMPLE_FOLD = 2.0
_STANDARD_ERRORS = 2.5


def is_conserved(
    breakdown: Breakdown,
    contrast: Contrast,
    genes: Ints,
    signs: Floats,
    filters: Filters,
) -> tuple[Bools, str]:
    """Which genes are detected, and differ with their sign, in every level; and why if none is.

    A gene must pass all of these tests, so their level needs no correction for their number.
    """
    sizes, statistics = breakdown.sides(contrast, genes)
    # By the cells of the whole data set, so that a half-sample is judged in the levels of the fit.
    judged = (breakdown.partition.side_sizes(contrast) >= _FEWEST_CELLS).all(axis=0)
    judged &= sizes.all(axis=0)
    if not judged.any():
        reason = f"no level has {_FEWEST_CELLS} cells of both the group and its reference"
        return np.zeros(len(genes), bool), reason
    sizes = sizes[:, judged, None]
    means, squares, fractions = statistics[:, :, judged]
    shares = sizes / sizes.sum(axis=0)
    variances = (shares * squares).sum(axis=0) - (shares * means).sum(axis=0) ** 2
    errors = np.sqrt(variances.clip(0) * (1 / sizes).sum(axis=0))
    high, low = np.where(signs > 0, means, means[::-1])
    passed = high - low > max(-ndtri(filters.test_level), 0.0) * errors
    if breakdown.design.dataset.scale != "signed":
        detected = np.where(signs > 0, *fractions)
        passed &= detected >= filters.min_fraction
        passed &= ~_fades(detected, high, np.where(signs > 0, sizes[0], sizes[1]))
        # With many cells, a trace of the difference in the other levels would be significant.
        overall = high.sum(axis=0) / np.maximum(low.sum(axis=0), 1e-30)
        least = filters.min_fold_change if isinstance(filters.min_fold_change, float) else 1.0
        passed &= high >= low * np.sqrt(overall.clip(1, _AMPLE_FOLD**2)).clip(least)
    return passed.all(axis=0), "no gene marks the group in every level"


def _fades(fractions: Floats, means: Floats, sizes: Ints) -> Bools:
    """Levels × genes: whether a level has under half of a gene's usual detection and expression.

    A shallow level lacks only the first, and a small one may lack both by chance.
    """
    usual = fractions.mean(axis=0)
    errors = np.sqrt(usual * (1 - usual) / sizes)
    is_rare = fractions < np.minimum(usual / 2, usual - _STANDARD_ERRORS * errors)
    return is_rare & (means < means.mean(axis=0) / 2)
