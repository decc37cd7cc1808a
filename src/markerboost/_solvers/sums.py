"""The sums over cells that a fit starts from. Those of two sets of cells add up."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix, Moments
from .._matrix.parts import together
from .._types import Floats, Ints
from .covariates import Covariates
from .dataset import Dataset

# With less variance than this share of its mean square, centring by algebra would lose digits.
_ILL_CONDITIONED = 1e-4
_BYTES_PER_LABEL = sum(array.itemsize for array in Moments.zeros(1, 1) if array.ndim == 2)


class Sums(NamedTuple):
    """All but `stats` are of the matrix less its `offsets`."""

    labels: Ints  # sorted: those that the next two have a row for
    stats: Moments
    shifted: Moments  # `stats` itself if there are no offsets
    levels: list[Moments]  # per factor, by its levels
    products: Floats  # with the numeric covariates, then with the continuous targets


def find_offsets(stats: Moments) -> Floats | None:
    """What moves the genes that lie far from zero next to it. Centred fits do not notice that."""
    squares = stats.squares.sum(axis=0)
    scatter = squares - stats.sums.sum(axis=0) ** 2 / stats.sizes.sum()
    far = (scatter < _ILL_CONDITIONED * squares) & (stats.lows * stats.highs > 0)
    return np.where(far, stats.highs, 0.0) if far.any() else None


def shifted(matrix: Matrix, offsets: Floats | None) -> Matrix:
    return matrix if offsets is None else matrix.shifted(offsets)


def take_sums(
    datasets: Sequence[Dataset], labels: Sequence[Ints], offsets: Floats | None
) -> list[Sums]:
    """Of several sets of cells of one matrix, in one pass. Each has a row for its `labels`."""
    tasks = [
        partial(
            _sums_of_piece,
            present,
            present.searchsorted(np.arange(dataset.n_labels))[dataset.labels],
            dataset.covariates,
            dataset.values,
            offsets,
        )
        for dataset, present in zip(datasets, labels, strict=True)
    ]
    size = max(map(n_bytes, datasets, map(len, labels), strict=True), default=0)
    return together([dataset.matrix for dataset in datasets], tasks, add, size)


def _sums_of_piece(
    present: Ints,
    rows: Ints,
    covariates: Covariates,
    values: Floats,
    offsets: Floats | None,
    piece: Matrix,
    cells: Ints,
) -> Sums:
    rows = rows[cells]
    covariates = covariates.take_rows(cells)
    vectors = np.hstack([covariates.numeric, values[cells]])
    stats = piece.moments(rows, len(present))
    piece = shifted(piece, offsets)
    return Sums(
        labels=present,
        stats=stats,
        shifted=stats if offsets is None else piece.moments(rows, len(present)),
        levels=list(map(piece.moments, covariates.factors, covariates.n_levels, strict=True)),
        products=piece.xt_dot(vectors) if vectors.size else np.empty((0, piece.shape[1])),
    )


def total(parts: Sequence[Sums]) -> Sums:
    """The parts are left as they are."""
    first = parts[0]
    if len(parts) == 1:
        return first
    labels = np.unique(np.concatenate([part.labels for part in parts]))
    if len(labels) == len(first.labels):
        sums, others = deepcopy(first), parts[1:]
    else:
        n_genes = first.products.shape[1]
        stats = Moments.zeros(len(labels), n_genes)
        moved = stats if first.shifted is first.stats else deepcopy(stats)
        levels = [Moments.zeros(len(level.sizes), n_genes) for level in first.levels]
        sums, others = Sums(labels, stats, moved, levels, np.zeros_like(first.products)), parts
    for part in others:
        add(sums, part)
    return sums


def add(sums: Sums, part: Sums) -> Sums:
    """In place, for a part whose labels are among those of `sums`."""
    rows = None if len(part.labels) == len(sums.labels) else sums.labels.searchsorted(part.labels)
    sums.stats.add(part.stats, rows)
    if sums.shifted is not sums.stats:
        sums.shifted.add(part.shifted, rows)
    for level, more in zip(sums.levels, part.levels, strict=True):
        level.add(more)
    np.add(sums.products, part.products, out=sums.products)
    return sums


def n_bytes(dataset: Dataset, n_labels: int) -> int:
    """Roughly, of sums with a row for so many labels."""
    covariates = dataset.covariates
    n_vectors = covariates.numeric.shape[1] + dataset.values.shape[1]
    per_gene = _BYTES_PER_LABEL * (1 + n_labels + sum(covariates.n_levels)) + 8 * n_vectors
    return per_gene * dataset.matrix.shape[1]
