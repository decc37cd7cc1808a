"""The same contrasts, fitted again on subsets of the cells.

The sums are taken once per block. Each fit chooses its candidates from its own cells alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np

from .._matrix.parts import at_hand
from .._matrix.threads import map_threads, progress
from .._solvers.block_sums import BlockSums
from .._solvers.boosting import Boosting
from .._solvers.breakdown import keep_breakdowns
from .._solvers.dataset import NO_GENES, Contrast, Dataset
from .._solvers.filters import Filters
from .._solvers.mandatory import CollinearError
from .._solvers.screening import screen
from .._solvers.solver import Solver
from .._solvers.target import Target
from .._types import Bools, Floats, Ints
from .block_grams import FEW, BlockGrams, Screened
from .head_starts import HeadStarts
from .rare import Rare
from .splits import Split

# Below this many targets × genes, a fit with a head start is mostly Python: threads would queue.
_SERIAL = 2**15
_SCREENED_AT_ONCE = 256  # subsets


class Stop(NamedTuple):
    """Where cross-validation said to end a path."""

    value: float  # a number of steps, or a penalty
    note: str


class Refit(NamedTuple):
    """One contrast's signature in one subset. By default, the subset can say nothing of it."""

    genes: Ints = NO_GENES
    path: Floats = np.empty((1, 0))
    n_chosen: int = 0  # genes that are not mandatory
    n_eligible: int = 0
    absent: bool = True


def with_stops(contrasts: Sequence[Contrast], stops: Mapping[str, Stop]) -> list[Contrast]:
    return [c._replace(stop=stops[c.name].value) if c.name in stops else c for c in contrasts]


class Refits:
    """The `rare` genes are not read: no filter may pass them in any subset.

    Attributes
    ----------
    genes
        Those that are read. Targets count among these; a `Refit` counts among all.
    """

    def __init__(
        self,
        dataset: Dataset,
        contrasts: Sequence[Contrast],
        filters: Filters,
        split: Split,
        rare: Rare | None = None,
    ) -> None:
        self.genes = np.arange(dataset.matrix.shape[1])
        if rare is not None:
            self.genes = np.flatnonzero(~rare.genes)
            dataset = dataset.take_genes(self.genes)
        self._dataset = keep_breakdowns(
            replace(dataset, matrix=at_hand(dataset.matrix)), contrasts, split.blocks
        )
        self._contrasts = [
            contrast._replace(mandatory=self.genes.searchsorted(contrast.mandatory))
            for contrast in contrasts
        ]
        self._filters = filters
        self._split = split
        self._sums = BlockSums(self._dataset, self._contrasts, split.blocks, rare and rare.seen)
        self._head_starts: HeadStarts | None = None

    @cached_property
    def whole(self) -> dict[str, Target]:
        """The targets on all blocks, by name."""
        return {target.contrast.name: target for target in self.targets()}

    def read_head_starts(self, solver: Boosting) -> None:
        """Give boosting its head starts, if it needs them and there is room."""
        if not self._sums.room or self._has_few_candidates(solver):
            return
        targets = list(self.whole.values())
        head_starts = HeadStarts(targets, solver.fit(targets))
        if head_starts.bytes_per_block * self._split.subsets.shape[1] <= self._sums.room:
            head_starts.read(self._dataset, self._split.blocks)
            self._head_starts = head_starts

    def targets(
        self,
        blocks: Bools | None = None,
        n_jobs: int | None = None,
        stops: Mapping[str, Stop] | None = None,
    ) -> list[Target]:
        """On all blocks or some, of the contrasts that have cells there."""
        contrasts = with_stops(self._contrasts, stops or {})
        targets = screen(self._sums.designs(blocks, n_jobs), contrasts, self._filters)
        if self._head_starts is None or blocks is None:
            return targets
        return [self._head_starts.give(target, blocks) for target in targets]

    def map[R](
        self, function: Callable[[int, int], R], subsets: Sequence[int] = (), *, reads: bool = True
    ) -> Iterator[R]:
        """`function(k, n_jobs)` for some subsets or all, in order. It `reads` cells or does not."""
        subsets, n_jobs = subsets or range(len(self._split.subsets)), self._dataset.matrix.n_jobs
        if not reads and len(self._contrasts) * len(self.genes) < _SERIAL:
            return (function(k, n_jobs) for k in subsets)
        return map_threads(lambda k: function(k, 1), subsets, n_jobs)

    def fits(
        self, solver: Solver, stops: Sequence[Mapping[str, Stop]] = ()
    ) -> Iterator[list[Refit]]:
        """For each subset in turn, a signature per contrast. Each subset may have its `stops`."""

        def targets(k: int, n_jobs: int) -> list[Target]:
            return self.targets(self._split.subsets[k], n_jobs, stops[k] if stops else None)

        def screened(k: int, n_jobs: int) -> list[Screened]:
            return [Screened.of(t, self.whole[t.contrast.name]) for t in targets(k, n_jobs)]

        for subsets in batched(range(len(self._split.subsets)), _SCREENED_AT_ONCE, strict=False):
            if self._has_few_candidates(solver):
                found = progress(
                    self.map(screened, subsets, reads=False), len(subsets), "Screening"
                )
                grams = BlockGrams(self.whole, list(found))
                if grams.bytes_per_block * self._split.subsets.shape[1] <= self._sums.room:
                    split = self._split._replace(subsets=self._split.subsets[list(subsets)])
                    yield from (self._fit(solver, t) for t in grams.targets(self._dataset, split))
                    continue
            yield from self.map(
                lambda k, n_jobs: self._fit(solver, targets(k, n_jobs)),
                subsets,
                reads=self._head_starts is None,
            )

    def _has_few_candidates(self, solver: Solver) -> bool:
        if not isinstance(solver, Boosting) or solver.carries_state or not self._sums.room:
            return False
        return sum(len(t.genes) ** 2 for t in self.whole.values()) <= FEW**2 * len(self.whole)

    def _fit(self, solver: Solver, targets: list[Target]) -> list[Refit]:
        try:
            paths = solver.fit(targets)
        except CollinearError:
            # Rare mandatory genes can coincide in a subset though not in all cells.
            targets, paths = [], []
        found = {
            target.contrast.name: Refit(
                genes=self.genes[target.genes[path.members]],
                path=path.coefficients,
                n_chosen=max(len(path.members) - len(target.mandatory), 0),
                n_eligible=target.n_eligible,
                absent=target.norm == 0,
            )
            for target, path in zip(targets, paths, strict=True)
        }
        return [found.get(contrast.name, Refit()) for contrast in self._contrasts]
