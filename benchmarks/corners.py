"""Every public call beside its fastest peer, on shapes and containers that nothing was tuned for.

For a part of it: `python -m benchmarks.corners --shape csc --shape groups --call "pl.*"`.
"""

import argparse
import fnmatch
import gc
import io
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt

from .calls import CALLS, TABLES, Case
from .common import quieten
from .shapes import SHAPES
from .stopwatch import Timing, apart, within

LIMIT = 15  # seconds for any call
# A slow peer is stopped once it has taken this many seconds, and this many times our time.
PATIENCE, _LEAD = 2, 1.5
_CLOSE = 1.4


def measure(case, names, limit, patience):
    """Our timing of each call and the best of its peers'. What builds on a failure is left out."""
    ours, theirs, stored, start = {}, {}, set(), time.perf_counter()

    def clock(prepare, seconds, forked=False):
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            try:
                function = prepare(case)
                time_it = partial(apart, warm_up=prepare(case.tiny)) if forked else within
            except Exception as error:
                return Timing(0, error=type(error).__name__)
            # A full collection of all that earlier calls left would fall on one run at random.
            gc.freeze()
            timing = time_it(function, seconds)
            gc.unfreeze()
        plt.close("all")
        return timing

    def ready(name):
        if name in ours and not ours[name].finished:
            return False
        if name not in stored:
            # On the data themselves: a view would keep the result to itself.
            shape, case.shape = case.shape, case.shape._replace(view=False)
            CALLS[name].prepare(case)()
            case.shape = shape
            stored.add(name)
        return True

    for name in names:
        call = CALLS[name]
        if not all(map(ready, call.needs)):
            continue
        ours[name] = mine = clock(call.prepare, limit)
        if mine.finished and not case.shape.view:
            stored.add(name)
        best, rival = None, None
        for peer in call.peers:
            if peer not in theirs:
                wait = max(peer.patience * patience, _LEAD * mine.seconds)
                allowed = wait if peer.slow else limit
                if best is not None and best.finished:
                    allowed = max(patience, best.seconds)
                theirs[peer] = clock(peer.prepare, min(allowed, limit), peer.slow)
            best = min(filter(None, [best, theirs[peer]]), key=lambda t: (t.error, t.stopped, t))
            rival = peer if best is theirs[peer] else rival
        if best and mine.finished and best.finished and close(mine.seconds, best.seconds):
            # The machine's speed drifts, so a close race is run twice more, turn about.
            more = [
                (clock(call.prepare, limit), clock(rival.prepare, limit, rival.slow))
                for _ in range(2)
            ]
            mine, best = (sorted(own)[1] for own in zip((mine, best), *more, strict=True))
        elapsed = f"[{time.perf_counter() - start:3.0f} s]"
        print(elapsed, f"{case.shape.title}, {name}:", cell(mine, best), file=sys.stderr)
        yield name, (mine, best)


def close(a, b):
    return max(a, b) < _CLOSE * min(a, b)


def cell(mine=None, best=None):
    """Bold where the peer is faster."""
    if best is None:
        return "" if mine is None else str(mine)
    lost = best.finished and (not mine.finished or best.seconds < mine.seconds)
    return f"**{mine} / {best}**" if lost else f"{mine} / {best}"


def growth(usual, tenfold):
    if not (usual and tenfold and usual[0].finished and tenfold[0].finished):
        return ""
    return f"{tenfold[0].seconds / usual[0].seconds:.1f}x"


def print_table(title, names, results):
    def heading(name):
        peers = " or ".join(peer.name for peer in CALLS[name].peers)
        return f"`{name}` / {peers}" if peers else f"`{name}`"

    rows = [[title, *map(heading, names)]]
    for shape, found in results.items():
        rows.append([SHAPES[shape].title, *(cell(*found.get(name, ())) for name in names)])
    if {"usual", "tenfold"} <= set(results):
        pairs = ((results["usual"].get(name), results["tenfold"].get(name)) for name in names)
        rows.append(["Growth at 10 times the cells", *(growth(*pair) for pair in pairs)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    print(lines[0], "|---" * len(rows[0]) + "|", *lines[1:], "", sep="\n")


def run(shapes=SHAPES, names=CALLS, limit=LIMIT, patience=PATIENCE):
    plt.switch_backend("agg")
    results = {}
    for shape in shapes:
        with tempfile.TemporaryDirectory() as folder:
            case = Case(SHAPES[shape], Path(folder))
            results[shape] = dict(measure(case, names, limit, patience))
        del case
        gc.collect()
    for title, calls in TABLES.items():
        if chosen := [name for name in calls if name in names]:
            print_table(title, chosen, results)


SECTIONS = {"corners": lambda report, files, groupby: run()}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Calls: {'; '.join(CALLS)}")
    parser.add_argument("--shape", action="append", choices=SHAPES, help="repeatable")
    parser.add_argument("--call", action="append", help="a name or a pattern with *; repeatable")
    parser.add_argument("--limit", type=float, default=LIMIT, help="seconds for any call")
    parser.add_argument("--patience", type=float, default=PATIENCE, help="seconds for a slow peer")
    arguments = parser.parse_args()
    wanted = set()
    for pattern in arguments.call or ["*"]:
        wanted.update(fnmatch.filter(CALLS, pattern) or parser.error(f"no call is {pattern!r}"))
    quieten()
    names = [name for name in CALLS if name in wanted]
    run(arguments.shape or SHAPES, names, arguments.limit, arguments.patience)
