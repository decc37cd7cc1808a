"""What the report says of each kind of result. Each has a function here, and a template."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd

from .. import _checks, _results, get
from .._results.catalogue import stored_methods, stored_settings
from .page import Part, render_part
from .source import Source

type Values = dict[str, Any]

# A group's held-out F1 from which its markers are called strong, and fair.
STRONG_F1 = 0.85
FAIR_F1 = 0.6
_GENE_COLUMNS = ["names", "pct_nz_group", "pct_nz_reference", "logfoldchanges", "importance"]
_CHECK_COLUMNS = ["frequency", "n_samples_higher", "n_samples", "mandatory"]


class Group(NamedTuple):
    summary: dict[str, Any]  # its row of `get.summary_df`, without the missing values
    genes: pd.DataFrame
    trust: str


def make_part(source: Source) -> Part:
    method = stored_methods(source.adata)[source.key]
    values: Values = {
        "key": source.key,
        "settings": {**source.settings, **stored_settings(source.adata, source.key)},
    }
    if method != "annotate":
        try:
            result = _results.read(source.adata, source.key)
        except ValueError as error:
            _checks.logger.warning("The report lacks a result: %s", error)
            return render_part("unreadable.html", values | {"problem": str(error)})
        values |= {"params": result.params, "stored": result.stored}
    template, read = METHODS[method]
    return render_part(template, values | read(source))


def _signatures(source: Source) -> Values:
    result = _results.read(source.adata, source.key)
    groupby = result.params.get("groupby")
    groups = _groups(source)
    values: Values = {
        "groups": groups,
        "limits": (STRONG_F1, FAIR_F1),
        "embedding": source.embedding(groupby),
    }
    if groupby is None:
        values["figure"] = source.plot("coefficients", n_genes=10)
    else:
        values["figure"] = source.plot("dotplot", standard_scale="var")
    evaluated = "confusion" in result.stored
    values["confusion"] = source.plot("confusion", has_genes=False) if evaluated else None
    return values


def _groups(source: Source) -> list[Group]:
    markers = source.genes(get.markers_df)
    rows = markers.groupby("group").indices
    markers = markers.filter(_GENE_COLUMNS + _CHECK_COLUMNS)
    groups = []
    for _, row in get.summary_df(source.adata, key=source.key).iterrows():
        summary = row.dropna().to_dict()
        groups.append(Group(summary, markers.iloc[rows.get(row["group"], [])], _trust(summary)))
    return groups


def _trust(summary: dict[str, Any]) -> str:
    if not summary["n_genes"]:
        return "no markers"
    if summary.get("n_stable") == 0 or summary.get("f1", 1) < FAIR_F1:
        return "weak"
    if "f1" in summary:
        return "strong" if summary["f1"] >= STRONG_F1 else "fair"
    return "partly checked" if "n_stable" in summary else "not checked"


def _panel(source: Source) -> Values:
    genes = source.genes(get.panel_df)
    scores = get.panel_scores_df(source.adata, key=source.key)
    final = scores[scores["n_genes"] == scores["n_genes"].max()]
    return {
        "genes": genes.filter(["names", "groups", "included", "accuracy", "macro_f1"]),
        "scores": final[["group", "f1"]],
        "curve": source.plot("panel"),
        "figure": source.plot("dotplot", standard_scale="var"),
    }


def _labels(source: Source) -> Values:
    cells = source.adata.obs[[source.key, f"{source.key}_confidence"]]
    cells = cells.set_axis(["label", "confidence"], axis=1)
    counts = cells.groupby("label", observed=False)["confidence"].agg(["size", "median"])
    table = pd.DataFrame(
        {"n_cells": counts["size"], "share_of_cells": counts["size"] / len(cells)}
        | {"median_confidence": counts["median"]}
    )
    return {
        "record": source.adata.uns[source.key],
        "n_cells": len(cells),
        "n_unassigned": cells["label"].isna().sum(),
        "counts": table.reset_index(),
        "embedding": source.embedding(source.key),
    }


# By the function of `tl` that made the result, in the order of the page.
METHODS: dict[str, tuple[str, Callable[[Source], Values]]] = {
    "allboost": ("signatures.html", _signatures),
    "gblinear": ("signatures.html", _signatures),
    "programs": ("signatures.html", _signatures),
    "panel": ("panel.html", _panel),
    "annotate": ("labels.html", _labels),
}
