"""Samples of the cells of each group, and their means and covariance."""

from typing import Any

import numpy as np
from scipy import sparse

from .._matrix import Matrix
from .._matrix.blocks import by_label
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


def group_means(values: Any, labels: Ints) -> Any:
    """Of dense or sparse values, for labels of which none is absent."""
    sizes = np.bincount(labels)
    shares = 1 / sizes[labels], labels, np.arange(len(labels) + 1)
    return sparse.csc_array(shares, (len(sizes), len(labels))) @ values


def within_groups(values: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The means of the groups, and the mean of their covariances."""
    sizes, means = np.bincount(labels), group_means(values, labels)
    residuals = values - means[labels]
    residuals /= np.sqrt(sizes * len(sizes))[labels, None]
    return means, residuals.T @ residuals


def variance_floor(covariance: Floats, means: Floats) -> Floats:
    """Keeps a covariance invertible when a gene does not vary within groups, or not at all."""
    total = covariance.diagonal() + means.var(axis=0)
    return 1e-3 * np.where(total > 1e-20 * total.max(initial=0), total, total.max(initial=0) or 1.0)


def pair_distances(gram: Array) -> Array:
    """The squared distances between vectors, from their inner products."""
    return gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
