"""Small tools for labelled cells: which labels occur, and how far their groups lie apart."""

import numpy as np
from scipy import sparse

from .._matrix import Matrix, Moments
from .._types import Array, Floats, Ints


def renumbered(labels: Ints) -> tuple[Ints, Ints]:
    """The labels that occur, and each cell's place among them."""
    occurs = np.bincount(labels) > 0
    return np.flatnonzero(occurs), (occurs.cumsum() - 1)[labels]


def crossed(first: Ints, second: Ints, n_second: int) -> Ints:
    """A code for each cell's pair of labels, or -1 if either is. The second changes fastest."""
    return np.where((first < 0) | (second < 0), -1, first * n_second + second)


def label_sizes(labels: Ints, n_labels: int) -> Ints:
    """The cells of each label, other than -1."""
    return np.bincount(labels + 1, minlength=n_labels + 1)[1:]


def indicators(labels: Ints, n_labels: int, dtype: type = np.float64) -> sparse.csr_array:
    """Cells × labels, with a one for each cell."""
    starts = np.arange(len(labels) + 1)
    return sparse.csr_array((np.ones(len(labels), dtype), labels, starts), (len(labels), n_labels))


def averaging_by(labels: Ints, n_labels: int) -> sparse.csc_array:
    """Labels × cells weights, which take each label's mean of a cells × k table."""
    weights = indicators(labels, n_labels)
    weights.data /= np.bincount(labels, minlength=n_labels)[labels]
    return weights.T


def label_moments(matrix: Matrix, labels: Ints, n_labels: int, unlogged: bool = False) -> Moments:
    """As `Matrix.moments`, without the cells whose label is -1."""
    cells = np.flatnonzero(labels >= 0)
    return matrix.take_rows(cells).moments(labels[cells], n_labels, unlogged)


def variance_floor(covariance: Floats, means: Floats) -> Floats:
    """Keeps a covariance invertible when a gene does not vary within groups, or not at all."""
    total = covariance.diagonal() + means.var(axis=0)
    return 1e-3 * np.where(total > 1e-20 * total.max(initial=0), total, total.max(initial=0) or 1.0)


def pair_distances(gram: Array) -> Array:
    """The squared distances between vectors, from their inner products."""
    return gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
