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


class Ranking:
    """Ranks genes by the groups × genes `means`, for the pairs of groups that are `served`.

    Attributes
    ----------
    neighbours
        Per group: the nearest of those that it must be told from, padded with -1.
    """

    def __init__(self, design: Design, means: Floats, served: Bools, genes: Bools) -> None:
        self._design = design
        self._means = means
        # The variance over all cells holds the gene's differences too, which damps rare extremes.
        self._between = means.var(axis=0) / np.where(design.usable, design.spreads, np.inf) ** 2
        count = min(np.clip(_PAIRS // len(means), *_NEIGHBOURS), len(means) - 1)
        n_pairs = max(served.sum(axis=1).clip(max=count).sum(), 1)
        self._most = max(_SCORES // n_pairs, 2 * _POOL_SIZES[0])

        scaled, _ = self._standardised(self._shortlist(genes, 0))
        distances = np.where(served, pair_distances(scaled @ scaled.T), np.inf)
        nearest = distances.argpartition(count - 1, axis=1)[:, :count]
        self.neighbours = np.where(np.isinf(np.take_along_axis(distances, nearest, 1)), -1, nearest)

        # A pair that is served both ways finds the genes that are lower when its turn comes round.
        groups, places = np.nonzero(self.neighbours >= 0)
        pairs = np.column_stack([groups, self.neighbours[groups, places]])
        self._pairs = np.vstack([pairs, pairs[~served[pairs[:, 1], pairs[:, 0]], ::-1]])

    def candidates(self, genes: Bools, n_wanted: int) -> Ints:
        """Enough of these genes to choose `n_wanted` from."""
        room = np.clip(_ROOM * min(len(self._means), n_wanted), *_POOL_SIZES)
        least = _CANDIDATES_PER_GENE * n_wanted
        best, ranks = self.best(genes, max(room, least))
        return best[: max(np.count_nonzero(ranks < _CANDIDATES_PER_PAIR), least)]

    def best(self, among: Bools, size: int) -> tuple[Ints, Ints]:
        """Up to `size` genes, and the best rank that some pair gives each."""
        genes = self._shortlist(among, 2 * size)
        means, variances = self._standardised(genes)
        depth = max(_CANDIDATES_PER_PAIR, size // len(means))
        ranks = np.full(len(genes), depth)
        depth = min(depth, len(genes))
        for start in range(0, len(self._pairs) if depth else 0, _PAIRS_AT_ONCE):
            high, low = self._pairs[start : start + _PAIRS_AT_ONCE].T
            gaps = means[low] - means[high]
            scores = gaps * abs(gaps) / (variances[high] + variances[low])
            best = np.sort(scores.argpartition(depth - 1, axis=1)[:, :depth])
            order = np.take_along_axis(scores, best, axis=1).argsort(axis=1, kind="stable")
            np.minimum.at(ranks, best, order.argsort(axis=1))
        order = np.lexsort((-self._between[genes], ranks))[:size]
        return genes[order], ranks[order]

    def best_markers(self, markers: Bools, per_group: int) -> Ints:
        """Of groups × genes `markers`, those of each group that stand out most from the rest."""
        genes = np.flatnonzero(markers.any(axis=0))
        means, variances = self._standardised(genes)
        scores = np.where(markers[:, genes], means / np.sqrt(variances), -np.inf)
        return genes[np.unique(np.argsort(-scores, axis=1, kind="stable")[:, :per_group])]

    def _shortlist(self, among: Bools, least: int) -> Ints:
        genes = np.flatnonzero(among & self._design.usable)
        order = np.argsort(-self._between[genes], kind="stable")
        return np.sort(genes[order[: max(self._most, least)]])

    def _standardised(self, genes: Ints) -> tuple[Array, Array]:
        """Groups × `genes` means and variances, in units of the genes' spreads over all cells."""
        stats = self._design.stats
        sizes = stats.sizes.clip(1)[:, None]
        spreads = self._design.spreads[genes]
        means = self._means.take(genes, axis=1)
        variances = stats.squares.take(genes, axis=1) / sizes
        variances -= (stats.sums.take(genes, axis=1) / sizes) ** 2
        variances = (variances.clip(0) / spreads**2).astype(np.float32)
        # Shrunk, since a rare gene has next to no variance in most groups.
        variances += 0.1 * variances.mean(axis=0) + 1e-3
        return ((means - means.mean(axis=0)) / spreads).astype(np.float32), variances
