"""The exponential that softmax spends its time in.

NumPy's takes one value at a time on processors without AVX-512, and is then three times as slow.
"""

import math

import numpy as np
from numba import njit

from .._types import Floats

_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
# Adding this rounds to a whole number n, and leaves the exponent of 2**n in the lowest bits.
_ROUNDER = 1.5 * 2**52 + 1023
# log(2) in two parts. The first is short, so that its product with n is exact.
_LOG2, _LOG2_REST = 0.693145751953125, 1.4286068203094173e-06
_LOWEST = -708.0  # below this, a result would have less than full precision, and is 0


@njit(nogil=True, cache=True, fastmath={"contract"})
def to_odds(margins: Floats) -> None:
    """`exp` in place, for a C-ordered array of values up to 0."""
    flat = margins.reshape(-1)
    for i in range(len(flat)):
        x = flat[i]
        rounded = np.float64(x * (1 / math.log(2)) + _ROUNDER)
        n = rounded - _ROUNDER
        rest, series = (x - n * _LOG2) - n * _LOG2_REST, 0.0
        for coefficient in _SERIES:
            series = series * rest + coefficient
        power = np.int64(rounded.view(np.int64) << 52).view(np.float64)
        flat[i] = 0.0 if x < _LOWEST else series * power
