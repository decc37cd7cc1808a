"""From probabilities to what is reported: labels, branches, and the groups that stay confused."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ..._types import Array, Floats, Ints
from .classifier import Classifier
from .labelling import Calls, Status

#: The swap rate from which two groups cannot be told apart. At 0.5, they are the same.
CONFUSED = 0.2
_SURE = 0.9  # the probability of a branch that is reported


class Decisions(NamedTuple):
    """Per cell."""

    best: Ints
    confidence: Floats
    status: Array

    @classmethod
    def of(cls, calls: Calls) -> Decisions:
        probabilities = calls.probabilities
        return cls(probabilities.argmax(axis=1), probabilities.max(axis=1), calls.status)

    @property
    def codes(self) -> Ints:
        return np.where(self.status == Status.ASSIGNED, self.best, -1)

    def by_majority(self, clusters: Ints) -> Decisions:
        """Each cluster's commonest label, or none, and its share. Cells in no cluster stay."""
        winners = _commonest(self.codes + 1, clusters) - 1
        agrees = np.bincount(clusters + 1, self.codes == winners)
        shares = (agrees / np.bincount(clusters + 1).clip(1))[clusters + 1]
        cause = _commonest(self.status, clusters, self.status != Status.ASSIGNED)
        voted = (
            np.where(winners >= 0, winners, _commonest(self.best, clusters)),
            shares,
            np.where(winners >= 0, Status.ASSIGNED, cause),
        )
        return Decisions(*(np.where(clusters < 0, *pair) for pair in zip(self, voted, strict=True)))


def _commonest(codes: Array, clusters: Ints, weights: Array | None = None) -> Ints:
    """Per cell: the commonest code in its cluster."""
    weights = np.ones(len(codes)) if weights is None else weights.astype(float)
    votes = sparse.coo_array((weights, (clusters + 1, codes))).tocsr()
    return votes.argmax(axis=1)[clusters + 1]


def surest_branches(probabilities: Floats, labels: Decisions, branches: Sequence[Ints]) -> Ints:
    """Each cell's label if that is sure, or else the smallest sure branch above it, or -1.

    Branches are numbered after the groups.
    """
    codes = np.where(labels.confidence >= _SURE, labels.codes, -1)
    placeable = np.isin(labels.status, [Status.ASSIGNED, Status.MIXTURE])
    for number in np.argsort([len(groups) for groups in branches], kind="stable"):
        groups = branches[number]
        cells = np.flatnonzero(placeable & (codes < 0) & np.isin(labels.best, groups))
        sure = probabilities[cells[:, None], groups].sum(axis=1) >= _SURE
        codes[cells[sure]] = probabilities.shape[1] + number
    return codes


def confused_pairs(classifier: Classifier) -> Ints:
    """Pairs × 2: the groups whose cells these genes are expected to swap too often."""
    distances = np.sqrt(classifier.discriminant().separations / classifier.temperature)
    return np.argwhere(np.triu(ndtr(-distances / 2) >= CONFUSED, 1))
