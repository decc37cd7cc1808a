"""A linear model's parameters as one flat vector, laid out for the kernels of `sweep`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._matrix.blocks import bounds
from ..._matrix.lanes import LANES, aligned_zeros
from ..._matrix.threads import map_threads
from ..._types import Array, Bools, Floats, Ints
from .sweep import Runs, take_columns

# A stored value costs as much as this many cells of a column that is written out, and a stored
# value in all lanes as much as this many in one.
_SPARSE_COST, _LANES_COST = 6, 2.5
_VISIT_COST = 30  # of a column, however short, in stored values
_MOST_DENSE_VALUES = 4_000_000
# Below this many values per kernel, starting threads costs more than they save.
_SERIAL = 2**22


class _Task(NamedTuple):
    """Up to `LANES` outputs."""

    outputs: slice
    runs: Runs
    real: Bools  # per entry of the runs and lane

    @property
    def width(self) -> int:
        return self.real.shape[1]


class Layout:
    """The features that `mask` (outputs × features) opens to each output, from a CSC matrix.

    `outputs` and `features` say what each parameter is, with feature -1 for a bias. `real` is false
    for entries that only fill up a vector; they must be held at zero. `height` is as for
    `take_columns`.
    """

    def __init__(self, matrix: Any, mask: Bools, n_jobs: int, height: int | None = None) -> None:
        n_cells, lengths = matrix.shape[0], np.diff(matrix.indptr)
        if height is not None:
            lengths = lengths.reshape(-1, mask.shape[1]).sum(axis=0)
        full = np.flatnonzero(_SPARSE_COST * lengths > n_cells)
        full = full[np.argsort(-lengths[full], kind="stable")[: _MOST_DENSE_VALUES // n_cells]]
        costs = lengths.astype(np.float64)
        costs[full] = n_cells / _SPARSE_COST
        self._tasks = [
            _task(first, mask[first : first + LANES], lengths, costs)
            for first in range(0, len(mask), LANES)
        ]
        alone = [task.outputs for task in self._tasks if task.width == 1]
        dense = np.any([mask[outputs, full].any(axis=0) for outputs in alone], axis=0)
        self._columns = take_columns(matrix, np.sort(full[np.flatnonzero(dense)]), height)
        self.real = np.concatenate([task.real.ravel() for task in self._tasks])
        self._bounds = bounds([task.real.size for task in self._tasks]).tolist()
        # The columns that models use tend to be the fuller ones.
        self._typical_cost = _VISIT_COST + costs @ costs / max(costs.sum(), 1)
        self.n_jobs = n_jobs

    @cached_property
    def features(self) -> Ints:
        return np.concatenate([task.runs.features.repeat(task.width) for task in self._tasks])

    @cached_property
    def outputs(self) -> Ints:
        return np.concatenate([_outputs(task) for task in self._tasks])

    @cached_property
    def is_weight(self) -> Bools:
        return np.concatenate([(t.runs.features >= 0).repeat(t.width) for t in self._tasks])

    def pack(self, table: Array) -> Array:
        """Parameters from outputs × (features, then the bias)."""
        return table[self.outputs, self.features] * self.real

    def unpack(self, parameters: Floats, table: Floats) -> None:
        for task, own in zip(self._tasks, np.split(parameters, self._bounds[1:-1]), strict=True):
            rows = table[task.outputs]
            if task.width > 1:
                rows[:, task.runs.features] = own.reshape(-1, LANES).T[: len(rows)]
            else:
                table[_outputs(task), task.runs.features] = own

    def apply(
        self, kernel: Callable[..., None], visited: Bools, per_cell: Sequence[Floats],
        per_parameter: Sequence[Array], *others: Any, fills: bool = False,
    ) -> None:  # fmt: skip
        """Run a kernel over all outputs. `visited` parameters tell how much work that is.

        `per_cell` arrays are outputs × cells. The kernel reads them, or else it `fills` the first.
        """

        def run(k: int) -> None:
            (outputs, runs, _), width = self._tasks[k], self._tasks[k].width
            given = rows = [array[outputs] for array in per_cell]
            if width > 1:
                given = [_in_lanes(own, empty=fills) for own in rows]
            span = slice(self._bounds[k], self._bounds[k + 1])
            parameters = (array[span].reshape(-1, width) for array in per_parameter)
            kernel(self._columns, runs, *given, *parameters, *others)
            if fills and width > 1:
                rows[0][:] = given[0][0].T[: len(rows[0])]

        n_jobs = self.n_jobs if self._typical_cost * np.count_nonzero(visited) > _SERIAL else 1
        tasks = range(len(self._tasks))
        shares = [tasks[k :: 2 * n_jobs] for k in range(min(2 * n_jobs, len(tasks)))]
        list(map_threads(lambda share: list(map(run, share)), shares, n_jobs))


def _task(first: int, mask: Bools, lengths: Ints, costs: Floats) -> _Task:
    """Outputs share a run where they mostly share their features."""
    union, outputs = mask.any(axis=0), slice(first, first + len(mask))
    if union @ (_LANES_COST * lengths + _VISIT_COST) < mask.sum(axis=0) @ (costs + _VISIT_COST):
        features = [np.append(-1, np.flatnonzero(union))]
        real = np.zeros((len(features[0]), LANES), bool)
        real[0, : len(mask)], real[1:, : len(mask)] = True, mask.compress(union, axis=1).T
    else:
        features = [np.append(-1, np.flatnonzero(row)) for row in mask]
        real = np.ones((sum(map(len, features)), 1), bool)
    return _Task(outputs, Runs(np.concatenate(features), bounds([*map(len, features)])), real)


def _outputs(task: _Task) -> Ints:
    """Of each of its parameters. Spare lanes count to the last."""
    first, last = task.outputs.start, task.outputs.stop - 1
    if task.width > 1:
        return np.tile(np.minimum(first + np.arange(LANES), last), len(task.real))
    return first + np.cumsum(task.runs.features < 0) - 1


def _in_lanes(rows: Floats, empty: bool) -> Floats:
    lanes = aligned_zeros(1, rows.shape[1], LANES)
    if not empty:
        lanes[0, :, : len(rows)] = rows.T
    return lanes
