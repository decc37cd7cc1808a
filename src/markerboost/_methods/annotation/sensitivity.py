"""How much more or less a panel's assay detects than the training data did."""

import numpy as np
from scipy.optimize import minimize_scalar

from ..._types import Array
from .classifier import Classifier

_ROUNDS = 3
# A smaller difference costs next to nothing, and may be no more than an unusual mix of types.
_LEAST_FOLD = 1.5
_MOST_FOLD = 1000.0


def count_factor(classifier: Classifier, values: Array) -> float:
    """What to multiply counts by, from their `log1p` in some cells × the classifier's genes.

    Cells are compared with the groups that they are taken for, so the mix of types plays no part.
    """
    discriminant = classifier.discriminant()
    counts = np.expm1(values)
    seen = counts[counts > 0]
    bounds = -np.log(_MOST_FOLD), np.log(_MOST_FOLD)

    def misfit(log_factor: float, expected: float) -> float:
        return abs(np.log1p(seen * np.exp(log_factor)).sum() - expected)

    factor = 1.0
    for _ in range(_ROUNDS if len(seen) else 0):
        best = discriminant.score(np.log1p(counts * factor)).best
        expected = classifier.means.sum(axis=1)[best].sum()
        factor = float(np.exp(minimize_scalar(misfit, bounds=bounds, args=(expected,)).x))
    return 1.0 if 1 / _LEAST_FOLD < factor < _LEAST_FOLD else factor
