"""Statistics of each contrast's values, against NumPy on one contrast at a time."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from markerboost._solvers.pairs import medians, nth_highest


def ragged(seed, fewest):
    """Some lists with ties and zeros, then their values and contrasts in one row each."""
    random = np.random.default_rng(seed)
    sizes = random.integers(fewest, 8, 12)
    lists = [random.integers(-3, 4, size) / 2 for size in sizes]
    return lists, np.concatenate(lists), np.repeat(np.arange(len(sizes)), sizes)


@pytest.mark.parametrize("seed", range(5))
def test_medians(seed):
    lists, values, contrasts = ragged(seed, fewest=0)
    expected = [np.median(each) if len(each) else 0 for each in lists]
    assert_array_equal(medians(values, contrasts, len(lists)), expected)


@pytest.mark.parametrize("n", [1, 3, 20])
def test_nth_highest(n):
    lists, values, contrasts = ragged(n, fewest=1)
    expected = [np.sort(each)[-n:][0] for each in lists]
    assert_array_equal(nth_highest(values, contrasts, n), expected)
