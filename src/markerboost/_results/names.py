"""The table of `tl.name_groups`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._methods.naming import LEAST_SCORE
from .._types import Floats
from .tables import COLUMNS, Table

# Names per group, and genes for or against a name.
_MOST_NAMES, _MOST_GENES = 3, 10
_NO_CANDIDATE = dict.fromkeys(COLUMNS["group_names"], "") | {
    "score": 0.0,
    "n_markers": 0,
    "n_measured": 0,
}


def tabulate_names(
    groups: Sequence[str], markers: pd.DataFrame, weights: Floats, scores: Floats
) -> Table:
    """`weights` are groups × genes, and `scores` groups × lists.

    `markers` has a row per list and gene, with the `position` of the gene, or -1.
    """
    lists = [rows for _, rows in markers.groupby("list")]
    names = markers.groupby("list")["name"].first().to_numpy(object)
    rows = []
    for group, group_weights, group_scores in zip(groups, weights, scores, strict=True):
        # Of the lists that several tissues have under one name, the best counts.
        order = np.argsort(-group_scores, kind="stable")
        order = order[~pd.Index(names[order]).duplicated()][:_MOST_NAMES]
        fitting = order[group_scores[order] >= LEAST_SCORE]
        for k in fitting if len(fitting) else order[:1]:
            positive = lists[k][lists[k]["sign"] > 0]
            row = {
                "group": group,
                "name": names[k] if len(fitting) else "",
                "score": group_scores[k],
                **_genes(lists[k], group_weights),
                "n_markers": len(positive),
                "n_measured": int((positive["position"] >= 0).sum()),
                "candidate": names[k],
                "tissue": lists[k]["tissue"].iloc[0],
            }
            # Among lists that have nothing for them, none is the nearest.
            rows.append(row if row["score"] else _NO_CANDIDATE | {"group": group})
    table = pd.DataFrame(rows, columns=COLUMNS["group_names"])
    return {name: column.to_numpy(copy=True) for name, column in table.items()}


def _genes(markers: pd.DataFrame, weights: Floats) -> dict[str, str]:
    """Strongest first. A negative marker has a minus after it."""
    markers = markers[markers["position"] >= 0]
    support = markers["sign"].to_numpy() * weights[markers["position"].to_numpy()]
    texts = np.where(markers["sign"] < 0, markers["symbol"] + "-", markers["symbol"])
    order = np.argsort(-np.abs(support), kind="stable")
    return {
        "genes_for": ", ".join(texts[order[support[order] > 0]][:_MOST_GENES]),
        "genes_against": ", ".join(texts[order[support[order] < 0]][:_MOST_GENES]),
    }
