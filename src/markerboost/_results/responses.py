"""The tables of `tl.responses`. Their `group` is a condition, and `within` a cell type."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs.conditions import Conditions
from .._inputs.dataset import Inputs
from .._methods.responses import TypeResponse
from . import labelling, store
from .store import Result
from .tables import Table


def write_responses(
    adata: AnnData,
    key: str,
    question: Conditions,
    inputs: Inputs,
    params: dict[str, Any],
    found: Mapping[str, Sequence[TypeResponse]],
) -> None:
    """`found` has, by condition, a response for each type."""
    tables = _tabulate(question, inputs, found)
    tables["within_labelling"] = labelling.record(adata, question.types)
    store.write(adata, key, replace(inputs, labels=question.conditions), params, tables)


def responses_table(adata: AnnData, result: Result, name: str, groups: Any = None) -> pd.DataFrame:
    """`Result.table`, with the types under the names that they have now."""
    table = result.table(name, groups)
    within = result.params["within"]
    renames = store.renames_in(adata, result.key, within, result.stored["within_labelling"], {})
    table["within"] = table["within"].map(lambda name: renames.get(name, name))
    return table


def _tabulate(
    question: Conditions, inputs: Inputs, found: Mapping[str, Sequence[TypeResponse]]
) -> dict[str, Table]:
    """Within each condition, the types come in the order of their ranks."""
    dataset = inputs.dataset
    rows, responses = [], []
    for group, by_type in found.items():
        separations = pd.Series([response.separation for response in by_type])
        ranks = separations.rank(method="min", ascending=False).sort_values(kind="stable")
        for place, rank in ranks.items():
            response, contrast = by_type[place], question.by_condition[group][place]
            n_cells, n_reference = dataset.side_sizes(contrast)
            row = {
                "within": question.types.names[place],
                "group": group,
                "rank": rank,
                "separation": response.separation,
                "auroc": response.auroc,
                "n_cells": n_cells,
                "n_reference": n_reference,
                "n_genes": response.responds.sum(),
                "n_specific": (response.responds & ~response.shared).sum(),
                "reason": response.reason,
            }
            if dataset.samples:
                row["n_samples"] = np.count_nonzero(dataset.samples.side_sizes(contrast)[0])
            rows.append(row)
            responses.append(response)
    summary = {name: column.to_numpy(copy=True) for name, column in pd.DataFrame(rows).items()}

    def joined(field: str) -> Any:
        return np.concatenate([getattr(response, field) for response in responses])

    sizes = [len(response.genes) for response in responses]
    unit = 1.0 if dataset.scale == "signed" else np.log(2)
    genes = {
        "within": summary["within"].repeat(sizes),
        "group": summary["group"].repeat(sizes),
        "names": inputs.gene_names[joined("genes")],
        "position": joined("genes"),
        "shared": joined("shared"),
        "effect": joined("effects") / unit,
        "standard_error": joined("errors") / unit,
        "responds": joined("responds"),
    }
    if dataset.samples:
        genes["n_samples_agree"] = joined("n_agreeing")
        genes["n_samples"] = summary["n_samples"].repeat(sizes)
    return {"summary": summary, "responses": genes}
