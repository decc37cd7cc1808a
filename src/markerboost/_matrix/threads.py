"""Running work on threads.

Kernels are serial and release the GIL. Unlike numba's `parallel=True`, a plain pool that lives
for one pass survives `fork` and callers' own threads.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from types import SimpleNamespace
from typing import TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

# The limit is process-wide, so the first fit sets it and the last one lifts it.
_blas = SimpleNamespace(lock=Lock(), users=0, limit=None)
_controller = cache(ThreadpoolController)


def map_threads(function: Callable[[T], R], items: Sequence[T], n_jobs: int) -> Iterator[R]:
    """Results in the order of `items`, so that sums over them do not depend on `n_jobs`."""
    if min(n_jobs, len(items)) <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(n_jobs) as pool:
        yield from pool.map(function, items)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread while any fit runs.

    Its idle threads spin on the cores that the kernels need, and it would not heed `n_jobs`.
    """
    with _blas.lock:
        if _blas.users == 0:
            _blas.limit = _controller().limit(limits=1, user_api="blas")
        _blas.users += 1
    try:
        yield
    finally:
        with _blas.lock:
            _blas.users -= 1
            if _blas.users == 0:
                _blas.limit.restore_original_limits()
