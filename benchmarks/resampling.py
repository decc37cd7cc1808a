"""What stability selection and held-out scores cost, in fits."""

import structboost

import markerboost as mb

from .allboost import structboost_inputs
from .common import once, peak_bytes, seconds, simulated, timed

_PEER_SUBSAMPLES = 3


def time_structboost(adata):
    """For 100 subsamples, going by a few."""
    matrix, targets, _ = structboost_inputs(adata)
    few = {"n_subsamples": _PEER_SUBSAMPLES, "seed": 0}
    took = once(lambda: structboost.stability_selection(matrix, targets, **few))
    return took * 100 / _PEER_SUBSAMPLES


def resampling(report, files, groupby):
    adata = simulated()
    theirs = time_structboost(adata)
    for tool in (mb.tl.allboost, mb.tl.gblinear):
        name, judged = f"`{tool.__name__}`", tool is mb.tl.allboost
        fit = timed(lambda tool=tool: tool(adata, "cell_type"))
        for job, check in (
            ("100 half-samples", mb.tl.stability),
            ("5-fold `evaluate`", mb.tl.evaluate),
        ):
            took = timed(lambda check=check: check(adata))
            report.row(
                f"{name}, {job}", seconds(took), f"one fit {seconds(fit)}",
                f"{took / fit:.1f} fits", "10 fits" * judged, took <= 10 * fit if judged else None,
            )  # fmt: skip
            if check is mb.tl.stability:
                peer = f"structboost (from {_PEER_SUBSAMPLES} subsamples)"
                report.speed(f"{name}, {job}", took, peer, theirs, 100 if judged else None)
            few = {"n_subsamples": 6} if check is mb.tl.stability and not judged else {}
            peak = peak_bytes(lambda check=check, few=few: check(adata, **few))
            report.row(
                f"{name}, {job}, memory above the input", f"{peak / 1e6:,.0f} MB",
                target="under 2 GB", met=peak < 2e9,
            )  # fmt: skip


SECTIONS = {"resampling": resampling}
