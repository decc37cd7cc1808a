"""The same contrasts, fitted again on subsets of the cells.

The sums are taken once per block. Each fit chooses its candidates from its own cells alone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._matrix.parts import at_hand
from .._matrix.threads import map_threads
from .._solvers.block_sums import BlockSums
from .._solvers.breakdown import keep_breakdowns
from .._solvers.dataset import NO_GENES, Contrast, Dataset
from .._solvers.mandatory import CollinearError
from .._solvers.screening import Filters, screen
from .._solvers.solver import Solver
from .._solvers.target import Target
from .._types import Bools, Floats, Ints
from .head_starts import HeadStarts
from .splits import Split

# Below this many targets × genes, a fit with a head start is mostly Python: threads would queue.
_SERIAL = 2**15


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
    """Genes that are marked as `dropped` are not read: no filter may pass them in any subset.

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
        dropped: Bools | None = None,
    ) -> None:
        self.genes = np.arange(dataset.matrix.shape[1])
        unread = None
        if dropped is not None:
            self.genes = np.flatnonzero(~dropped)
            unread = dataset.matrix.take_genes(np.flatnonzero(dropped & dataset.allowed))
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
        self._sums = BlockSums(self._dataset, self._contrasts, split.blocks, unread)
        self._head_starts: HeadStarts | None = None

    def prepare(self, solver: Solver) -> None:
        """Give boosting its head starts, if there is room for them."""
        if not self._sums.room:
            return
        targets = self.targets()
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

    def map[R](self, function: Callable[[int, int], R]) -> Iterator[R]:
        """`function(k, n_jobs)` for each subset `k`, in order."""
        subsets, n_jobs = range(len(self._split.subsets)), self._dataset.matrix.n_jobs
        if self._head_starts and len(self._contrasts) * len(self.genes) < _SERIAL:
            return (function(k, n_jobs) for k in subsets)
        return map_threads(lambda k: function(k, 1), subsets, n_jobs)

    def fits(
        self, solver: Solver, stops: Sequence[Mapping[str, Stop]] = ()
    ) -> Iterator[list[Refit]]:
        """For each subset in turn, a signature per contrast. Each subset may have its `stops`."""

        def fit(k: int, n_jobs: int) -> list[Refit]:
            targets = self.targets(self._split.subsets[k], n_jobs, stops[k] if stops else None)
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

        return self.map(fit)
