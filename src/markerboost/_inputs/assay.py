"""What a targeted assay would measure: counts, with no total of the whole cell to divide by."""

from dataclasses import replace

import numpy as np

from .._matrix import Matrix
from .._types import Floats
from .values import sample_cells

# Rounding to float32 moves a ratio by far less than this share.
_EXACT = 1e-4


def log_counts(matrix: Matrix) -> Matrix:
    """`log1p` of the counts behind the values. A pass, unless the counts are stored.

    A cell's smallest value is as a rule one count. Where the values are no multiples of it, their
    lowest quarter stands for one count, unless they were declared to be counts.
    """
    stored = replace(matrix.unlogged(), scales=None)
    values = sample_cells(stored)
    factors = np.ones(matrix.shape[0])
    if _are_whole(values.data):
        return stored.relogged(factors)
    lengths = np.diff(values.indptr)
    least = np.minimum.reduceat(values.data, values.indptr[:-1][lengths > 0])
    ratios = values.data / least.repeat(lengths[lengths > 0])
    if _are_whole(ratios[(ratios > 1) & (ratios < 100)]):
        least = stored.row_summaries()[:, 4]
        factors = np.where(np.isfinite(least), 1 / least, 1.0)
    elif matrix.scales is None:
        factors /= np.quantile(values.data, 0.25)
    return stored.relogged(factors)


def _are_whole(values: Floats) -> bool:
    whole = np.abs(values - np.rint(values)) <= _EXACT * values.clip(max=500)
    return bool(whole.sum() >= 0.9 * len(values))
