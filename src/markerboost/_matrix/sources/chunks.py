"""Arrays in HDF5 files and zarr stores: their chunks, and reading them on several threads."""

import math
import os
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..._types import Array, Ints

# The numbers that the HDF5 format gives its filters.
_GZIP, _SHUFFLE = 1, 2


def in_zarr(node: Any) -> bool:
    return hasattr(node, "store_path")


class ChunkedArray:
    """An h5py or zarr array.

    Attributes
    ----------
    is_slow
        Whether it is compressed or may be remote, so that what has been read is worth keeping.
    """

    def __init__(self, array: Any) -> None:
        self._array = array
        self._filters = []
        if not in_zarr(array):
            pipeline = array.id.get_create_plist()
            self._filters = [pipeline.get_filter(k)[0] for k in range(pipeline.get_nfilters())]
        self.is_slow = in_zarr(array) or bool(self._filters)
        self._is_gzip = self._filters in ([_GZIP], [_SHUFFLE, _GZIP]) and self._has_all_chunks()
        self._runs = self._find_runs() if not self.is_slow and _is_flat_on_disk(array) else None

    def bounds(self, axis: int) -> Ints:
        """Where the chunks start along an axis, and where the last one ends."""
        array = self._array
        if in_zarr(array):
            return np.cumsum([0, *array.read_chunk_sizes[axis]])
        step = (array.chunks or (1, *array.shape[1:]))[axis]
        return np.append(np.arange(0, array.shape[axis], step), array.shape[axis])

    def read(self, *spans: slice) -> Array:
        """`spans` has a slice with a start and a stop for each axis."""
        if self._runs is not None:
            return self._read_runs(*self._runs, spans[0])
        shape = [span.stop - span.start for span in spans]
        if not self._is_gzip or not all(shape):
            return self._array[spans]
        # HDF5 inflates under a lock that all threads share. zlib needs none.
        out = np.empty(shape, self._array.dtype)
        origin = [span.start for span in spans]
        for part in self._array.iter_chunks(spans):
            out[_moved(part, origin)] = self._inflated(part)
        return out

    def _inflated(self, part: tuple[slice, ...]) -> Array:
        """A part of one chunk."""
        dtype, shape = self._array.dtype, self._array.chunks
        corner = tuple(span.start // n * n for span, n in zip(part, shape, strict=True))
        skipped_filters, data = self._array.id.read_direct_chunk(corner)
        if skipped_filters:
            return self._array[part]
        size = math.prod(shape) * dtype.itemsize
        raw = np.frombuffer(zlib.decompress(data, bufsize=size), np.uint8)
        if _SHUFFLE in self._filters:
            raw = np.stack(list(raw.reshape(dtype.itemsize, -1)), axis=1)
        return raw.view(dtype).reshape(shape)[_moved(part, corner)]

    def _find_runs(self) -> tuple[Ints, Ints] | None:
        """Where each stretch starts that lies in one piece: in the flat array, and in the file."""
        array = self._array
        if array.chunks is None:
            offset = array.id.get_offset()
            return None if offset is None else (np.zeros(1, np.int64), np.array([offset]))
        if not self._has_all_chunks():
            return None
        chunks: list[tuple[int, int]] = []
        array.id.chunk_iter(lambda chunk: chunks.append((*chunk.chunk_offset, chunk.byte_offset)))
        starts, offsets = np.array(sorted(chunks)).T
        shifts = offsets - starts * array.dtype.itemsize  # equal for the chunks of one run
        is_first = np.append(True, shifts[1:] != shifts[:-1])
        return starts[is_first], offsets[is_first]

    def _read_runs(self, starts: Ints, offsets: Ints, span: slice) -> Array:
        """h5py holds the GIL while it reads, which would leave the other threads waiting."""
        out = np.empty(span.stop - span.start, self._array.dtype)
        descriptor = self._array.file.id.get_vfd_handle()
        first, after = starts.searchsorted([span.start + 1, span.stop])
        bounds = [span.start, *starts[first:after].tolist(), span.stop]
        for run, (start, stop) in enumerate(pairwise(bounds), first - 1):
            part = out[start - span.start : stop - span.start].view(np.uint8)
            offset = offsets[run] + (start - starts[run]) * out.itemsize
            while len(part):
                if not (n_read := os.preadv(descriptor, [part], offset)):
                    raise OSError("it ends too early")
                part, offset = part[n_read:], offset + n_read
        return out

    def _has_all_chunks(self) -> bool:
        n_chunks = math.prod(len(self.bounds(axis)) - 1 for axis in range(self._array.ndim))
        return self._array.id.get_num_chunks() == n_chunks


def _is_flat_on_disk(array: Any) -> bool:
    """Whether it has one axis, and lies in an ordinary file that threads can read by position.

    A file that is open for writing may have changes that are not on disk yet.
    """
    file = array.file
    is_ordinary = file.mode == "r" and file.driver == "sec2" and not file.userblock_size
    return array.ndim == 1 and array.size > 0 and is_ordinary and hasattr(os, "preadv")


def _moved(spans: Sequence[slice], origin: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(s.start - at, s.stop - at) for s, at in zip(spans, origin, strict=True))
