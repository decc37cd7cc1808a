"""Dask arrays: each block is a task beside its chunks, on whatever scheduler is active."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import reduce
from traceback import walk_tb
from typing import Any

import dask
import dask.threaded
import numpy as np
from scipy import sparse

from ..._types import Ints
from ..threads import progress
from .base import Job, Source, Task, cuts_at
from .damage import unreadable
from .files import Check
from .memory import from_arrays, in_memory, to_arrays
from .spill import Spill

_FAN_IN = 4
# A pass goes in up to this many batches, of at least this many blocks. They pace the progress bar,
# and bound what is held at once.
_BATCHES, _BATCH = 20, 64


class DaskSource(Source):
    def __init__(self, array: Any, check: Check, name: str) -> None:
        self.shape = array.shape
        self.size = 0
        self._check = check
        self._name = name
        self._chunks = array.to_delayed()
        self._bounds, self._column_bounds = (np.cumsum([0, *sizes]) for sizes in array.chunks)
        # Tasks that run in this process keep what they have read for later passes.
        scheduler = dask.base.get_scheduler(collections=[array])
        self._spill = Spill() if scheduler in (dask.threaded.get, dask.get) else None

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
        shared = _opaque((task, genes, widths, self._check, self._spill))

        def node(job: Job) -> Any:
            block = int(self._bounds.searchsorted(job.rows[0], "right")) - 1
            start, stop = self._bounds[block : block + 2].tolist()
            chunks = [chunk if c in needed else None for c, chunk in enumerate(self._chunks[block])]
            if self._spill is not None and block in self._spill:
                chunks = []
            place = _opaque((block, stop - start, job.rows - start, job.arguments))
            return dask.delayed(_run)(shared, place, *chunks)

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


def _run(shared: _Parcel, place: _Parcel, *chunks: Any) -> Any:
    task, genes, widths, check, spill = shared.content
    block, height, rows, arguments = place.content
    if chunks:
        piece = _joined([None if c is None else check(c) for c in chunks], height, widths)
        if spill is not None and all(chunk is not None for chunk in chunks):
            spill.put(block, to_arrays(piece))
    else:
        piece = from_arrays(spill.get(block), (height, sum(widths)))
    return task(in_memory(piece).read(rows, genes), *arguments)


def _joined(chunks: list[Any], height: int, widths: list[int]) -> Any:
    """Side by side, as a NumPy array or CSR. A chunk without a wanted gene was not loaded."""
    shapes = [(height, width) for width in widths]
    for chunk, shape in zip(chunks, shapes, strict=True):
        if chunk is not None and chunk.shape != shape:
            raise ValueError(f"A dask chunk has shape {chunk.shape}, but its array says {shape}.")
    if len(chunks) == 1 and chunks[0] is not None:
        return chunks[0].tocsr() if sparse.issparse(chunks[0]) else chunks[0]
    tiles = [sparse.csr_array(s if c is None else c) for c, s in zip(chunks, shapes, strict=True)]
    return sparse.hstack(tiles, format="csr")


def _add_up(add: Callable[[Any, Any], Any], first: Any, *others: Any) -> Any:
    # A task may run twice, so it must not change its inputs.
    return reduce(add, others, deepcopy(first))
