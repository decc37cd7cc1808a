"""Samples of the cells of each group, and their means and covariance."""

import numpy as np

from .._types import Floats, Ints


def thinned(labels: Ints, most: int) -> Ints:
    """Up to `most` cells of each label, evenly spaced."""
    sizes, order = np.bincount(labels), labels.argsort(kind="stable")
    ranks = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    own = sizes[labels[order]]
    return np.sort(order[ranks * most // own > (ranks - 1) * most // own])


def within_groups(values: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """The means of the groups, and the mean of their covariances."""
    sizes = np.bincount(labels)
    means = np.array([values[labels == k].mean(axis=0) for k in range(len(sizes))])
    residuals = (values - means[labels]) / np.sqrt(sizes * len(sizes))[labels, None]
    return means, residuals.T @ residuals


def variance_floor(covariance: Floats, means: Floats) -> Floats:
    """Keeps a covariance invertible when a gene does not vary within groups, or not at all."""
    total = covariance.diagonal() + means.var(axis=0)
    return 1e-3 * np.where(total > 1e-20 * total.max(initial=0), total, total.max(initial=0) or 1.0)
