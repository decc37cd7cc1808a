"""The Gram matrices of many sets of genes, cut into the squares that one kernel adds up."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .._types import Floats, Ints
from .kernels import QUAD


class GramLayout:
    """Each set is cut into quads of genes, and its lower triangle into pairs of quads.

    Attributes
    ----------
    union
        The genes of all sets, sorted.
    genes
        Quads × `QUAD` places in the union.
    quads
        Pairs × 2 rows of `genes`.
    """

    def __init__(self, sets: Sequence[Ints]) -> None:
        self.union, places = np.unique(np.concatenate(sets), return_inverse=True)
        self._sets = np.split(places, np.cumsum([len(genes) for genes in sets])[:-1])
        # Sets that overlap much are cheaper as parts of one.
        self._as_one = len(self.union) ** 2 < sum(len(genes) ** 2 for genes in sets)
        self._computed = [np.arange(len(self.union))] if self._as_one else self._sets
        n_quads = [-(-len(genes) // QUAD) for genes in self._computed]
        firsts = np.cumsum([0, *n_quads]).tolist()
        # Any gene will do to fill the last quad of a set.
        genes = np.zeros(QUAD * firsts[-1], np.uint32)
        for first, members in zip(firsts, self._computed, strict=False):
            genes[QUAD * first : QUAD * first + len(members)] = members
        self.genes = genes.reshape(-1, QUAD)
        pairs = [first + _triangle(n) for first, n in zip(firsts, n_quads, strict=False)]
        self.quads = np.concatenate(pairs)

    def matrices(self, squares: Floats) -> list[Floats]:
        """Each set's Gram matrix, from the pairs × `QUAD`² inner products."""
        squares = squares.reshape(-1, QUAD, QUAD)
        grams = []
        for genes in self._computed:
            n = -(-len(genes) // QUAD)
            left, right = _triangle(n).T
            lower, squares = squares[: len(left)], squares[len(left) :]
            gram = np.empty((n, QUAD, n, QUAD))
            gram[right, :, left] = lower.mT
            gram[left, :, right] = lower
            grams.append(gram.reshape(QUAD * n, QUAD * n)[: len(genes), : len(genes)].copy())
        if self._as_one:
            return [grams[0].take(genes, 0).take(genes, 1) for genes in self._sets]
        return grams


@lru_cache(32)
def _triangle(n: int) -> Ints:
    """The pairs `(a, b)` with `b <= a < n`."""
    return np.column_stack(np.tril_indices(n))
