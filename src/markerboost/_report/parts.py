"""What the report says of each kind of result. Each has a function here, and a template."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from .. import _checks, get
from .._results.annotation import read_labels
from .._results.catalogue import stored_methods
from .._results.trees import read_tree
from .page import Part, render_part
from .view import ResultView

type Values = dict[str, Any]

# A group's held-out F1 from which its markers are called strong, and fair.
STRONG_F1 = 0.85
FAIR_F1 = 0.6
# Names that score this share of a group's best are shown beside it.
_TIED = 0.95
_GENE_COLUMNS = ["names", "pct_nz_group", "pct_nz_reference", "logfoldchanges", "importance"]
_CHECK_COLUMNS = ["frequency", "n_samples_higher", "n_samples", "mandatory"]
_RESPONSE_COLUMNS = [
    "within",
    "n_cells",
    "n_samples",
    "separation",
    "own_higher",
    "own_lower",
    "reason",
]
_RESPONSE_GENE_COLUMNS = ["within", "names", "shared", "effect", "n_samples_agree", "n_samples"]


class Group(NamedTuple):
    summary: dict[str, Any]  # its row of `get.summary_df`, without the missing values
    genes: pd.DataFrame
    trust: str
    name: str  # from known markers, if any fits


def make_part(view: ResultView) -> Part:
    method = stored_methods(view.adata)[view.key]
    values: Values = {"key": view.key, "settings": view.settings()}
    try:
        # The first table of a result shows whether it has gone stale.
        if method == "annotate":
            read_labels(view.adata, view.key)
        else:
            (get.splits_df if method == "tree" else get.summary_df)(view.adata, key=view.key)
            result = view.result()
            values |= {"params": result.params, "stored": result.stored}
    except ValueError as error:
        _checks.logger.warning("The report lacks a result: %s", error)
        return render_part("unreadable.html", values | {"problem": str(error)})
    template, read = METHODS[method]
    return render_part(template, values | read(view))


def _signatures(view: ResultView) -> Values:
    result = view.result()
    groupby = result.params.get("groupby")
    names = _names(view)
    values: Values = {
        "groups": _groups(view, names),
        "names": names,
        "limits": (STRONG_F1, FAIR_F1),
        "embedding": view.embedding(groupby),
    }
    if groupby is None:
        values["figure"] = view.plot("coefficients", n_genes=10)
    else:
        levels = result.params.get("conserved_across")
        values["figure"] = view.plot("dotplot", standard_scale="var", split_by=levels)
    evaluated = "confusion" in result.stored
    values["confusion"] = view.plot("confusion") if evaluated else None
    return values


def _names(view: ResultView) -> pd.DataFrame | None:
    if "group_names" not in view.result().stored:
        return None
    names = get.names_df(view.adata, key=view.key).dropna(subset="name")
    return names[["group", "name", "score", "genes_for", "genes_against"]]


def _likely_name(names: pd.DataFrame | None, group: str) -> str:
    if names is None:
        return ""
    rows = names[names["group"] == group]
    return " or ".join(rows["name"][rows["score"] >= _TIED * rows["score"].max()]) or "None fits"


def _groups(view: ResultView, names: pd.DataFrame | None) -> list[Group]:
    markers = view.genes(get.markers_df)
    is_lower = (markers["coefficient"] < 0) & ~markers["mandatory"]
    markers["names"] = markers["names"].mask(is_lower, markers["names"] + " (low)")
    rows = markers.groupby("group").indices
    by_level = [name for name in markers if name.startswith("pct_nz_group_")]
    markers = markers.filter(_GENE_COLUMNS + by_level + _CHECK_COLUMNS)
    groups = []
    for _, row in get.summary_df(view.adata, key=view.key).iterrows():
        summary = row.dropna().to_dict()
        genes = markers.iloc[rows.get(row["group"], [])]
        groups.append(Group(summary, genes, _trust(summary), _likely_name(names, row["group"])))
    return groups


def _trust(summary: dict[str, Any]) -> str:
    if not summary["n_genes"]:
        return "no markers"
    if summary.get("n_stable") == 0 or summary.get("f1", 1) < FAIR_F1:
        return "weak"
    if "f1" in summary:
        return "strong" if summary["f1"] >= STRONG_F1 else "fair"
    return "partly checked" if "n_stable" in summary else "not checked"


def _tree(view: ResultView) -> Values:
    splits = get.splits_df(view.adata, key=view.key, gene_symbols=view.gene_symbols)
    result, tree = read_tree(view.adata, view.key)
    groups = tree.groups(0)
    names = _names(view)
    merged = {
        "group": tree.groups_of(0),
        "likely_name": [_likely_name(names, group) for group in tree.groups_of(0)],
        "n_cells": [tree.sizes[node] for node in groups],
        "clusters": [", ".join(tree.clusters_of(node)) for node in groups],
    }
    return {
        "splits": splits.fillna({"verdict": "too few cells"}),
        "n_clusters": len(tree.clusters_of(0)),
        "merged": pd.DataFrame(merged),
        "names": names,
        "embedding": view.embedding(result.params["groupby"]),
        "figure": view.plot("tree"),
    }


def _responses(view: ResultView) -> Values:
    genes = view.genes(get.responses_df)
    conditions = []
    for name, summary in get.summary_df(view.adata, key=view.key).groupby("group", sort=False):
        rows = genes[genes["group"] == name]
        shared = rows[rows["shared"]]
        own = rows[~rows["shared"]]
        for column, sign in {"own_higher": 1, "own_lower": -1}.items():
            lists = _joined(own[sign * own["effect"] > 0], "within")
            summary[column] = summary["within"].map(lists)
        effects = shared.groupby("names")["effect"].mean()
        conditions.append(
            {
                "name": name,
                "higher": effects[effects > 0].sort_values(ascending=False).index,
                "lower": effects[effects < 0].sort_values().index,
                "types": summary.filter(_RESPONSE_COLUMNS),
                "genes": rows.filter(_RESPONSE_GENE_COLUMNS),
                "figure": view.plot("responses", group=name, n_genes=2, n_shared=6),
            }
        )
    within = view.result().params["within"]
    return {"conditions": conditions, "embedding": view.embedding(within)}


def _panel(view: ResultView) -> Values:
    genes = view.genes(get.panel_df)
    summary = get.summary_df(view.adata, key=view.key)
    return {
        "genes": genes,
        "summary": summary.filter(
            ["group", "n_cells", "n_markers", "recall", "precision", "confused_with", "reason"]
        ),
        "lost": summary["group"][~summary["found"]].tolist() if "found" in summary else [],
        "embedding": view.embedding(view.result().params["groupby"]),
        "curve": view.plot("panel"),
        "figure": view.plot("dotplot", standard_scale="var"),
    }


def _labels(view: ResultView) -> Values:
    cells = read_labels(view.adata, view.key)
    by_label = cells.groupby("label", observed=True)["confidence"]
    counts = by_label.agg(n_cells="size", median_confidence="median")
    counts.insert(1, "share_of_cells", counts["n_cells"] / len(cells))
    unassigned = cells[cells["label"].isna()]
    # They describe the query as it was labelled, so a subset or an older result has none.
    populations = None
    with suppress(ValueError):
        populations = get.populations_df(view.adata, key=view.key)
    return {
        "record": view.adata.uns[view.key],
        "n_cells": len(cells),
        "n_unassigned": len(unassigned),
        "causes": unassigned["status"].value_counts().to_dict() if "status" in cells else {},
        "counts": counts.reset_index(),
        "populations": populations,
        "embedding": view.embedding(view.key),
        "figure": view.plot("labels"),
    }


def _programs(view: ResultView) -> Values:
    summary = get.summary_df(view.adata, key=view.key)
    genes = view.genes(get.markers_df)
    for column, sign in {"rising": 1, "falling": -1}.items():
        summary[column] = summary["group"].map(
            _joined(genes[sign * genes["coefficient"] > 0], "group")
        )
    found = summary[summary["n_genes"] > 0]
    groups = found["group"].tolist()
    return {
        "n_dims": len(summary),
        "programs": found.filter(
            ["group", "variance_share", "dimension_frequency", "rising", "falling"]
        ),
        "last": found.iloc[-1] if len(found) else None,
        "figure": view.plot("coefficients", groups=groups, n_genes=10) if groups else None,
    }


def _joined(genes: pd.DataFrame, by: str) -> pd.Series:
    return genes.groupby(by)["names"].agg(", ".join)


# By the function of `tl` that made the result, in the order of the page.
METHODS: dict[str, tuple[str, Callable[[ResultView], Values]]] = {
    "tree": ("tree.html", _tree),
    "allboost": ("signatures.html", _signatures),
    "gblinear": ("signatures.html", _signatures),
    "responses": ("responses.html", _responses),
    "panel": ("panel.html", _panel),
    "annotate": ("labels.html", _labels),
    "autoencoder": ("programs.html", _programs),
}
