"""The options and inputs of a stored fit, loaded from its `params`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs.cells import obs_column, take_labels
from .._inputs.contrasts import Continuous, Dimensions, Groups, Question
from .._inputs.covariates import has_many_values
from .._inputs.dataset import DataOptions, Inputs, Replay, mostly, take_inputs
from .._inputs.expression import gene_table
from .._solvers.boosting import Boosting
from .._solvers.filters import Filters
from .._solvers.linear.solver import Linear
from .._solvers.solver import Solver
from .._types import Bools, Ints
from . import latent
from .branches import Tree
from .positions import current_positions
from .store import Result
from .unchanged import check_data, marker_positions

_SOLVERS: dict[str, type[Solver]] = {
    Boosting.name: Boosting,
    Linear.name: Linear,
    latent.METHOD: Boosting,
}


class StoredFit(NamedTuple):
    inputs: Inputs
    filters: Filters
    solver: Solver


def stored_fit(
    adata: AnnData, result: Result, n_jobs: int | None, *, fit_all: bool = False
) -> StoredFit:
    """What repeats a fit, if `adata` still holds what was fitted."""
    if result.params["method"] not in _SOLVERS:
        raise ValueError(
            f"{result.key!r} is a panel, but this needs signatures from tl.allboost or "
            "tl.gblinear. A panel's held-out scores are in get.panel_df and get.summary_df."
        )
    solver = _load(_SOLVERS[result.params["method"]], result.params)
    inputs = stored_inputs(adata, result, n_jobs, fit_all=fit_all or solver.couples_targets)
    if result.params["method"] == latent.METHOD:
        inputs = latent.with_scores(inputs, latent.StoredEncoder.of(result).encoder)
    stops = result.stops()
    fitted = [contrast._replace(stop=stops.get(contrast.name)) for contrast in inputs.fitted]
    # A result that does not name its rules was made under the first.
    filters = _load(Filters, {"filter_rules": 1, **result.params})
    return StoredFit(replace(inputs, fitted=fitted), filters, solver)


def stored_inputs(
    adata: AnnData, result: Result, n_jobs: int | None, *, fit_all: bool = False
) -> Inputs:
    """With groups under the names that they have now, and the result's genes where they were."""
    params = result.params
    names = gene_table(adata, params["layer"], bool(params["use_raw"])).index
    if len(names) != result.stored["shape"][1]:
        raise result.stale("genes were added or dropped")
    if adata.n_obs != result.stored["shape"][0]:
        raise result.stale("cells were added or dropped")
    mandatory: dict[str, list[str]] = {}
    owners = result.renamed(params["mandatory_groups"])
    for group, gene in zip(owners, params["mandatory_genes"], strict=True):
        if group not in result.renamed(np.atleast_1d(params.get("reference", []))):
            mandatory.setdefault(group, []).append(str(gene))
    linear = params.get("linear_covariates")
    if linear is None:  # a result that does not say went by the number of values alone
        linear = [name for name in params["covariates"] if has_many_values(obs_column(adata, name))]
    normalize, scale = result.normalisation()
    options = replace(
        _load(DataOptions, params), normalize=normalize, mandatory_genes=mandatory, n_jobs=n_jobs
    )
    if "panel" in result.stored:  # its donors served the scores alone
        options = replace(options, sample_key=None)
    order = _former_order(result, names)
    replay = Replay(scale, order, _mask(result, names, order), list(linear))
    question, genes = _question(adata, result), marker_positions(result)
    inputs = take_inputs(adata, question, options, fit_all=fit_all, replay=replay, moments_of=genes)
    check_data(result, inputs)
    # These are of the markers alone, and must not pass for those of all genes.
    return replace(inputs, expression=inputs.expression._replace(moments=None))


def _load[T](options: type[T], params: Mapping[str, Any]) -> T:
    """An option that is newer than the result keeps its default."""
    names = [field.name for field in fields(options)]  # type: ignore[arg-type]
    return options(**{name: params[name] for name in names if name in params})


def _question(adata: AnnData, result: Result) -> Question:
    params = result.params
    if "groupby" not in params:
        return _load(Dimensions, params) if "n_dims" in params else _load(Continuous, params)
    if "nodes" in result.stored:
        return Tree(result.table("nodes")).sides(params["groupby"])

    def now(groups: Any) -> Any:
        if isinstance(groups, str | None):
            return groups
        # Subsetting drops the categories that no cell has.
        known = {*result.renamed(result.stored["labelling"]["groups"])}
        known |= {*take_labels(adata, params["groupby"]).names}
        return [group for group in result.renamed(groups) if group in known]

    groups, reference = now(params["groups"]), now(params["reference"])
    return Groups(groupby=params["groupby"], groups=groups, reference=reference)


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
