"""Tables that `tl.stability` and `tl.evaluate` add to a result."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from .._inputs.dataset import Inputs
from .._methods.annotation.decisions import CONFUSED
from .._methods.evaluation import Scores, swap_rates
from .._methods.stability import Stability
from .._types import Ints
from .tables import Table


def tabulate_stability(
    inputs: Inputs,
    found: Mapping[str, Stability],
    donors: Mapping[str, tuple[Ints, int]],
    threshold: float,
) -> dict[str, Table]:
    groups = np.array([contrast.name for contrast in inputs.reported], object)
    results = [found.get(c.name) or Stability(note=inputs.why_skipped(c)) for c in inputs.reported]
    sizes = [len(result.genes) for result in results]
    positions = np.concatenate([result.genes for result in results])
    frequency = np.concatenate([result.frequency for result in results])
    genes = {
        "group": np.repeat(groups, sizes),
        "names": inputs.gene_names[positions],
        "position": positions,
        "frequency": frequency,
        "stable": frequency >= threshold,
        "coefficient_mean": np.concatenate([result.mean for result in results]),
        "coefficient_sd": np.concatenate([result.spread for result in results]),
        "sign_agreement": np.concatenate([result.sign_agreement for result in results]),
    }
    if donors:
        higher, totals = zip(*(donors.get(g, (positions[:0], 0)) for g in groups), strict=True)
        genes["n_samples_higher"] = np.concatenate(higher)
        genes["n_samples"] = np.repeat(totals, sizes)
    summary = {
        "group": groups,
        "n_stable": np.array([(result.frequency >= threshold).sum() for result in results]),
        "expected_false_positives": np.array([result.bound for result in results]),
        "stability_note": np.array([result.note for result in results], object),
    }
    return {"stability": genes, "stability_summary": summary}


def tabulate_scores(inputs: Inputs, scores: Scores) -> dict[str, Table]:
    assert inputs.labels is not None
    names = np.array(inputs.labels.names, object)
    summary = {"group": np.array([contrast.name for contrast in inputs.reported], object)}
    # A group without cells has no label, and takes the NaN at the end.
    places = pd.Index(names).get_indexer(summary["group"])
    for column in ("precision", "recall", "f1", "auroc"):
        summary[column] = np.append(getattr(scores, column), np.nan)[places]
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
