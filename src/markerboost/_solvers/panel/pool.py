"""The genes that best part some pair of close groups."""

import numpy as np
from numba import njit

from ..._types import Array, Bools, Floats, Ints
from ..design import Design
from ..groups import pair_distances

# Each group is compared with its nearest others: as many as give this many pairs, within bounds.
_PAIRS, _FEW_NEIGHBOURS, _MANY_NEIGHBOURS = 2**13, 8, 32
_SCORES = 2**23  # pairs × genes, beyond which genes that differ little between groups are left out
_PER_PAIR = 25  # candidates
# The pool has room for this many per group or per gene wanted, whichever are fewer, within bounds.
_ROOM, _SMALL_POOL, _LARGE_POOL = 20, 500, 2000
_PER_GENE = 4  # it is never smaller than this, per gene wanted
_PAIRS_AT_ONCE, _CHUNK = 256, 32


def find_pool(
    design: Design, means: Floats, usable: Ints, served: Bools, n_wanted: int
) -> tuple[Ints, Ints]:
    """Some of the `usable` genes, and each group's neighbours, padded with -1."""
    n_groups = len(means)
    count = min(max(_PAIRS // n_groups, _FEW_NEIGHBOURS), _MANY_NEIGHBOURS, n_groups - 1)
    room = min(max(_ROOM * min(n_groups, n_wanted), _SMALL_POOL), _LARGE_POOL)
    n_pairs = max(int(served.sum(axis=1).clip(max=count).sum()), 1)
    most = max(_SCORES // n_pairs, 2 * room, 2 * _PER_GENE * n_wanted)
    centres = means.mean(axis=0)
    between = np.einsum("kj,kj->j", means, means) / n_groups - centres**2
    # The variance over all cells holds the gene's own differences, which damps rare extremes.
    between = between[usable] / design.spreads[usable] ** 2
    if len(usable) > most:
        kept = np.sort(np.argsort(-between, kind="stable")[:most])
        usable, between = usable[kept], between[kept]
    scaled, variances = _scaled(means, centres, *design.stats[:3], design.spreads, usable)
    variances += 0.1 * variances.mean(axis=0) + 1e-3
    neighbours = _neighbours(scaled, served, count)

    # A pair that is served both ways finds the genes that are lower when its turn comes round.
    pairs = np.column_stack([np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]])
    pairs = np.vstack([pairs, pairs[~served[pairs[:, 1], pairs[:, 0]], ::-1]])
    depth = max(_PER_PAIR, _PER_GENE * n_wanted // n_groups)
    ranks, enough = np.full(len(usable), depth), max(room, _PER_GENE * n_wanted)
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        _lower_ranks(scaled, variances, pairs[first : first + _PAIRS_AT_ONCE], depth, ranks)
        # Once the better ranks fill the pool, the worse ones no longer matter.
        depth = min(depth, int(np.bincount(ranks).cumsum().searchsorted(enough)) + 1)
    size = max(min(np.count_nonzero(ranks < _PER_PAIR), room), _PER_GENE * n_wanted)
    return usable[np.lexsort((-between, ranks))[:size]], neighbours


@njit(nogil=True, cache=True, error_model="numpy")
def _scaled(
    means: Floats, centres: Floats, sizes: Ints, sums: Floats, squares: Floats, spreads: Floats,
    genes: Ints,
) -> tuple[Array, Array]:  # fmt: skip
    """Groups × `genes` means and variances, in units of the spreads."""
    shape = len(sizes), len(genes)
    scaled, variances = np.empty(shape, np.float32), np.empty(shape, np.float32)
    scales = 1 / spreads[genes]
    for k in range(len(sizes)):
        share = 1 / sizes[k]
        for place, j in enumerate(genes):
            scaled[k, place] = (means[k, j] - centres[j]) * scales[place]
            variance = squares[k, j] * share - (sums[k, j] * share) ** 2
            variances[k, place] = max(variance, 0.0) * scales[place] ** 2
    return scaled, variances


def _neighbours(means: Array, served: Bools, count: int) -> Ints:
    distances = np.where(served, pair_distances(means @ means.T), np.inf)
    nearest = distances.argpartition(count - 1, axis=1)[:, :count]
    return np.where(np.isinf(np.take_along_axis(distances, nearest, 1)), -1, nearest)


@njit(nogil=True, cache=True, error_model="numpy")
def _lower_ranks(means: Array, variances: Array, pairs: Ints, depth: int, ranks: Ints) -> None:
    """Keep each gene's best rank under `depth`, by how much higher it is in the first of a pair."""
    n_genes = means.shape[1]
    scores = np.empty(n_genes, np.float32)
    tops, genes = np.empty(depth, np.float32), np.empty(depth, np.int64)
    for a, b in pairs:
        for j in range(n_genes):
            gap = means[a, j] - means[b, j]
            scores[j] = gap * abs(gap) / (variances[a, j] + variances[b, j])
        tops[:], genes[:] = -np.inf, -1
        for first in range(0, n_genes, _CHUNK):
            # Most chunks hold no contender, which a vectorised count finds out quickly.
            chunk, bar, count = scores[first : first + _CHUNK], tops[-1], 0
            for j in range(len(chunk)):
                count += chunk[j] > bar
            for j in range(len(chunk) if count else 0):
                at = depth - 1
                if chunk[j] > tops[at]:
                    while at and tops[at - 1] < chunk[j]:
                        tops[at], genes[at] = tops[at - 1], genes[at - 1]
                        at -= 1
                    tops[at], genes[at] = chunk[j], first + j
        for rank in range(min(depth, n_genes)):
            ranks[genes[rank]] = min(ranks[genes[rank]], rank)
