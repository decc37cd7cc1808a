"""A temporary file for blocks that were costly to read, so that later passes find them ready."""

import mmap
import shutil
import tempfile
import weakref
from collections.abc import Hashable, Sequence
from io import FileIO
from threading import Lock

import numpy as np

from ..._types import Array

_ALIGNMENT = 64


class Spill:
    """Flat arrays by key. The file takes at most half of the free space.

    It has no name, so the system removes it however the process ends.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._file: FileIO | None = None
        self._size = 0
        self._places: dict[Hashable, list[tuple[np.dtype, int, int]]] = {}  # type, length, offset

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def put(self, key: Hashable, arrays: Sequence[Array]) -> bool:
        """Whether there was room."""
        with self._lock:
            try:
                if key not in self._places:
                    self._places[key] = self._write(arrays)
            except OSError:
                return False
        return True

    def get(self, key: Hashable) -> list[Array]:
        """The arrays are mapped, not copied, and take memory only while they are in use."""
        return [self._mapped(*place) for place in self._places[key]]

    def _write(self, arrays: Sequence[Array]) -> list[tuple[np.dtype, int, int]]:
        more = sum(array.nbytes for array in arrays)
        if self._size + more > shutil.disk_usage(tempfile.gettempdir()).free - more:
            raise OSError("no room")
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        places = []
        for array in arrays:
            offset = self._file.seek(self._size + -self._size % _ALIGNMENT)
            left = memoryview(np.ascontiguousarray(array).view(np.uint8))
            while left:
                left = left[self._file.write(left) :]
            self._size = offset + array.nbytes
            places.append((array.dtype, len(array), offset))
        return places

    def _mapped(self, dtype: np.dtype, length: int, offset: int) -> Array:
        if not length or self._file is None:
            return np.empty(0, dtype)
        before = offset % mmap.ALLOCATIONGRANULARITY
        size = before + length * dtype.itemsize
        # Read-only arrays would need kernels of their own.
        view = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_COPY, offset=offset - before)
        return np.frombuffer(view, dtype, length, before)
