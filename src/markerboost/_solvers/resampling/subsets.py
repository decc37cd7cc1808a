"""Fits on subsets of blocks of cells, from sums that are taken once per block.

Each fit chooses its candidates from its own cells alone. What the fit on all cells found only
decides which inner products are kept at hand, never a result.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from ..._matrix.threads import map_threads
from ..._types import Bools, Floats, Ints
from ..candidates import Target
from ..design import Design
from ..signatures import Problem, Solution, pose
from ..sums import Sums, add_sums, compact, take_sums

R = TypeVar("R")

# Blocks whose sums would take more than this are not kept, and each subset takes its own.
_MOST_BYTES = 2**30
_GENES_AT_HAND = 72


class Subset(NamedTuple):
    cells: Ints  # among those of the problem
    design: Design
    targets: list[Target]


class Blocks:
    """A problem whose cells are dealt into blocks."""

    def __init__(self, problem: Problem, blocks: Ints, n_blocks: int) -> None:
        self.problem, self.design, self._blocks = problem, problem.design(), blocks
        self._cells = {b: np.flatnonzero(blocks == b) for b in range(n_blocks) if b in blocks}
        self._n_blocks, self._n_jobs, design = n_blocks, problem.matrix.n_jobs, self.design
        rows = (
            len(design.stats.sizes) + sum(design.covariates.n_levels) + 2 * len(problem.mandatory)
        )
        self._sums: dict[int, Sums] = {}
        if 12 * n_blocks * rows * len(design.norms) <= _MOST_BYTES:
            self._sums = self._per_block(self._take_sums)
        self._at_hand: list[tuple[Ints, Ints, Floats]] = []

    def prepare(self, targets: list[Target], solutions: list[Solution]) -> None:
        """Keep per block the inner products that boosting is likely to need, going by one fit."""
        if not self._sums:
            return
        for target, solution in zip(targets, solutions, strict=True):
            scores = target.all_products**2 / np.where(
                self.design.usable, self.design.norms, np.inf
            )
            scores *= self.problem.allowed * (self.problem.filters.sign * target.all_products >= 0)
            scores[target.genes] += scores.max()
            contenders = solution.contenders[solution.contenders >= 0]
            likely = [target.mandatory, solution.members, contenders]
            strongest = np.argsort(-scores)[:_GENES_AT_HAND]
            genes = np.union1d(strongest, target.genes[np.concatenate(likely)])
            self._at_hand.append((genes, target.genes[solution.members], solution.path[-1]))
        sets, members, weights = zip(*self._at_hand, strict=True)
        union = np.unique(np.concatenate(members))
        table = np.zeros((len(union), len(sets)))
        for t, own in enumerate(members):
            table[union.searchsorted(own), t] = weights[t]

        def of_block(cells: Ints) -> None:
            matrix, b = (
                replace(self.design.matrix.take_rows(cells), n_jobs=1),
                self._blocks[cells[0]],
            )
            self._grams[b] = np.concatenate([gram.ravel() for gram in matrix.grams(sets)])
            self._probes[:, b] = matrix.gram_products(union, table)

        self._grams = np.zeros((self._n_blocks, sum(len(genes) ** 2 for genes in sets)))
        self._probes = np.zeros((len(sets), self._n_blocks, len(self.design.norms)))
        self._per_block(of_block)

    def subset(self, chosen: Bools, n_jobs: int = 1) -> Subset | None:
        """The problem on some blocks, or `None` if they hold no cells."""
        whole, cells = self.design, np.flatnonzero(chosen[self._blocks])
        blocks = [b for b in self._cells if chosen[b]]
        if not blocks:
            return None
        sums = add_sums([self._sums[b] for b in blocks]) if self._sums else self._take_sums(cells)
        design = Design(
            replace(whole.matrix.take_rows(cells), n_jobs=n_jobs), sums, whole.labels[cells],
            whole.covariates.take_rows(cells), whole.values[cells], whole.center, whole.origins,
        )  # fmt: skip
        targets = pose(self.problem, design)
        if self._at_hand:
            self._give_head_starts(design, targets, blocks)
        return Subset(cells, design, targets)

    def _give_head_starts(self, design: Design, targets: list[Target], blocks: list[int]) -> None:
        grams, at = self._grams[blocks].sum(axis=0), 0
        for t, (genes, members, weights) in enumerate(self._at_hand):
            gram = grams[at : (at := at + len(genes) ** 2)].reshape(len(genes), -1)
            # Few of the genes are candidates as a rule, and the others need not be added up.
            onto, probes = np.concatenate([members, targets[t].genes]), self._probes[t]
            if len(onto) < len(design.norms) // 8:
                products = probes[:, onto][blocks].sum(axis=0)
            else:
                products = np.add.reduce(probes[blocks])[onto]
            design.give_head_start(t, genes, gram, members, weights, onto, products)

    def map(self, function: Callable[[int, Subset | None], R], subsets: Bools) -> Iterator[R]:
        """`function(k, subset)` for each row `k` of `subsets`, one to a thread."""
        return map_threads(
            lambda k: function(k, self.subset(subsets[k])), range(len(subsets)), self._n_jobs
        )

    def _per_block(self, function: Callable[[Ints], R]) -> dict[int, R]:
        results = map_threads(function, list(self._cells.values()), self._n_jobs)
        return dict(zip(self._cells, results, strict=True))

    def _take_sums(self, cells: Ints) -> Sums:
        design, labels = self.design, self.design.labels[cells]
        given, shifted = (
            replace(matrix.take_rows(cells), n_jobs=1)
            for matrix in (self.problem.matrix, design.matrix)
        )
        stats = compact(given.moments(labels, len(design.stats.sizes)))
        covariates = design.covariates.take_rows(cells)
        return take_sums(shifted, stats, labels, covariates, design.values[cells])
