"""The genes that best part some pair of close groups."""

import numpy as np
from numba import njit

from ..._types import Array, Bools, Floats, Ints
from ..design import Design
from ..groups import pair_distances

_NEIGHBOURS = 32  # the groups that each group is compared with
_PER_PAIR = 25  # candidates
# The pool has room for this many per group or per gene wanted, whichever are fewer, within bounds.
_ROOM, _SMALL_POOL, _LARGE_POOL = 20, 500, 2000
_PER_GENE = 4  # it is never smaller than this, per gene wanted
_CHUNK = 32


def find_pool(
    design: Design, means: Floats, usable: Ints, served: Bools, n_wanted: int
) -> tuple[Ints, Ints]:
    """Some of the `usable` genes, and each group's neighbours, padded with -1."""
    # The variance over all cells holds the gene's own differences, which damps rare extremes.
    scales = 1 / design.spreads[usable]
    scaled = (means.take(usable, axis=1) * scales).astype(np.float32)
    neighbours = _neighbours(scaled, served)

    sizes, sums, squares = design.stats[:3]
    variances = ((squares - sums**2 / sizes[:, None]) / sizes[:, None]).take(usable, axis=1)
    variances = (variances * scales**2).astype(np.float32).clip(0)
    variances += 0.1 * variances.mean(axis=0) + 1e-3

    # A pair that is served both ways finds the genes that are lower when its turn comes round.
    pairs = [(k, other) for k, own in enumerate(neighbours.tolist()) for other in own if other >= 0]
    pairs += [(other, k) for k, other in pairs if not served[other, k]]
    depth = max(_PER_PAIR, _PER_GENE * n_wanted // len(means))
    ranks = _best_ranks(scaled, variances, np.array(pairs, np.int64).reshape(-1, 2), depth)
    room = min(max(_ROOM * min(len(means), n_wanted), _SMALL_POOL), _LARGE_POOL)
    size = max(min(np.count_nonzero(ranks < _PER_PAIR), room), _PER_GENE * n_wanted)
    return usable[np.lexsort((-np.abs(scaled).max(axis=0, initial=0), ranks))[:size]], neighbours


def _neighbours(means: Array, served: Bools) -> Ints:
    distances = np.where(served, pair_distances(means @ means.T), np.inf)
    count = min(_NEIGHBOURS, len(means))
    nearest = distances.argpartition(count - 1, axis=1)[:, :count]
    return np.where(np.isinf(np.take_along_axis(distances, nearest, 1)), -1, nearest)


@njit(nogil=True, cache=True, error_model="numpy")
def _best_ranks(means: Array, variances: Array, pairs: Ints, depth: int) -> Ints:
    """Each gene's best rank, or `depth`, by how much higher it is in the first group of a pair."""
    n_genes = means.shape[1]
    ranks, scores = np.full(n_genes, depth), np.empty(n_genes, np.float32)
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
    return ranks
