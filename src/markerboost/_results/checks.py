"""Tables that `tl.stability` and `tl.evaluate` add to a result."""

from collections.abc import Mapping

import numpy as np

from .._inputs.request import Request
from .._inputs.targets import Targets
from .._solvers.resampling.evaluation import CONFUSED, Scores, swap_rates
from .._solvers.resampling.stability import Stability
from .._types import Array, Ints
from .tables import Table


def tabulate_stability(
    request: Request, found: Mapping[int, Stability], donors: Mapping[int, tuple[Ints, int]],
    threshold: float,
) -> dict[str, Table]:  # fmt: skip
    targets, reported = request.targets, request.targets.reported
    own = [found.get(t) or Stability.empty(targets.skipped[t]) for t in reported]
    groups, sizes = np.array(targets.names, object)[reported], [len(votes.genes) for votes in own]

    def joined(field: str) -> Array:
        return np.concatenate([getattr(votes, field) for votes in own])

    genes = {
        "group": np.repeat(groups, sizes),
        "names": np.asarray(request.expression.var.index, object)[joined("genes")],
        "position": joined("genes"),
        "frequency": joined("frequency"),
        "stable": joined("frequency") >= threshold,
        "coefficient_mean": joined("mean"),
        "coefficient_sd": joined("spread"),
        "sign_agreement": joined("sign_agreement"),
    }
    if donors:
        counts = [donors.get(t, (own[k].genes, 0)) for k, t in enumerate(reported)]
        genes["n_samples_higher"] = np.concatenate([higher for higher, _ in counts])
        genes["n_samples"] = np.repeat([total for _, total in counts], sizes)
    summary = {
        "group": groups,
        "n_stable": np.array([(votes.frequency >= threshold).sum() for votes in own]),
        "expected_false_positives": np.array([votes.bound for votes in own]),
        "stability_note": np.array([votes.note for votes in own], object),
    }
    return {"stability": genes, "stability_summary": summary}


def tabulate_scores(targets: Targets, scores: Scores) -> dict[str, Table]:
    names, reported = np.array(targets.names, object), targets.reported
    summary = {"group": names[reported]}
    summary |= {
        name: getattr(scores, name)[reported] for name in ("precision", "recall", "f1", "auroc")
    }
    # Every group with cells has its diagonal entry, which keeps the groups' order.
    listed = (scores.confusion > 0) | np.diag(scores.confusion.any(axis=1))
    true, predicted = np.nonzero(listed)
    confusion = {
        "group": names[true],
        "predicted": names[predicted],
        "n_cells": scores.confusion[listed],
        "confused": swap_rates(scores.confusion)[listed] >= CONFUSED,
    }
    return {"evaluation_summary": summary, "confusion": confusion}
