"""The whole `tl.allboost` call, with its checks and defaults, beside other marker tools."""

from functools import partial

import structboost

import markerboost as mb

from ..inputs import LABELS, log_normalised
from ..peers import ranking, structboost_arrays
from ..table import shape, speed
from ..timing import seconds

# The defaults leave fewer genes to choose from than structboost has. This leaves them all.
UNFILTERED = {"direction": "both", "min_fraction": 0, "noise_level": None}


def ours(adata, budget=2.0, **options):
    return seconds(partial(mb.tl.allboost, adata, LABELS, **options), budget)


def simulated_rows(adata):
    mine = ours(adata)
    for method, peer, target in (
        ("COSG", "COSG", 3),
        ("t-test", "scanpy's t-test", 3),
        ("wilcoxon_illico", "scanpy's `wilcoxon_illico`", None),
    ):
        yield speed(shape(adata), mine, peer, seconds(partial(ranking, adata, method)), target)


def real_rows(inputs):
    """Beside the faster of COSG and the t-test: the median file by that ratio, and the worst."""
    races = []
    for name in inputs.names:
        adata = log_normalised(inputs.read(name))
        mine = ours(adata, budget=0.3)
        theirs, peer = min(
            (seconds(partial(ranking, adata, method), budget=0.3), peer)
            for method, peer in (("COSG", "COSG"), ("t-test", "scanpy's t-test"))
        )
        races.append((theirs / mine, name, mine, peer, theirs))
    races.sort()
    if races:
        for rank, (_, name, *times) in {
            "median": races[len(races) // 2],
            "worst": races[0],
        }.items():
            yield speed(f"`{name}`, the {rank} of {len(races)} real files", *times, 2)


def run(inputs):
    yield from real_rows(inputs)
    adata = log_normalised(inputs.simulated())
    yield from simulated_rows(adata)
    theirs = seconds(lambda: structboost.allboost(*structboost_arrays(adata), stepno=20))
    yield speed(shape(adata), ours(adata), "structboost", theirs)
    yield speed(f"{shape(adata)}, no filters", ours(adata, **UNFILTERED), "structboost", theirs)
    yield from simulated_rows(log_normalised(inputs.simulated(100_000, n_groups=30)))
