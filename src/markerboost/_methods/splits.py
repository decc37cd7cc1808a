"""Cells dealt into blocks, and the subsets of blocks that half-samples and folds are made of.

`order` is the `draw_order` of the cells' matrix.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._matrix.sampling import by_label
from .._solvers.dataset import Contrast, Dataset
from .._solvers.replicates import FEWEST_SAMPLES
from .._types import Bools, Ints

# Units up to this number are each a block. More are dealt into pairs of blocks.
_MOST_UNITS, _PAIRS = 32, 10


class Split(NamedTuple):
    blocks: Ints  # per cell, or -1 for one without a label
    subsets: Bools  # subsets × blocks


def half_samples(
    order: Ints, labels: Ints, units: Ints | None, n_subsamples: int, random: np.random.Generator
) -> Split:
    """Disjoint halves of the units, in pairs, that share out each label as evenly as they can."""
    units, strata = _units_and_strata(order, labels, units)
    blocks = np.arange(len(strata))
    if len(strata) > _MOST_UNITS:
        # A half takes one block of each pair, so each stratum starts on a new pair.
        dealt = _shuffled_within(strata, random)
        sizes = np.unique(strata, return_counts=True)[1]
        gaps = np.repeat(np.cumsum(sizes % 2) - sizes % 2, sizes)
        blocks[dealt] = (np.arange(len(dealt)) + gaps) % (2 * _PAIRS)
        strata = np.arange(2 * _PAIRS) // 2

    subsets = np.zeros((n_subsamples + 1, len(strata)), bool)
    for first in range(0, n_subsamples, 2):
        dealt = _shuffled_within(random.permutation(strata.max() + 1)[strata], random)
        if len(dealt) % 2:
            dealt = np.delete(dealt, random.integers(len(dealt)))
        pairs = random.permuted(dealt.reshape(-1, 2), axis=1)
        subsets[first, pairs[:, 0]] = subsets[first + 1, pairs[:, 1]] = True
    return Split(np.append(blocks, -1)[units], subsets[:n_subsamples])


def folds(
    order: Ints, labels: Ints, units: Ints | None, n_folds: int, random: np.random.Generator
) -> Split:
    """A block per fold, and the training set of each. There are no more folds than units."""
    units, strata = _units_and_strata(order, labels, units)
    n_folds = min(n_folds, len(strata))
    blocks = np.empty(len(strata), np.int64)
    blocks[_shuffled_within(strata, random)] = np.arange(len(strata)) % n_folds
    return Split(np.append(blocks, -1)[units], ~np.eye(n_folds, dtype=bool))


def folds_of(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    labels: Ints,
    n_folds: int,
    random: np.random.Generator,
) -> Split:
    """`folds` of the data set's samples if it has any, few enough for each to hold both sides."""
    order, samples = dataset.matrix.draw_order(), dataset.samples
    if samples is None:
        return folds(order, labels, None, n_folds, random)
    counts = [np.count_nonzero(samples.side_sizes(c), axis=1).min() for c in contrasts]
    n_folds = min([n_folds, *(count for count in counts if count >= FEWEST_SAMPLES)])
    return folds(order, labels, samples.codes, n_folds, random)


def _units_and_strata(order: Ints, labels: Ints, units: Ints | None) -> tuple[Ints, Ints]:
    """Each cell's unit, or -1 if its label is, and each unit's commonest label.

    Units are numbered as they first appear in `order`, so their names play no part.
    """
    kept, codes = order[labels[order] >= 0], np.full(len(labels), -1)
    if units is None:
        codes[kept] = np.arange(len(kept))
        return codes, labels[kept]
    firsts, places = np.unique(units[kept], return_index=True, return_inverse=True)[1:]
    codes[kept], width = firsts.argsort().argsort()[places], labels.max() + 1
    pairs, counts = np.unique((codes * width + labels)[kept], return_counts=True)
    strata = np.empty(codes.max() + 1, np.int64)
    by_count = pairs[counts.argsort(kind="stable")]
    strata[by_count // width] = by_count % width
    return codes, strata


def _shuffled_within(strata: Ints, random: np.random.Generator) -> Ints:
    order = random.permutation(len(strata))
    return order[by_label(strata[order])]
