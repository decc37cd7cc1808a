"""Dask arrays: each block is a task beside its chunks, on whatever scheduler is active."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import reduce
from traceback import walk_tb
from typing import Any

import dask
import numpy as np
from scipy import sparse

from ..._types import Ints
from ..threads import progress
from .base import Job, Source, Task, cuts_at
from .files import Check, unreadable
from .memory import in_memory

_FAN_IN = 4
# A pass goes in up to this many batches, of at least this many blocks. They pace the progress bar,
# and bound what is held at once.
_BATCHES, _BATCH = 20, 64


class DaskSource(Source):
    def __init__(self, array: Any, check: Check, name: str) -> None:
        self.shape, self._check, self._name = array.shape, check, name
        self.size = 0
        self._chunks = array.to_delayed()
        self._bounds, self._column_bounds = (np.cumsum([0, *sizes]) for sizes in array.chunks)

    def cuts(self, rows: Ints) -> Ints:
        return cuts_at(self._bounds, rows)

    def map(self, task: Task, jobs: Sequence[Job], genes: Ints, n_jobs: int) -> Iterator[Any]:
        for batch in self._batches(task, jobs, genes):
            yield from self._compute(*batch)

    def reduce(
        self,
        task: Task,
        add: Callable[[Any, Any], Any],
        jobs: Sequence[Job],
        genes: Ints,
        n_jobs: int,
    ) -> Any:
        def total(level: list[Any]) -> Any:
            while len(level) > 1:
                groups = (level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN))
                level = [dask.delayed(_add_up)(add, *group) for group in groups]
            return self._compute(*level)[0]

        totals = map(total, self._batches(task, jobs, genes))
        return reduce(add, totals, deepcopy(next(totals)))

    def _batches(self, task: Task, jobs: Sequence[Job], genes: Ints) -> Iterator[list[Any]]:
        needed = set((self._column_bounds.searchsorted(genes, "right") - 1).tolist())
        widths = np.diff(self._column_bounds).tolist()
        shared = _opaque((task, genes, widths, self._check))

        def node(job: Job) -> Any:
            k = self._bounds.searchsorted(job.rows[0], "right") - 1
            chunks = [chunk if c in needed else None for c, chunk in enumerate(self._chunks[k])]
            height = int(self._bounds[k + 1] - self._bounds[k])
            own = _opaque((job.rows - self._bounds[k], job.arguments))
            return dask.delayed(_run)(shared, own, height, *chunks)

        size = max(_BATCH, -(-len(jobs) // _BATCHES))
        starts = range(0, len(jobs), size)
        for start in progress(starts, len(starts), "Reading"):
            yield list(map(node, jobs[start : start + size]))

    def _compute(self, *nodes: Any) -> Any:
        try:
            return dask.compute(*nodes)
        except Exception as error:
            # The user's own functions are tasks too, and their errors say nothing about a file.
            modules = (
                frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)
            )
            if isinstance(error, MemoryError) or not any(map(_is_reader, modules)):
                raise
            raise unreadable(self._name, error) from error


def _is_reader(module: str) -> bool:
    return module.partition(".")[0] in ("h5py", "zarr")


class _Parcel:
    """Keeps dask from searching its content for tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _opaque(content: Any) -> Any:
    return dask.delayed(_Parcel(content), traverse=False)


def _run(shared: _Parcel, own: _Parcel, height: int, *chunks: Any) -> Any:
    (task, genes, widths, check), (rows, arguments) = shared.content, own.content
    pieces = [None if chunk is None else check(chunk) for chunk in chunks]
    shapes = [(height, width) for width in widths]
    for piece, shape in zip(pieces, shapes, strict=True):
        if piece is not None and piece.shape != shape:
            raise ValueError(f"A dask chunk has shape {piece.shape}, but its array says {shape}.")
    if len(pieces) == 1 and pieces[0] is not None:
        [piece] = pieces
    else:
        # Chunks without a wanted gene were not loaded.
        tiles = [
            sparse.csr_array(s if p is None else p) for p, s in zip(pieces, shapes, strict=True)
        ]
        piece = sparse.hstack(tiles, format="csr")
    return task(in_memory(piece).read(rows, genes), *arguments)


def _add_up(add: Callable[[Any, Any], Any], first: Any, *others: Any) -> Any:
    # A task may run twice, so it must not change its inputs.
    return reduce(add, others, deepcopy(first))
