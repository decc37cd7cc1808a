"""What it takes to repeat a stored fit, and to know that its data are still there."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs import options
from .._inputs.cells import Labels, has_many_values, obs_column, take_labels
from .._inputs.expression import Expression, gene_table, take_expression
from .._inputs.request import Replay, Request, mostly, take_request
from .._types import Bools, Ints
from .store import Result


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
    normalize, scale = _normalisation(result)
    replay = Replay(scale, order, _mask(result, names, order), list(linear))
    return params | {"mandatory_genes": mandatory, "normalize": normalize, "replay": replay}


def stored_request(adata: AnnData, result: Result, n_jobs: int | None) -> Request:
    """The request of a stored fit or panel, if `adata` still holds what was fitted."""
    request = take_request(adata, arguments(adata, result) | {"n_jobs": n_jobs}, fit_all=False)
    check_data(result, request)
    return request


def check_data(result: Result, request: Request) -> None:
    """The markers must have the means that they had in the fit."""
    if request.params["checksum"] != result.params["checksum"]:
        raise result.stale("the order of the cells, or its covariates or targets have changed")
    markers, targets = result.table("markers"), request.targets
    if targets.labels is not None:
        _compare(result, request.expression, markers, targets.labels, "mean")
        return
    for part in targets.parts:
        own = markers[markers["group"].isin([targets.names[t] for t in part.targets])]
        _compare_over(result, request.expression, own, part.rows)


def stored_expression(
    adata: AnnData, result: Result, markers: pd.DataFrame
) -> tuple[Expression, Ints]:
    """The fitted matrix, and where some of the markers are in it, for cells and genes as they are.

    Its values are checked in the groups that still have all their cells.
    """
    params, shape = result.params, result.stored["shape"]
    normalize, scale = _normalisation(result)
    expression = take_expression(
        adata, params["layer"], bool(params["use_raw"]), normalize, None, scale
    )
    positions = current_positions(result, markers, expression.var.index)
    # Some of the cells or genes may lack negative or large values, but none can have gained them.
    kinds = ["log", "linear", "signed"]
    if kinds.index(expression.scale) > kinds.index(params["scale"]):
        raise _changed(result)
    expression = expression._replace(scale=str(params["scale"]))

    markers, summary = markers.assign(position=positions), result.table("summary")
    sizes = markers["group"].map(summary.set_index("group")["n_cells"])
    # Counts may have been normalised to another sum since, or over other genes.
    renormalised = params["normalize"] or expression.normalized
    if "groupby" not in params:
        if not renormalised:
            _compare_over(result, expression, markers[sizes == adata.n_obs], np.arange(adata.n_obs))
    elif params["groupby"] in adata.obs.columns:
        labels = take_labels(adata, params["groupby"])
        whole = sizes == markers["group"].map(dict(zip(labels.names, labels.sizes, strict=True)))
        column = "pct_nz_group" if renormalised else "mean"
        _compare(result, expression, markers[whole], labels, column)
    if expression.normalized and len(expression.var) < shape[1]:
        options.logger.warning(
            "Genes were dropped since the fit: counts are normalised over the %s that are left.",
            f"{len(expression.var):,}",
        )
    return expression, positions


def current_positions(result: Result, genes: pd.DataFrame, among: pd.Index) -> Ints:
    """Where the genes of a table are now, from their `names` and their `position` in the fit."""
    names, positions = genes["names"].to_numpy(object), genes["position"].to_numpy(np.int64)
    # Positions tell genes of one name apart, so long as the genes have not moved.
    if (positions < len(among)).all() and (among[positions].to_numpy(object) == names).all():
        return positions
    single = ~among.duplicated(keep=False)
    places = among[single].get_indexer(names)
    # Of two genes with one name, the one that is left cannot be told from the other.
    lost = (places < 0) | (genes.groupby("names")["position"].transform("nunique") > 1).to_numpy()
    if lost.any():
        raise result.stale(
            f"its genes {options.listing(dict.fromkeys(names[lost]))} were dropped, renamed, or "
            "moved among others of the same name"
        )
    return np.flatnonzero(single)[places]


def _normalisation(result: Result) -> tuple[bool | str, str | None]:
    """`normalize` and `known_scale`. Counts may have been normalised in place since the fit."""
    params = result.params
    normalize = "auto" if params["normalize_auto"] else bool(params["normalize"])
    return normalize, None if params["normalize"] else str(params["scale"])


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


def _compare_over(
    result: Result, expression: Expression, markers: pd.DataFrame, rows: Ints
) -> None:
    """For continuous targets, whose means run over all their cells."""
    codes = np.full(expression.matrix.shape[0], -1)
    codes[rows] = 0
    _compare(result, expression, markers.assign(group=""), Labels([""], codes), "mean")


def _compare(
    result: Result, expression: Expression, markers: pd.DataFrame, labels: Labels, column: str
) -> None:
    """Hold the markers to their stored `mean` or `pct_nz_group`, in one pass."""
    if markers.empty:
        return
    genes, columns = np.unique(markers["position"], return_inverse=True)
    cells, groups = np.flatnonzero(labels.codes >= 0), pd.Index(labels.names)
    matrix = expression.matrix.take_rows(cells).take_genes(genes)
    moments = matrix.moments(labels.codes[cells], len(groups))
    rows = groups.get_indexer(markers["group"])
    tallies, size = moments.counts, np.ones(len(genes))
    if column == "mean":
        tallies, size = moments.sums, np.maximum(moments.highs, -moments.lows)
    errors = tallies[rows, columns] / moments.sizes[rows].clip(1) - markers[column].to_numpy()
    if not (np.abs(errors) <= 1e-5 * size[columns]).all():
        raise _changed(result)


def _changed(result: Result) -> ValueError:
    fitted = " from log1p of counts per 10,000" * bool(result.params["normalize"])
    return result.stale(f"the values of the matrix have changed{fitted}")
