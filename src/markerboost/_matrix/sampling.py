"""Sorting cells by label, and drawing some of each."""

from typing import TYPE_CHECKING

import numpy as np

from .._types import Ints

if TYPE_CHECKING:
    from .matrix import Matrix


def by_label(labels: Ints) -> Ints:
    """The stable order of labels from 0 up. NumPy sorts small types many times faster."""
    return labels.astype(np.min_scalar_type(labels.max(initial=0))).argsort(kind="stable")


def members_of(codes: Ints) -> dict[int, Ints]:
    """The cells of each code that occurs, in increasing order. Code -1 is for cells in none."""
    sizes = np.bincount(codes + 1, minlength=1)
    order = by_label(codes + 1)
    ends = sizes.cumsum()
    return {k: order[ends[k] : ends[k + 1]] for k in np.flatnonzero(sizes[1:]).tolist()}


def draw(matrix: Matrix, labels: Ints, most: int) -> Ints:
    """Up to `most` cells of each label from 0 up: label by label, and in the order of the draw.

    They are the same cells however the rows are ordered, and a smaller draw is part of a larger.
    """
    order = matrix.draw_order()
    drawn = [order[places[:most]] for places in members_of(labels[order]).values()]
    return np.concatenate([order[:0], *drawn])


def subsample(matrix: Matrix, labels: Ints, most: int) -> Ints:
    """The cells of `draw` in increasing order, as `Matrix.take_rows` needs them."""
    if np.bincount(labels + 1)[1:].max(initial=0) <= most:
        return np.flatnonzero(labels >= 0)
    return np.sort(draw(matrix, labels, most))
