"""Fits on subsets of blocks of cells, from sums that are taken once per block.

Each fit chooses its candidates from its own cells alone. What the fit on all cells found only
decides which inner products are kept at hand, never a result.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import iadd
from typing import NamedTuple, TypeVar

import numpy as np

from ..._matrix import Matrix
from ..._matrix.blocks import add_arrays
from ..._matrix.parts import at_hand, per_part
from ..._matrix.threads import map_threads
from ..._types import Bools, Floats, Ints
from ..design import Design, side_by_side
from ..screening import Target
from ..signatures import Problem, Solver, pose
from .block_sums import BlockSums, part_design
from .rare import RareGenes

R = TypeVar("R")

_GENES_AT_HAND, _PER_MEMBER = 72, 3  # per target: at least, and for each gene of its fit
# Below this many targets × genes, a prepared fit is mostly Python, and threads would only queue.
_SERIAL = 2**15


class Subset(NamedTuple):
    cells: Ints  # among those of the problem
    design: Design
    targets: list[Target]


class Blocks:
    """A problem whose cells are dealt into blocks. Those of block -1 are in no subset."""

    def __init__(self, problem: Problem, blocks: Ints, rare: RareGenes | None = None) -> None:
        self.problem = problem = replace(problem, matrix=at_hand(problem.matrix))
        self.design = design = problem.design()
        self._blocks, self._rare = blocks, rare
        probes = 8 * len(problem.mandatory) * len(design.norms)  # bytes that `prepare` adds
        self._sums = BlockSums(
            problem.matrix, design.matrix, blocks, design.labels, design.covariates, design.values,
            compacted=True, wanted=probes,
        )  # fmt: skip
        self._at_hand: list[tuple[Ints, Ints, Floats]] = []

    def prepare(self, solver: Solver) -> None:
        """Keep per block the inner products that boosting is likely to need, going by one fit."""
        if not self._sums.room:
            return
        targets = pose(self.problem, self.design)
        solutions = solver(self.problem, self.design, targets)
        kept = []
        for target, solution in zip(targets, solutions, strict=True):
            scores = target.all_products**2 / np.where(
                self.design.usable, self.design.norms, np.inf
            )
            scores *= self.problem.allowed * (self.problem.filters.sign * target.all_products >= 0)
            scores[target.genes] += scores.max()
            contenders = solution.runners_up[solution.runners_up >= 0]
            likely = [target.mandatory, solution.members, contenders]
            room = max(_GENES_AT_HAND, _PER_MEMBER * len(solution.members))
            strongest = np.argsort(-scores)[:room]
            genes = np.union1d(strongest, target.genes[np.concatenate(likely)])
            kept.append((genes, target.genes[solution.members], solution.coefficients[-1]))
        sets = [genes for genes, *_ in kept]
        size = 8 * (sum(len(genes) ** 2 for genes in sets) + len(sets) * len(self.design.norms))
        if self._sums.room < size:
            return
        self._at_hand = kept
        union, table = side_by_side([own[1:] for own in kept])
        of_cells = partial(_inner_products, sets, union, table)
        found = per_part(self.design.matrix, self._blocks, of_cells, add_arrays, size)
        self._grams = {b: grams for b, (grams, _) in found.items()}
        self._probes = {b: probes for b, (_, probes) in found.items()}

    def subset(self, chosen: Bools, n_jobs: int = 1) -> Subset | None:
        """The problem on some blocks, or `None` if they hold no cells."""
        blocks = [b for b in self._sums.present if chosen[b]]
        if not blocks:
            return None
        sums, cells = self._sums.of(chosen, n_jobs)
        design = part_design(self.design, sums, cells, n_jobs)
        problem = self._rare.allow_for(self.problem, design, chosen) if self._rare else self.problem
        targets = pose(problem, design)
        if self._at_hand:
            self._give_head_starts(design, targets, blocks)
        return Subset(cells, design, targets)

    def _give_head_starts(self, design: Design, targets: list[Target], blocks: list[int]) -> None:
        grams, at = _total([self._grams[b] for b in blocks]), 0
        probes = [self._probes[b] for b in blocks]
        # Few of the genes are candidates as a rule, and the others need not be added up.
        if 8 * sum(len(target.genes) for target in targets) > probes[0].size:
            probes = [_total(probes)]
        for t, (genes, members, weights) in enumerate(self._at_hand):
            gram = grams[at : (at := at + len(genes) ** 2)].reshape(len(genes), -1)
            onto = np.concatenate([members, targets[t].genes])
            products = reduce(np.add, (probe[t].take(onto) for probe in probes))
            design.give_head_start(t, genes, gram, members, weights, onto, products)

    def map(self, function: Callable[[int, Subset | None], R], subsets: Bools) -> Iterator[R]:
        """`function(k, subset)` for each row `k` of `subsets`, in order."""
        items, n_jobs = range(len(subsets)), self.problem.matrix.n_jobs
        if 0 < len(self._at_hand) * len(self.design.norms) < _SERIAL:
            return (function(k, self.subset(subsets[k], n_jobs)) for k in items)
        return map_threads(lambda k: function(k, self.subset(subsets[k])), items, n_jobs)


def _total(parts: list[Floats]) -> Floats:
    return reduce(iadd, parts[1:], parts[0].copy())


def _inner_products(
    sets: list[Ints], genes: Ints, weights: Floats, matrix: Matrix, _: Ints
) -> list[Floats]:
    grams = np.concatenate([gram.ravel() for gram in matrix.grams(sets)])
    return [grams, matrix.gram_dot(genes, weights)]
