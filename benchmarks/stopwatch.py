"""Timing a call that may be too slow to wait for."""

import multiprocessing
import signal
import statistics
import sys
import time
from threading import RLock
from typing import NamedTuple

from numba.core import event
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from .common import once, seconds

_BUDGET = 0.15  # seconds within which a quick call is repeated
_RUN_TWICE = 8.0  # a first run may pay for what later ones find ready
_WARM_UP, _SETTLE = 10.0, 0.3


class Timing(NamedTuple):
    seconds: float
    stopped: bool = False
    error: str = ""

    @property
    def finished(self):
        return not (self.stopped or self.error)

    def __str__(self):
        if self.error:
            return self.error
        # Two digits are all that a few runs can give.
        return ">" * self.stopped + seconds(float(f"{self.seconds:.2g}"))


class _Stop(BaseException):
    """Not an `Exception`, which the code under test might catch."""


def _run(function, limit):
    """One run, and whether numba compiled or loaded a kernel in it. That extends the limit."""
    with event.install_recorder("numba:compiler_lock") as recorder:
        seen, stopped = 0, False

        def stop(*_):
            nonlocal seen, stopped
            if len(recorder.buffer) == seen and seen % 2 == 0:
                stopped = True
                raise _Stop
            seen = len(recorder.buffer)

        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, limit, limit)
        try:
            timing = Timing(once(function))
        except (Exception, SystemExit, _Stop) as error:
            # Native code may turn the stop into an error of its own.
            timing = Timing(limit, True) if stopped else Timing(0, error=type(error).__name__)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    return timing, bool(recorder.buffer)


def within(function, limit):
    """The median of a few runs. Python can stop a call only between its native routines."""
    modules = len(sys.modules)
    timing, compiled = _run(function, limit)
    if timing.finished and (compiled or len(sys.modules) > modules):
        timing, _ = _run(function, limit)
    if not timing.finished:
        return timing
    times = [timing.seconds]
    while (sum(times) < _BUDGET and len(times) < 9) or (len(times) == 1 and times[0] < _RUN_TWICE):
        times.append(once(function))
    return Timing(statistics.median_low(times))


def apart(function, limit, warm_up):
    """The same in a child process, which can be stopped anywhere.

    `warm_up` is the call on a tiny input. It keeps imports, and a child that hangs, from passing
    for a slow call.
    """
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run():
        # tqdm's own lock is shared with the parent, and a child that is killed may hold it.
        tqdm.set_lock(RLock())
        _run(warm_up, _WARM_UP)
        sender.send(None)
        first, _ = _run(function, 2 * limit)
        sender.send(first)
        # The first run in a child pays for copying pages, so one that ends in time is run again.
        sender.send(within(function, 2 * limit) if first.finished else first)

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    try:
        if not receiver.poll(_WARM_UP):
            return Timing(0, error="hung")
        receiver.recv()
        if not receiver.poll(limit):
            return Timing(limit, stopped=True)
        first = receiver.recv()
        return min(first, receiver.recv()) if receiver.poll(5 * limit) else first
    finally:
        child.kill()
        child.join()
        # After a fork BLAS starts new threads, which spin for a while and would slow the next call.
        with threadpool_limits(1, "blas"):
            time.sleep(_SETTLE)
