"""Matrices in HDF5 files and zarr stores, read a block at a time and never written."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse

from ..._types import Array, Ints
from ..threads import progress
from . import base
from .base import Job, Source, Stored, Task, cuts_at
from .memory import in_memory

#: Checks a piece that has been read, and returns it in a form that `in_memory` takes.
Check = Callable[[Any], Any]


def open_file(data: Any, check: Check) -> Source:
    """The source for an h5py or zarr array, or for a sparse dataset of anndata."""
    if not hasattr(data, "group"):
        return _DenseFile(data, check)
    return (_RowFile if data.format == "csr" else _ColumnFile)(data, check)


def check_complete(group: Any) -> None:
    """Refuse a stored sparse matrix that lacks values. zarr gives zeros for a missing chunk."""
    size = int(group["indptr"][-1])
    for array in (group["data"], group["indices"]):
        # zarr also leaves out a chunk of zeros, as the indices are if lines have one place.
        gaps = getattr(array, "nchunks_initialized", 0) < getattr(array, "nchunks", 0)
        if array.shape[0] < size or (gaps and min(size, *group.attrs["shape"]) > 1):
            raise ValueError("some of its values are missing")


def unreadable(name: Any, cause: Exception) -> OSError:
    return OSError(f"Cannot read {name}, which may be cut off or damaged: {cause}")


class _File(Source):
    _bounds: Ints  # of the blocks of rows

    def __init__(self, node: Any, shape: Sequence[int], check: Check) -> None:
        self._node, self._check, self.shape = node, check, (int(shape[0]), int(shape[1]))
        self._name = str(node.store_path if hasattr(node, "store_path") else node.file.filename)

    def _load(self, start: int, stop: int, genes: Ints) -> Any:
        raise NotImplementedError

    def read(self, rows: Ints, genes: Ints) -> Stored:
        with self._reading():
            piece = self._check(self._load(int(rows[0]), int(rows[-1]) + 1, genes))
        return in_memory(piece).read(rows - rows[0], genes)

    def cuts(self, rows: Ints) -> Ints:
        return cuts_at(self._bounds, rows)

    def map(self, task: Task, jobs: Sequence[Job], genes: Ints, n_jobs: int) -> Iterator[Any]:
        with closing(super().map(task, jobs, genes, n_jobs)) as results:  # type: ignore[type-var]
            yield from progress(results, len(jobs), "Reading")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
            # HDF5 gives zeros for what lies past the end of a file that was cut while open.
            file = getattr(self._node, "file", None)
            if (
                file
                and os.path.isfile(self._name)
                and file.mode == "r"
                and os.path.getsize(self._name) < file.id.get_filesize()
            ):
                raise OSError("it is shorter than when it was opened")
        except MemoryError:
            raise
        except Exception as error:
            raise unreadable(self._name, error) from error


class _DenseFile(_File):
    def __init__(self, array: Any, check: Check) -> None:
        super().__init__(array, array.shape, check)
        height, width = array.chunks or (1, self.shape[1])
        self.size, self._width = array.size, int(width)
        # Whole chunks, so that none is decompressed twice, unless they are far too tall.
        rows = max(base.LARGE_BLOCK // self.shape[1], 1)
        self._bounds = np.arange(
            0, self.shape[0], -(-rows // height) * height if height < 8 * rows else rows
        )

    def _load(self, start: int, stop: int, genes: Ints) -> Array:
        wanted = np.unique(genes // self._width) * self._width
        if len(wanted) * self._width >= self.shape[1]:
            return self._node[start:stop]
        piece = np.zeros((stop - start, self.shape[1]), self._node.dtype)
        for first in wanted.tolist():
            piece[:, first : first + self._width] = self._node[
                start:stop, first : first + self._width
            ]
        return piece


class _SparseFile(_File):
    """Its lines are rows for CSR, and columns for CSC."""

    def __init__(self, dataset: Any, check: Check) -> None:
        super().__init__(dataset.group, dataset.shape, check)
        self._kind = sparse.csr_array if dataset.format == "csr" else sparse.csc_array
        n_lines, self._length = self.shape if dataset.format == "csr" else self.shape[::-1]
        with self._reading():
            self._data, self._indices = self._node["data"], self._node["indices"]
            self._indptr = np.asarray(self._node["indptr"][:], np.int64)
            if (
                len(self._indptr) != n_lines + 1
                or self._indptr[0]
                or (np.diff(self._indptr) < 0).any()
            ):
                raise ValueError("its indptr must rise from 0")
            self.size = int(self._indptr[-1])
            check_complete(self._node)
        marks = np.arange(0, self.size, 2 * base.LARGE_BLOCK)
        self._line_bounds = np.union1d([0, n_lines], self._indptr.searchsorted(marks))

    def _lines(self, start: int, stop: int) -> Any:
        indptr = self._indptr[start : stop + 1]
        span, shape = slice(int(indptr[0]), int(indptr[-1])), (stop - start, self._length)
        arrays = self._data[span], self._indices[span], (indptr - indptr[0]).astype(np.int32)
        return self._kind(arrays, shape=shape if self._kind is sparse.csr_array else shape[::-1])


class _RowFile(_SparseFile):
    def __init__(self, dataset: Any, check: Check) -> None:
        super().__init__(dataset, check)
        self._bounds = self._line_bounds

    def _load(self, start: int, stop: int, genes: Ints) -> Any:
        return self._lines(start, stop)


class _ColumnFile(_SparseFile):
    """A block of rows lies all over a CSC file.

    So each run of columns is read once, when it is first needed, and is set aside in a nameless
    temporary file, cut into the blocks of rows.
    """

    def __init__(self, dataset: Any, check: Check) -> None:
        super().__init__(dataset, check)
        height = -(-self.shape[0] // (len(self._line_bounds) - 1))
        self._bounds = np.append(np.arange(0, self.shape[0], height), self.shape[0])
        self._lock, self._spill = Lock(), tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._spill.close)
        self._offsets: dict[int, list[int]] = {}

    def _load(self, start: int, stop: int, genes: Ints) -> Any:
        block = int(self._bounds.searchsorted(start, "right")) - 1
        first, after = self._bounds[block : block + 2]
        needed, tiles = set((self._line_bounds.searchsorted(genes, "right") - 1).tolist()), []
        for run, width in enumerate(np.diff(self._line_bounds).tolist()):
            shape = after - first, width
            tiles.append(
                sparse.csc_array(self._tile(run, block), shape)
                if run in needed
                else sparse.csc_array(shape, dtype=self._data.dtype)
            )
        return sparse.hstack(tiles, format="csc")[start - first : stop - first]

    def _tile(self, run: int, block: int) -> tuple[Array, ...]:
        with self._lock:
            if run not in self._offsets:
                columns, offsets = (
                    self._check(self._lines(*self._line_bounds[run : run + 2])).tocsr(),
                    [],
                )
                for start, stop in pairwise(self._bounds):
                    tile = columns[start:stop].tocsc()
                    offsets.append(self._spill.seek(0, os.SEEK_END))
                    for array in (tile.data, tile.indices, tile.indptr):
                        np.save(self._spill, array)
                self._offsets[run] = offsets
            self._spill.seek(self._offsets[run][block])
            return tuple(np.load(self._spill) for _ in range(3))
