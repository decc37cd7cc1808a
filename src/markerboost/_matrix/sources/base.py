"""What a `Matrix` needs of a container. A new container is one more `Source`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ..._settings import settings
from ..._types import Array, Ints
from ..threads import WORTH_A_THREAD, map_threads


def block_size() -> int:
    """The most stored values in a block. One from a sparse file has twice as many."""
    return settings.working_memory // 128


class Stored(NamedTuple):
    """Rows as their source holds them: row `i` is `values[starts[i]:stops[i]]`."""

    values: Array
    columns: Array | None  # unsigned, of each value; `None` if the rows are dense
    starts: Ints
    stops: Ints


class Job(NamedTuple):
    """One block of a pass."""

    rows: Ints
    arguments: tuple[Any, ...]  # what the task needs for these rows


#: `task(stored, *arguments)`. It may be sent to another process, so it holds nothing large.
Task = Callable[..., Any]


class Source:
    """Rows of a matrix, checked as far as kernels need: no index out of range, no entry twice."""

    shape: tuple[int, int]
    size: int  # the number of stored values, or 0 if that is not known
    any_order = False  # whether scattered rows cost no more to read than neighbours
    values: Array | None = None  # all stored values, in any order, if they are in memory

    def read(self, rows: Ints, genes: Ints) -> Stored:
        """The given rows, with at least the given columns."""
        raise NotImplementedError

    def cuts(self, rows: Ints) -> Ints:
        """Where to cut rows into blocks. It never depends on `n_jobs`."""
        size = self.size * len(rows) // self.shape[0] if self.any_order else self.size
        wanted = max(min(size / WORTH_A_THREAD, 8), size / block_size(), 1)
        # A power of two shares out evenly.
        count = min(2 ** int(np.ceil(np.log2(wanted))), len(rows))
        return np.arange(1, count) * len(rows) // count

    def map(self, task: Task, jobs: Sequence[Job], genes: Ints, n_jobs: int) -> Iterator[Any]:
        """The task's result for each block, in order."""
        return map_threads(
            lambda job: task(self.read(job.rows, genes), *job.arguments), jobs, n_jobs
        )

    def reduce(
        self,
        task: Task,
        add: Callable[[Any, Any], Any],
        jobs: Sequence[Job],
        genes: Ints,
        n_jobs: int,
    ) -> Any:
        """The results combined in a fixed order. `add` may change its first argument."""
        with closing(self.map(task, jobs, genes, n_jobs)) as results:  # type: ignore[type-var]
            return reduce(add, results)


def cuts_at(bounds: Ints, rows: Ints) -> Ints:
    """The cuts that keep increasing rows within given blocks, without an empty one."""
    cuts = np.unique(rows.searchsorted(bounds))
    return cuts[(cuts > 0) & (cuts < len(rows))]
