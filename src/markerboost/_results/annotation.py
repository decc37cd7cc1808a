"""What `tl.annotate` writes to a query, and reading it back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._inputs.cells import obs_column
from .._inputs.expression import check_anndata
from .._methods.annotation.decisions import Decisions, surest_branches
from .._methods.annotation.labelling import Status
from .._methods.annotation.query import Annotation
from .._solvers.groups import label_sizes
from .._types import Array
from .model import MarkerModel
from .store import check_name, check_writable, not_ours, storable

_VERSION = 2
STATUSES = [status.name.lower().replace("_", " ") for status in Status]
_SUFFIXES = ["", "_confidence", "_best", "_status", "_population", "_branch"]


def check_annotation_key(adata: AnnData, key: str) -> None:
    check_name(adata, key)
    entry = adata.uns.get(key)
    # `concat` keeps the columns, and drops all or part of the entry.
    has_columns = key in adata.obs and f"{key}_confidence" in adata.obs
    has_status = f"{key}_status" in adata.obs and _are_statuses(adata.obs[f"{key}_status"])
    is_free = entry is None or (isinstance(entry, Mapping) and "format_version" not in entry)
    if has_columns and is_free and (has_status or key.startswith("markerboost")):
        return
    slots = [*(("obs", key + suffix) for suffix in _SUFFIXES), ("obsm", key), ("uns", key)]
    if isinstance(entry, Mapping) and "annotation_version" in entry:
        # Version 1 wrote two columns only, so any of the others is the user's.
        slots = slots[2:-2] if entry["annotation_version"] == 1 else []
    for slot, name in slots:
        if name in getattr(adata, slot):
            raise not_ours(slot, name, "tl.annotate")


def _are_statuses(column: Any) -> bool:
    return set(pd.Series(np.asarray(column)).dropna().unique()) <= set(STATUSES)


def write_annotation(
    adata: AnnData,
    key: str,
    model: MarkerModel,
    annotation: Annotation,
    labels: Decisions,
    *,
    gene_names: Array,
    record: dict[str, Any],
) -> None:
    """`gene_names` are the query's."""
    check_writable(adata)
    groups, probabilities = model.groups, annotation.calls.probabilities
    codes = np.where(labels.status == Status.UNKNOWN_TYPE, annotation.calls.population, -1)
    population, table = _tabulate_populations(codes, labels, annotation, groups, gene_names)
    columns = {
        "": pd.Categorical.from_codes(labels.codes, groups),
        "_confidence": labels.confidence,
        "_best": pd.Categorical.from_codes(labels.best, groups),
        "_status": pd.Categorical.from_codes(labels.status, STATUSES),
        "_population": population,
    }
    if model.hierarchy:
        below = [pd.Index(groups).get_indexer(names) for names in model.hierarchy.values()]
        # A user's class may have the name of one of its types.
        names = [*groups, *(f"{n} (branch)" if n in groups else n for n in model.hierarchy)]
        branches = surest_branches(probabilities, labels, below)
        columns["_branch"] = pd.Categorical.from_codes(branches, names)
    elif f"{key}_branch" in adata.obs:
        del adata.obs[f"{key}_branch"]

    adata.obsm[key] = probabilities
    for suffix, column in columns.items():
        adata.obs[key + suffix] = column
    record = {"annotation_version": _VERSION, "n_obs": adata.n_obs, "groups": groups, **record}
    adata.uns[key] = {name: storable(value) for name, value in record.items()} | table


def _tabulate_populations(
    codes: Array, labels: Decisions, annotation: Annotation, groups: list[str], gene_names: Array
) -> tuple[pd.Categorical, dict[str, Any]]:
    """They are numbered from the largest down."""
    sizes = label_sizes(codes, len(annotation.markers))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    names = [f"new {number + 1}" for number in range(len(order))]
    numbers = np.full(len(sizes) + 1, -1)
    numbers[order] = np.arange(len(order))
    nearest = [groups[np.bincount(labels.best[codes == k]).argmax()] for k in order]
    markers = [annotation.markers[k] for k in order]
    tables = {
        "populations": {
            "population": storable(names),
            "n_cells": sizes[order],
            "nearest": storable(nearest),
        },
        "population_markers": {
            "population": storable(names).repeat([len(genes) for genes in markers]),
            "names": storable([gene_names[gene] for genes in markers for gene in genes]),
        },
    }
    return pd.Categorical.from_codes(numbers[codes], names), tables


def read_labels(adata: AnnData, key: str) -> pd.DataFrame:
    """The columns of `obs`, named by their suffixes. They hold after a subset or a join."""
    check_anndata(adata)
    if key not in adata.obs or f"{key}_confidence" not in adata.obs:
        names = [str(name) for name in adata.obs.columns]
        known = [name for name in names if f"{name}_confidence" in names]
        error = _checks.unknown(key, known, "result of tl.annotate")
        raise error if known else type(error)(f"{error} Run mb.tl.annotate first.")
    columns = {suffix[1:] or "label": key + suffix for suffix in _SUFFIXES}
    return pd.DataFrame(
        {new: obs_column(adata, old) for new, old in columns.items() if old in adata.obs}
    )


def read_populations(adata: AnnData, key: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The populations, and their markers."""
    labels = read_labels(adata, key)
    entry = adata.uns.get(key)
    try:
        table, markers = (
            pd.DataFrame({column: np.asarray(entry[name][column]) for column in columns})
            for name, columns in [
                ("populations", ["population", "n_cells", "nearest"]),
                ("population_markers", ["population", "names"]),
            ]
        )
        sizes = labels["population"].value_counts()
        then = dict(zip(table["population"], table["n_cells"], strict=True))
        is_current = entry["n_obs"] == adata.n_obs and sizes[sizes > 0].to_dict() == then
    except KeyError, TypeError:
        is_current = False
    if not is_current:
        raise ValueError(
            f"The result {key!r} is stale: cells were added or dropped since tl.annotate, or it "
            "has no record of populations. Run mb.tl.annotate again."
        )
    return table, markers
