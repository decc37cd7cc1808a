"""The candidates for a panel: the genes that best part some pair of close groups."""

import numpy as np

from ..._types import Array, Bools, Floats, Ints
from ..design import Design
from ..groups import pair_distances

# Each group is compared with its nearest others: as many as give this many pairs, within bounds.
_PAIRS = 2**13
_NEIGHBOURS = (8, 32)
# Beyond so many pairs × genes, the genes that differ little between groups are not ranked.
_SCORES = 2**23
_CANDIDATES_PER_PAIR = 25
# The pool has room for this many per group or per gene wanted, whichever are fewer, within bounds.
_ROOM = 20
_POOL_SIZES = (500, 2000)
# The pool is never smaller than this, per gene wanted.
_CANDIDATES_PER_GENE = 4
_PAIRS_AT_ONCE = 32


def find_pool(
    design: Design, means: Floats, usable: Ints, served: Bools, n_wanted: int
) -> tuple[Ints, Ints]:
    """Some of the `usable` genes, and each group's neighbours, padded with -1."""
    n_groups = len(means)
    n_neighbours = min(np.clip(_PAIRS // n_groups, *_NEIGHBOURS), n_groups - 1)
    n_pairs = max(served.sum(axis=1).clip(max=n_neighbours).sum(), 1)
    room = np.clip(_ROOM * min(n_groups, n_wanted), *_POOL_SIZES)
    least = _CANDIDATES_PER_GENE * n_wanted

    # The variance over all cells holds the gene's differences too, which damps rare extremes.
    between = means.var(axis=0)[usable] / design.spreads[usable] ** 2
    kept = np.sort(
        np.argsort(-between, kind="stable")[: max(_SCORES // n_pairs, 2 * room, 2 * least)]
    )
    usable = usable[kept]
    means, variances = _standardised(design, means, usable)
    neighbours = _neighbours(means, served, n_neighbours)

    # A pair that is served both ways finds the genes that are lower when its turn comes round.
    pairs = np.column_stack([np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]])
    pairs = np.vstack([pairs, pairs[~served[pairs[:, 1], pairs[:, 0]], ::-1]])
    ranks = _best_ranks(means, variances, pairs, max(_CANDIDATES_PER_PAIR, least // n_groups))
    size = max(min(np.count_nonzero(ranks < _CANDIDATES_PER_PAIR), room), least)
    return usable[np.lexsort((-between[kept], ranks))[:size]], neighbours


def _standardised(design: Design, means: Floats, genes: Ints) -> tuple[Array, Array]:
    """Groups × `genes` means and variances, in units of the genes' spreads over all cells."""
    stats = design.stats
    sizes = stats.sizes[:, None]
    spreads = design.spreads[genes]
    means = means.take(genes, axis=1)
    variances = stats.squares.take(genes, axis=1) / sizes
    variances -= (stats.sums.take(genes, axis=1) / sizes) ** 2
    variances = (variances.clip(0) / spreads**2).astype(np.float32)
    # Shrunk, since a rare gene has next to no variance in most groups.
    variances += 0.1 * variances.mean(axis=0) + 1e-3
    return ((means - means.mean(axis=0)) / spreads).astype(np.float32), variances


def _neighbours(means: Array, served: Bools, count: int) -> Ints:
    distances = np.where(served, pair_distances(means @ means.T), np.inf)
    nearest = distances.argpartition(count - 1, axis=1)[:, :count]
    return np.where(np.isinf(np.take_along_axis(distances, nearest, 1)), -1, nearest)


def _best_ranks(means: Array, variances: Array, pairs: Ints, depth: int) -> Ints:
    """Each gene's best rank up to `depth`, by how much higher it is in the first of a pair."""
    ranks = np.full(means.shape[1], depth)
    depth = min(depth, len(ranks))
    for start in range(0, len(pairs) if depth else 0, _PAIRS_AT_ONCE):
        high, low = pairs[start : start + _PAIRS_AT_ONCE].T
        gaps = means[low] - means[high]
        scores = gaps * abs(gaps) / (variances[high] + variances[low])
        best = np.sort(scores.argpartition(depth - 1, axis=1)[:, :depth])
        order = np.take_along_axis(scores, best, axis=1).argsort(axis=1, kind="stable")
        np.minimum.at(ranks, best, order.argsort(axis=1))
    return ranks
