"""Running work on threads, and showing its progress.

Kernels are serial and release the GIL. Unlike numba's `parallel=True`, a plain pool that lives
for one pass survives `fork` and callers' own threads.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Event, Lock, RLock, local
from types import SimpleNamespace

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

#: Work on fewer stored values than this is not shared out.
WORTH_A_THREAD = 3 * 2**19

_thread, _NEVER = local(), Event()
# The limit is process-wide, so the first fit sets it and the last one lifts it.
_blas = SimpleNamespace(lock=Lock(), users=0, limit=None)
_controller = cache(ThreadpoolController)


class _Bar(tqdm):
    """A progress bar with a lock of its own, so that the user's bars keep theirs."""

    monitor_interval = 0  # no thread that outlives the bar


def _new_locks() -> None:
    """A child inherits the locks that other threads held, without the threads to release them."""
    _blas.lock = Lock()
    _Bar.set_lock(RLock())


_new_locks()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_locks)


def map_threads[T, R](function: Callable[[T], R], items: Sequence[T], n_jobs: int) -> Iterator[R]:
    """Results in the order of `items`, so that sums over them do not depend on `n_jobs`."""
    if min(n_jobs, len(items)) <= 1:
        for item in items:
            # After Ctrl-C, a long task on a pool's thread ends at its next block.
            if getattr(_thread, "stop", _NEVER).is_set():
                raise CancelledError
            yield function(item)
        return
    stop, running = Event(), deque[Future[R]]()
    pool = ThreadPoolExecutor(n_jobs, initializer=setattr, initargs=(_thread, "stop", stop))
    try:
        for item in items:
            running.append(pool.submit(function, item))
            # Results that wait for their turn take memory.
            if len(running) > 2 * n_jobs:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def in_slices[R](function: Callable[[slice], R], length: int, size: int, n_jobs: int) -> list[R]:
    """`function` of slices that cover `range(length)`, which stands for `size` stored values."""
    step = max(length * WORTH_A_THREAD // max(size, 1), 1)
    slices = [slice(start, start + step) for start in range(0, max(length, 1), step)]
    return list(map_threads(function, slices, n_jobs if len(slices) > 2 else 1))


def progress[T](items: Iterable[T], total: int | None, what: str) -> Iterable[T]:
    """A progress bar that shows only once the work has taken a second, and not within another's."""
    return items if hasattr(_thread, "stop") else _Bar(items, what, total, leave=False, delay=1)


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
