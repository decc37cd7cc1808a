"""Small tools for labelled cells: which to sample, and how far their groups lie apart."""

import numpy as np

from .._matrix import Matrix
from .._matrix.sampling import by_label
from .._types import Array, Floats, Ints


def thinned(matrix: Matrix, labels: Ints, most: int) -> Ints:
    """Up to `most` cells of each label."""
    if np.bincount(labels).max() <= most:
        return np.arange(len(labels))
    return np.sort(firsts(matrix.draw_order(), labels, most))


def firsts(cells: Ints, labels: Ints, most: int) -> Ints:
    """Label by label, the first `most` of these cells."""
    labels = labels[cells]
    sizes = np.bincount(labels)
    ranks = np.arange(len(cells)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return cells[by_label(labels).compress(ranks < most)]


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
