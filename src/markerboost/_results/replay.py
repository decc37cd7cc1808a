"""The arguments that repeat a stored fit."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs.cells import obs_column, take_labels
from .._inputs.covariates import has_many_values
from .._inputs.expression import gene_table
from .._inputs.request import Replay, Request, mostly, take_request
from .._types import Bools, Ints
from .store import Result
from .unchanged import check_data, current_positions, normalisation


def arguments(adata: AnnData, result: Result) -> dict[str, Any]:
    """The arguments of the fit, with groups under the names that they have now.

    In a request that is made of them, the result's genes are at their stored positions.
    """
    params = dict(result.params)
    names = gene_table(adata, params["layer"], bool(params["use_raw"])).index
    if len(names) != result.stored["shape"][1]:
        raise result.stale("genes were added or dropped")
    if adata.n_obs != result.stored["shape"][0]:
        raise result.stale("cells were added or dropped")

    def now(groups: Any) -> list[str]:
        return [result.renames.get(group, str(group)) for group in groups]

    for name in ("groups", "reference") if "groupby" in params else ():
        if not isinstance(params.get(name), str | None):
            # Subsetting drops the categories that no cell has.
            gone = set(now(params[name])) - set(now(result.stored["labelling"]["groups"]))
            gone -= set(take_labels(adata, params["groupby"]).names)
            params[name] = [group for group in now(params[name]) if group not in gone]
    mandatory: dict[str, list[str]] = {}
    for group, gene in zip(now(params["mandatory_groups"]), params["mandatory_genes"], strict=True):
        mandatory.setdefault(group, []).append(str(gene))
    linear = params.get("linear_covariates")
    if linear is None:  # a result that does not say went by the number of values alone
        linear = [name for name in params["covariates"] if has_many_values(obs_column(adata, name))]
    order = _former_order(result, names)
    normalize, scale = normalisation(result)
    replay = Replay(scale, order, _mask(result, names, order), list(linear))
    return params | {"mandatory_genes": mandatory, "normalize": normalize, "replay": replay}


def stored_request(adata: AnnData, result: Result, n_jobs: int | None) -> Request:
    """The request of a stored fit or panel, if `adata` still holds what was fitted."""
    request = take_request(adata, arguments(adata, result) | {"n_jobs": n_jobs}, fit_all=False)
    check_data(result, request)
    return request


def _former_order(result: Result, names: pd.Index) -> Ints | None:
    """An order of the genes with those of the result where they were; or None if they are."""
    genes = result.table("panel" if "panel" in result.stored else "markers")
    then, now = genes["position"].to_numpy(np.int64), current_positions(result, genes, names)
    if np.array_equal(then, now):
        return None
    order = np.full(len(names), -1)
    order[then] = now
    order[order < 0] = np.setdiff1d(np.arange(len(names)), now)
    return order


def _mask(result: Result, names: pd.Index, order: Ints | None) -> Bools | None:
    if result.params["mask_var"] is None:
        return None
    mask, listed = np.asarray(result.params["mask_var"], bool), result.params.get("mask_names")
    usual = mostly(mask)
    if order is None and (listed is None or names[mask != usual].tolist() == list(listed)):
        return mask
    if listed is None or (found := names.isin(listed)).sum() != len(listed):
        raise result.stale("the genes of its mask were renamed or reordered")
    return (found != usual)[slice(None) if order is None else order]
