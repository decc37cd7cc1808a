"""The designs of many contrasts, on any blocks of their cells, from one pass by addition.

Cells that every contrast either fits or leaves out together form a stratum. The cells of one
stratum in one block form a part, and a design's sums are the total of its parts'.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from .._matrix import Moments
from .._matrix.sampling import members_of
from .._settings import settings
from .._types import Array, Bools, Floats, Ints
from . import sums
from .dataset import Contrast, Dataset
from .design import Design
from .groups import renumbered
from .sums import Sums

# Besides its sums, a design holds about this many bytes per gene and per cell.
_PER_GENE, _PER_CELL = 80, 24


def batches(
    dataset: Dataset, contrasts: Sequence[Contrast], *, whole: bool = False
) -> Iterator[list[Contrast]]:
    """Runs of contrasts whose designs fit in memory together: as a rule one, always if `whole`."""
    n_cells, n_genes = dataset.matrix.shape
    batch: list[Contrast] = []
    size = 0
    for alike in dataset.by_cells(contrasts):
        more = 2 * sums.n_bytes(dataset, int(alike[0].labels.sum())) + _PER_GENE * n_genes
        more += _PER_CELL * sum(dataset.side_sizes(alike[0])) + n_cells
        if batch and size + more > settings.working_memory and not whole:
            yield batch
            batch, size = [], 0
        batch += alike
        size += more
    if batch:
        yield batch


class BlockSums:
    """`blocks` has a code per cell, or -1 for none; by default all cells are in one block.

    `dropped` is blocks × labels × bits, set where a gene that the data set lacks is seen. These
    genes all have zeros, and designs count those that vary in their cells.

    `known` are moments by label, which spare the pass if they are all that is needed.

    Attributes
    ----------
    room
        Bytes that a caller may keep beside the parts' sums. It is 0 if these are too large to keep
        themselves, and each design then takes its sums from the cells.
    """

    def __init__(
        self,
        dataset: Dataset,
        contrasts: Sequence[Contrast],
        blocks: Ints | None = None,
        dropped: Array | None = None,
        known: Moments | None = None,
    ) -> None:
        self._dataset = dataset
        self._blocks = np.zeros_like(dataset.labels) if blocks is None else blocks
        self._n_blocks = int(self._blocks.max()) + 1
        self._alike = dataset.by_cells(contrasts)
        self._cells = [dataset.cells_of(alike[0]) & (self._blocks >= 0) for alike in self._alike]

        strata = np.zeros_like(dataset.labels)
        for cells in self._cells:
            strata = renumbered(2 * strata + cells)[1]
        strata[~np.logical_or.reduce(self._cells)] = -1
        members = members_of(strata)
        labels = {k: renumbered(dataset.labels[cells])[0] for k, cells in members.items()}
        # Any cell of a stratum tells which contrasts are fitted on it.
        names, firsts = np.array([(k, cells[0]) for k, cells in members.items()]).T
        self._strata = [names[cells[firsts]] for cells in self._cells]
        parts = np.where(strata < 0, -1, strata * self._n_blocks + self._blocks)
        self._parts = members_of(parts)
        self._dropped = dropped
        self._labels = [labels[part // self._n_blocks] for part in self._parts]
        size = sum(sums.n_bytes(dataset, len(present)) for present in self._labels)
        self.room = max(settings.working_memory - size, int(len(self._parts) == 1))

        self._offsets: Floats | None = None
        is_one_part = len(self._parts) == 1 and np.array_equal(strata < 0, dataset.labels < 0)
        if known is not None and is_one_part and dataset.has_only_labels:
            self._kept = dict.fromkeys(self._parts, Sums.of(known))
        else:
            self._keep(None)
        if self.room:
            overall = sums.total(list(self._kept.values()))
        else:
            everything = dataset.take_rows(np.flatnonzero(strata >= 0))
            [overall] = sums.take_sums([everything], [np.arange(dataset.n_labels)], None)
        if (offsets := sums.find_offsets(overall.stats)) is not None:
            self._keep(offsets)

    def designs(self, blocks: Bools | None = None, n_jobs: int | None = None) -> dict[str, Design]:
        """By contrast, on all blocks or some, for the contrasts that have cells there.

        Contrasts that have the same cells share their design.
        """
        blocks = np.ones(self._n_blocks, bool) if blocks is None else blocks
        inside = np.append(blocks, False)[self._blocks]
        matrix = replace(self._dataset.matrix, n_jobs=n_jobs or self._dataset.matrix.n_jobs)
        datasets = {}
        for k, cells in enumerate(self._cells):
            if len(rows := np.flatnonzero(cells & inside)):
                dataset = replace(
                    self._dataset, matrix=matrix, n_dropped=self._n_dropped(k, blocks)
                )
                datasets[k] = dataset.take_rows(rows)
        if self.room:
            totals = [
                sums.total([self._kept[p] for p in self._parts_of(k, blocks)]) for k in datasets
            ]
        else:
            labels = [np.flatnonzero(self._alike[k][0].labels) for k in datasets]
            totals = sums.take_sums(list(datasets.values()), labels, self._offsets)
        designs: dict[str, Design] = {}
        for (k, dataset), total in zip(datasets.items(), totals, strict=True):
            design = Design(dataset, total, self._offsets)
            designs |= {contrast.name: design for contrast in self._alike[k]}
        return designs

    def _keep(self, offsets: Floats | None) -> None:
        self._offsets = offsets
        self._kept = {}
        if self.room:
            datasets = [self._dataset.take_rows(cells) for cells in self._parts.values()]
            found = sums.take_sums(datasets, self._labels, offsets)
            self._kept = dict(zip(self._parts, found, strict=True))

    def _parts_of(self, k: int, blocks: Bools) -> list[int]:
        parts = self._strata[k][:, None] * self._n_blocks + np.flatnonzero(blocks[: self._n_blocks])
        return [part for part in parts.ravel().tolist() if part in self._parts]

    def _n_dropped(self, k: int, blocks: Bools) -> int:
        """A gene that has zeros varies wherever it is seen."""
        if self._dropped is None:
            return 0
        seen = self._dropped[
            np.flatnonzero(blocks)[:, None], np.flatnonzero(self._alike[k][0].labels)
        ]
        return int(np.bitwise_count(np.bitwise_or.reduce(seen, axis=(0, 1))).sum())
