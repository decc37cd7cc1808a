"""A linear model's parameters as one flat vector, laid out for the kernels of `sweep`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._matrix.blocks import bounds
from ..._matrix.lanes import LANES, aligned_zeros
from ..._matrix.memory import unsigned
from ..._matrix.threads import map_threads
from ..._types import Array, Bools, Floats, Ints
from .sweep import Columns, Runs, write_out

# A stored value costs as much as this many cells of a column that is written out, and a stored
# value in all lanes as much as this many in one.
_SPARSE_COST, _LANES_COST = 6, 2.5
_MOST_DENSE_VALUES = 4_000_000
# Below this many values per kernel, starting threads costs more than they save.
_SERIAL = 2**20


class _Task(NamedTuple):
    """Up to `LANES` outputs."""

    outputs: slice
    runs: Runs
    width: int


class Layout:
    """The features that `mask` (outputs × features) opens to each output, from a CSC matrix.

    `outputs` and `features` say what each parameter is, with feature -1 for a bias. `real` is false
    for entries that only fill up a vector; they must be held at zero.
    """

    def __init__(self, matrix: Any, mask: Bools, n_jobs: int) -> None:
        n_cells, lengths = matrix.shape[0], np.diff(matrix.indptr)
        fullest = np.argsort(-lengths, kind="stable")[: _MOST_DENSE_VALUES // n_cells]
        fullest = fullest[_SPARSE_COST * lengths[fullest] > n_cells]
        self._costs = lengths.astype(np.float64)
        self._costs[fullest] = n_cells / _SPARSE_COST
        self._tasks = [
            _task(first, mask[first : first + LANES], lengths, self._costs)
            for first in range(0, len(mask), LANES)
        ]
        alone = [task.runs.features for task in self._tasks if task.width == 1]
        dense = np.sort(fullest[np.isin(fullest, np.concatenate([[-1], *alone]))])
        slots = np.full(len(lengths), -1)
        slots[dense] = np.arange(len(dense))
        self._columns = Columns(
            matrix.data, unsigned(matrix.indices), matrix.indptr.astype(np.int64),
            np.zeros((len(dense), n_cells)), slots,
        )  # fmt: skip
        write_out(self._columns)

        self.features = np.concatenate([t.runs.features.repeat(t.width) for t in self._tasks])
        outputs = np.concatenate([t.outputs.start + _outputs(t) for t in self._tasks])
        self.outputs = np.minimum(outputs, len(mask) - 1)
        opened = np.column_stack([mask, np.ones(len(mask), bool)])
        self.real = (outputs < len(mask)) & opened[self.outputs, self.features]
        self._bounds = bounds([len(t.runs.features) * t.width for t in self._tasks]).tolist()
        self._costs = np.append(self._costs, n_cells / _SPARSE_COST)[self.features]
        self.n_jobs = n_jobs

    def pack(self, table: Array) -> Array:
        """Parameters from outputs × (features, then the bias)."""
        return table[self.outputs, self.features] * self.real

    def unpack(self, parameters: Floats, table: Floats) -> None:
        table[self.outputs[self.real], self.features[self.real]] = parameters[self.real]

    def apply(
        self, kernel: Callable[..., None], visited: Bools, per_cell: Sequence[Floats],
        per_parameter: Sequence[Array], *others: Any, fills: bool = False,
    ) -> None:  # fmt: skip
        """Run a kernel over all outputs. `visited` parameters tell how much work that is.

        `per_cell` arrays are outputs × cells. The kernel reads them, or else it `fills` the first.
        """

        def run(k: int) -> None:
            outputs, runs, width = self._tasks[k]
            given = rows = [array[outputs] for array in per_cell]
            if width > 1:
                given = [_in_lanes(own, empty=fills) for own in rows]
            span = slice(self._bounds[k], self._bounds[k + 1])
            parameters = (array[span].reshape(-1, width) for array in per_parameter)
            kernel(self._columns, runs, *given, *parameters, *others)
            if fills and width > 1:
                rows[0][:] = given[0][0].T[: len(rows[0])]

        n_jobs = self.n_jobs if self._costs @ visited > _SERIAL else 1
        tasks = range(len(self._tasks))
        shares = [tasks[k :: 2 * n_jobs] for k in range(min(2 * n_jobs, len(tasks)))]
        list(map_threads(lambda share: list(map(run, share)), shares, n_jobs))


def _task(first: int, mask: Bools, lengths: Ints, costs: Floats) -> _Task:
    """Outputs share a run where they mostly share their features."""
    union, outputs, width = mask.max(axis=0, keepdims=True), slice(first, first + len(mask)), 1
    if _LANES_COST * (union @ lengths).sum() < (mask @ costs).sum():
        mask, width = union, LANES
    features = [np.append(-1, np.flatnonzero(row)) for row in mask]
    return _Task(outputs, Runs(np.concatenate(features), bounds([*map(len, features)])), width)


def _outputs(task: _Task) -> Ints:
    """Of each of its parameters, counted from its first."""
    if task.width > 1:
        return np.tile(np.arange(LANES), len(task.runs.features))
    return np.cumsum(task.runs.features < 0) - 1


def _in_lanes(rows: Floats, empty: bool) -> Floats:
    lanes = aligned_zeros(1, rows.shape[1], LANES)
    if not empty:
        lanes[0, :, : len(rows)] = rows.T
    return lanes
