"""Scoring groups of cells against lists of known markers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._matrix import Moments
from .._types import Floats, Ints

#: A lower score gives no name.
LEAST_SCORE = 0.16
# A difference of fewer standard errors is taken for none.
_LEAST_Z = 3
# Lists are measured against so many of a group's best genes for each gene of a typical list.
_BEST_PER_MARKER = 4
# A name needs so many of its markers, or else half of them.
_FEWEST_MARKERS = 3
# A group whose best gene is weaker than this, in standard deviations, has no good marker.
_WEAK_EFFECT = 0.5


class MarkerLists(NamedTuple):
    signs: sparse.csr_array  # lists × genes: 1 for a marker, -1 for a negative one
    lengths: Ints  # of the lists, without negative markers, but with genes that the data lack


def gene_weights(stats: Moments) -> Floats:
    """Groups × genes: the signed square of the effect size against the other groups.

    All groups count alike whatever their size. The square lets a few sharp markers outweigh many
    genes that are a little higher.
    """
    sizes = stats.sizes[:, None]
    n_others = len(sizes) - 1
    means = stats.sums / sizes
    variances = (stats.squares / sizes - means**2).clip(0)
    differences = means - (means.sum(axis=0) - means) / n_others
    # A few cells can all be zero by chance, so a group is given the usual variance at least.
    errors = np.maximum(variances, variances.mean(axis=0)) / sizes
    errors += (errors.sum(axis=0) - errors) / n_others**2
    differences[differences**2 <= _LEAST_Z**2 * errors] = 0
    total = variances.mean(axis=0) + means.var(axis=0)
    # Without a floor, genes that are seen in a few cells would count as much as any.
    total += 0.01 * total.max() or 1
    return differences * np.abs(differences) / total


def score_lists(weights: Floats, lists: MarkerLists) -> Floats:
    """Groups × lists: the cosine of a list with the group's best genes, less if it suits another.

    The cosine falls both if the list has genes that the group lacks, and if the group has better
    genes than those of the list. So a group that no list describes has no high score.
    """
    positive = (lists.signs > 0).astype(np.float64)
    measured = positive.sum(axis=1)
    # A gene that the data lack is not expressed, unless they lack most genes, as a panel does.
    coverage = min(2 * measured.sum() / lists.lengths.sum(), 1)
    lengths = np.maximum(measured, coverage * lists.lengths).clip(1)
    n_best = round(_BEST_PER_MARKER * np.median(lengths))
    best = np.linalg.norm(np.sort(weights.clip(0), axis=1)[:, -n_best:], axis=1, keepdims=True)

    # The lack of negative markers can at most double what the positive ones say.
    support = np.minimum(weights @ lists.signs.T, 2 * weights.clip(0) @ positive.T).clip(0)
    support *= (weights > 0) @ positive.T >= np.minimum(lists.lengths / 2, _FEWEST_MARKERS)
    cosines = support / np.sqrt(lengths) / best.clip(_WEAK_EFFECT**2)
    return cosines**2 / cosines.max(axis=0).clip(1e-12)
