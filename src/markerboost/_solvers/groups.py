"""Small tools for labelled cells: which labels occur, and how far their groups lie apart."""

import numpy as np

from .._types import Array, Floats, Ints


def renumbered(labels: Ints) -> tuple[Ints, Ints]:
    """The labels that occur, and each cell's place among them."""
    occurs = np.bincount(labels) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[labels]


def variance_floor(covariance: Floats, means: Floats) -> Floats:
    """Keeps a covariance invertible when a gene does not vary within groups, or not at all."""
    total = covariance.diagonal() + means.var(axis=0)
    return 1e-3 * np.where(total > 1e-20 * total.max(initial=0), total, total.max(initial=0) or 1.0)


def pair_distances(gram: Array) -> Array:
    """The squared distances between vectors, from their inner products."""
    return gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
