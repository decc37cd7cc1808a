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


def fastest_peer(adata, budget=2.0):
    """The name and the seconds of the faster of COSG and the t-test."""
    peers = {"COSG": "COSG", "scanpy's t-test": "t-test"}
    times = {peer: seconds(partial(ranking, adata, peers[peer]), budget) for peer in peers}
    return min(times.items(), key=lambda item: item[1])


def real_rows(inputs):
    """The median file by the ratio, and the worst."""
    races = []
    for name in inputs.names:
        adata = log_normalised(inputs.read(name))
        mine = ours(adata, budget=0.3)
        peer, theirs = fastest_peer(adata, budget=0.3)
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
    mine = ours(adata)
    yield speed(shape(adata), mine, *fastest_peer(adata), 3)
    illico = seconds(partial(ranking, adata, "wilcoxon_illico"))
    yield speed(shape(adata), mine, "scanpy's `wilcoxon_illico`", illico, 2)
    theirs = seconds(lambda: structboost.allboost(*structboost_arrays(adata), stepno=20))
    yield speed(f"{shape(adata)}, no filters", ours(adata, **UNFILTERED), "structboost", theirs, 2)
    adata = log_normalised(inputs.simulated(100_000, n_groups=30))
    yield speed(shape(adata), ours(adata), *fastest_peer(adata), 3)
