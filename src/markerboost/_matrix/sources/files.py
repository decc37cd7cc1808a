"""Matrices in HDF5 files and zarr stores, read a block at a time and never written."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse

from ..._types import Array, Ints
from ..threads import map_threads, progress
from .base import Job, Source, Stored, Task, block_size, cuts_at
from .chunks import ChunkedArray, in_zarr
from .damage import check_complete, unreadable
from .memory import from_arrays, in_memory, to_arrays
from .spill import Spill

#: Checks a piece that has been read, and returns it in a form that `in_memory` takes.
type Check = Callable[[Any], Any]

# Rows with more than this many others between them are read one by one.
_FAR_APART = 100


def open_file(data: Any, check: Check) -> Source:
    """The source for an h5py or zarr array, or for a sparse dataset of anndata."""
    if not hasattr(data, "group"):
        return _DenseFile(data, check)
    return (_RowFile if data.format == "csr" else _ColumnFile)(data, check)


class _File(Source):
    _bounds: Ints  # of the blocks of rows
    _reads_single_rows = False  # whether a row costs about its share of a block

    def __init__(self, node: Any, shape: Sequence[int], check: Check) -> None:
        self.shape = int(shape[0]), int(shape[1])
        self._node = node
        self._check = check
        self._name = str(node.store_path if in_zarr(node) else node.file.filename)
        self._spill = Spill()

    def read(self, rows: Ints, genes: Ints) -> Stored:
        block = int(self._bounds.searchsorted(rows[0], "right")) - 1
        start, stop = self._bounds[block : block + 2].tolist()
        if block in self._spill:
            piece = from_arrays(self._spill.get(block), (stop - start, self.shape[1]))
        elif self._keeps(genes):
            piece = self._load(start, stop, genes)
            self._spill.put(block, to_arrays(piece))
        elif self._reads_single_rows and len(rows) * _FAR_APART < rows[-1] - rows[0]:
            lines = [sparse.csr_array(self._load(row, row + 1, genes)) for row in rows.tolist()]
            return in_memory(sparse.vstack(lines, format="csr")).read(np.arange(len(rows)), genes)
        else:
            start = int(rows[0])
            piece = self._load(start, int(rows[-1]) + 1, genes)
        return in_memory(piece).read(rows - start, genes)

    def cuts(self, rows: Ints) -> Ints:
        return cuts_at(self._bounds, rows)

    def map(self, task: Task, jobs: Sequence[Job], genes: Ints, n_jobs: int) -> Iterator[Any]:
        with closing(super().map(task, jobs, genes, n_jobs)) as results:  # type: ignore[type-var]
            yield from progress(results, len(jobs), "Reading")

    def _load(self, start: int, stop: int, genes: Ints) -> Any:
        """Some rows of one block, checked, with at least the given columns."""
        raise NotImplementedError

    def _keeps(self, genes: Ints) -> bool:
        """Whether loading these genes gives whole rows, at a cost that should be paid only once."""
        return False

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
            if not in_zarr(self._node) and _was_cut(self._node.file):
                raise OSError("it is shorter than when it was opened")
        except MemoryError:
            raise
        except Exception as error:
            raise unreadable(self._name, error) from error


def _was_cut(file: Any) -> bool:
    """HDF5 gives zeros for what lies past the end of a file that was cut while open."""
    on_disk = file.mode == "r" and os.path.isfile(file.filename)
    return on_disk and os.path.getsize(file.filename) < file.id.get_filesize()


class _DenseFile(_File):
    def __init__(self, array: Any, check: Check) -> None:
        super().__init__(array, array.shape, check)
        self.size = array.size
        self._array = ChunkedArray(array)
        self._column_bounds = self._array.bounds(1)
        self._reads_single_rows = not self._array.is_slow
        # Whole chunks, so that none is decompressed twice, unless they are far too tall.
        height = max(block_size() // self.shape[1], 1)
        marks, chunks = np.arange(0, self.shape[0], height), self._array.bounds(0)
        if np.diff(chunks).max() < 8 * height:
            marks = chunks[chunks.searchsorted(marks)]
        self._bounds = np.union1d(marks, self.shape[0])

    def _load(self, start: int, stop: int, genes: Ints) -> Array:
        rows, needed = slice(start, stop), self._column_chunks(genes)
        with self._reading():
            if len(needed) == len(self._column_bounds) - 1:
                return self._check(self._array.read(rows, slice(0, self.shape[1])))
            piece = np.zeros((stop - start, self.shape[1]), self._node.dtype)
            for chunk in needed.tolist():
                columns = slice(*self._column_bounds[chunk : chunk + 2].tolist())
                piece[:, columns] = self._array.read(rows, columns)
            return self._check(piece)

    def _keeps(self, genes: Ints) -> bool:
        needs_all = len(self._column_chunks(genes)) == len(self._column_bounds) - 1
        return self._array.is_slow and needs_all

    def _column_chunks(self, genes: Ints) -> Ints:
        return np.unique(self._column_bounds.searchsorted(genes, "right") - 1)


class _SparseFile(_File):
    """Its lines are rows for CSR, and columns for CSC."""

    def __init__(self, dataset: Any, check: Check) -> None:
        super().__init__(dataset.group, dataset.shape, check)
        self._by_row = dataset.format == "csr"
        n_lines = self.shape[0 if self._by_row else 1]
        with self._reading():
            check_complete(self._node)
            self._data = ChunkedArray(self._node["data"])
            self._indices = ChunkedArray(self._node["indices"])
            self._indptr = indptr = np.asarray(self._node["indptr"][:], np.int64)
            if len(indptr) != n_lines + 1 or indptr[0] or (np.diff(indptr) < 0).any():
                raise ValueError("its indptr must rise from 0")
        self.size = int(indptr[-1])
        # Blocks of equal size, in an even number, keep the threads busy to the end.
        n_blocks = -(-self.size // (2 * block_size()))
        n_blocks += n_blocks % 2 if n_blocks > 1 else 0
        marks = np.linspace(0, self.size, n_blocks, endpoint=False)
        self._line_bounds = np.union1d([0, n_lines], indptr.searchsorted(marks))

    def _lines(self, start: int, stop: int) -> Any:
        indptr = self._indptr[start : stop + 1]
        span = slice(int(indptr[0]), int(indptr[-1]))
        with self._reading():
            indptr = (indptr - indptr[0]).astype(np.int32)
            arrays = self._data.read(span), self._indices.read(span), indptr
            if self._by_row:
                return self._check(sparse.csr_array(arrays, (stop - start, self.shape[1])))
            return self._check(sparse.csc_array(arrays, (self.shape[0], stop - start)))


class _RowFile(_SparseFile):
    def __init__(self, dataset: Any, check: Check) -> None:
        super().__init__(dataset, check)
        self._bounds = self._line_bounds
        self._reads_single_rows = True

    def _load(self, start: int, stop: int, genes: Ints) -> Any:
        return self._lines(start, stop)

    def _keeps(self, genes: Ints) -> bool:
        return self._data.is_slow or self._indices.is_slow


class _ColumnFile(_SparseFile):
    """A block of rows lies all over a CSC file.

    So each run of columns is read once, when it is first needed, and is set aside cut into rows.
    """

    def __init__(self, dataset: Any, check: Check) -> None:
        super().__init__(dataset, check)
        height = -(-self.shape[0] // (len(self._line_bounds) - 1))
        self._bounds = np.append(np.arange(0, self.shape[0], height), self.shape[0])
        self._runs_set_aside: set[int] = set()
        self._lock = Lock()

    def map(self, task: Task, jobs: Sequence[Job], genes: Ints, n_jobs: int) -> Iterator[Any]:
        with self._lock:
            new = sorted(self._runs(genes) - self._runs_set_aside)
            done = map_threads(self._set_aside, new, n_jobs)
            self._runs_set_aside.update(progress(done, len(new), "Reading columns"))
        yield from super().map(task, jobs, genes, n_jobs)

    def _load(self, start: int, stop: int, genes: Ints) -> Any:
        block = int(self._bounds.searchsorted(start, "right")) - 1
        first, after = self._bounds[block : block + 2].tolist()
        needed, tiles = self._runs(genes), []
        for run, width in enumerate(np.diff(self._line_bounds).tolist()):
            if run in needed:
                # Copied, since each mapped array holds a file descriptor, and runs may be many.
                arrays = [array.copy() for array in self._spill.get((run, block))]
                tiles.append(from_arrays(arrays, (after - first, width)))
            else:
                tiles.append(sparse.csr_array((after - first, width), dtype=np.bool_))
        rows = sparse.hstack(tiles, format="csr")
        return rows if (start, stop) == (first, after) else rows[start - first : stop - first]

    def _runs(self, genes: Ints) -> set[int]:
        return set((self._line_bounds.searchsorted(genes, "right") - 1).tolist())

    def _set_aside(self, run: int) -> int:
        rows = self._lines(*self._line_bounds[run : run + 2].tolist()).tocsr()
        for block, (start, stop) in enumerate(pairwise(self._bounds)):
            if not self._spill.put((run, block), to_arrays(rows[start:stop])):
                raise OSError(
                    f"{self._name} is stored by column, and there is no room to turn it into rows. "
                    f"That needs about {16 * self.size / 2**30:.1f} GiB free in "
                    f"{tempfile.gettempdir()}. Set TMPDIR to a larger disk, or store it as CSR."
                )
        return run
