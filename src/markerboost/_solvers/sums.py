"""The sums over cells that a fit starts from. Those of two sets of cells add up."""

from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .._matrix import Matrix, Moments
from .._matrix.parts import together
from .._types import Floats, Ints
from .covariates import Covariates
from .dataset import Dataset

# With less variance than this share of its mean square, centring by algebra would lose digits.
_ILL_CONDITIONED = 1e-4


class Sums(NamedTuple):
    """All but `stats` and `unlogged` are of the matrix less its `offsets`."""

    labels: Ints  # sorted: those that the next two have a row for
    stats: Moments
    shifted: Moments  # `stats` itself if there are no offsets
    levels: list[Moments]  # per factor, by its levels
    products: Floats  # with the numeric covariates, then with the continuous targets
    # For log values, of those before the logarithm: the sums of `levels`, then the `products`.
    unlogged: Floats

    @classmethod
    def of(cls, stats: Moments) -> Self:
        """For a data set without covariates or continuous targets."""
        nothing = np.empty((0, len(stats.lows)))
        return cls(np.arange(len(stats.sizes)), stats, stats, [], nothing, nothing)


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
            dataset.scale,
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
    scale: str,
    offsets: Floats | None,
    piece: Matrix,
    cells: Ints,
) -> Sums:
    rows = rows[cells]
    covariates = covariates.take_rows(cells)
    vectors = np.hstack([covariates.numeric, values[cells]])
    stats = piece.moments(rows, len(present), unlogged=scale != "linear")
    unlogged = [np.empty((0, piece.shape[1]))]
    if scale == "log":
        sum_by_level = piece.unlogged().label_sums
        unlogged += map(sum_by_level, covariates.factors, covariates.n_levels, strict=True)
        unlogged += [piece.unlogged().xt_dot(vectors)] if vectors.size else []
    piece = shifted(piece, offsets)
    return Sums(
        labels=present,
        stats=stats,
        shifted=stats if offsets is None else piece.moments(rows, len(present)),
        levels=list(map(piece.moments, covariates.factors, covariates.n_levels, strict=True)),
        products=piece.xt_dot(vectors) if vectors.size else np.empty((0, piece.shape[1])),
        unlogged=np.vstack(unlogged),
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
        stats = Moments.zeros(len(labels), n_genes, first.stats.has_unlogged)
        moved = stats if first.shifted is first.stats else Moments.zeros(len(labels), n_genes)
        levels = [Moments.zeros(len(level.sizes), n_genes) for level in first.levels]
        products = map(np.zeros_like, [first.products, first.unlogged])
        sums, others = Sums(labels, stats, moved, levels, *products), parts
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
    np.add(sums.unlogged, part.unlogged, out=sums.unlogged)
    return sums


def n_bytes(dataset: Dataset, n_labels: int) -> int:
    """Roughly, of sums with a row for so many labels."""
    covariates = dataset.covariates
    n_vectors = covariates.numeric.shape[1] + dataset.values.shape[1]
    n_rows, n_genes = 1 + n_labels + sum(covariates.n_levels), dataset.matrix.shape[1]
    return Moments.n_bytes(n_rows, n_genes, dataset.scale != "linear") + 16 * n_vectors * n_genes
