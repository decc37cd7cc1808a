"""Whether the data of a stored fit are still there, and where its genes are now."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._inputs import options
from .._inputs.cells import Labels, take_labels
from .._inputs.expression import Expression, take_expression
from .._inputs.request import Request
from .._matrix import Moments
from .._types import Floats, Ints
from .store import Result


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


def marker_means(
    adata: AnnData, result: Result, markers: pd.DataFrame, by: Labels
) -> tuple[Floats, Floats | None]:
    """Means and detected fractions in the fitted matrix: the labels that have cells × `markers`.

    Cells and genes are taken as they are now, and the values are checked in the groups that still
    have all their cells. Values with a sign have no fractions.
    """
    params, shape = result.params, result.stored["shape"]
    normalize, scale = normalisation(result)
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
    tally = _tally(expression, markers, by)
    if "groupby" not in params:
        if not renormalised:
            _compare_over(result, expression, markers[sizes == adata.n_obs], np.arange(adata.n_obs))
    elif params["groupby"] in adata.obs.columns:
        labels = take_labels(adata, params["groupby"])
        whole = sizes == markers["group"].map(dict(zip(labels.names, labels.sizes, strict=True)))
        column = "pct_nz_group" if renormalised else "mean"
        # One pass serves both ends if the cells are grouped as in the fit.
        same = labels.names == by.names and np.array_equal(labels.codes, by.codes)
        _compare(result, expression, markers[whole], labels, column, tally if same else None)
    if expression.normalized and len(expression.var) < shape[1]:
        options.logger.warning(
            "Genes were dropped since the fit: counts are normalised over the %s that are left.",
            f"{len(expression.var):,}",
        )
    genes, moments = tally
    rows, columns = np.flatnonzero(moments.sizes)[:, None], genes.searchsorted(positions)
    means, fractions = (
        t[rows, columns] / moments.sizes[rows] for t in (moments.sums, moments.counts)
    )
    return means, None if expression.scale == "signed" else fractions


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


def normalisation(result: Result) -> tuple[bool | str, str | None]:
    """`normalize` and `known_scale`. Counts may have been normalised in place since the fit."""
    params = result.params
    normalize = "auto" if params["normalize_auto"] else bool(params["normalize"])
    return normalize, None if params["normalize"] else str(params["scale"])


def _compare_over(
    result: Result, expression: Expression, markers: pd.DataFrame, rows: Ints
) -> None:
    """For continuous targets, whose means run over all their cells."""
    codes = np.full(expression.matrix.shape[0], -1)
    codes[rows] = 0
    _compare(result, expression, markers.assign(group=""), Labels([""], codes), "mean")


def _tally(expression: Expression, markers: pd.DataFrame, labels: Labels) -> tuple[Ints, Moments]:
    """The distinct genes among the markers, and their moments by label, in one pass."""
    genes, cells = np.unique(markers["position"]), np.flatnonzero(labels.codes >= 0)
    matrix = expression.matrix.take_rows(cells).take_genes(genes)
    return genes, matrix.moments(labels.codes[cells], len(labels.names))


def _compare(
    result: Result, expression: Expression, markers: pd.DataFrame, labels: Labels, column: str,
    at_hand: tuple[Ints, Moments] | None = None,
) -> None:  # fmt: skip
    """Hold the markers to their stored `mean` or `pct_nz_group`."""
    if markers.empty:
        return
    genes, moments = at_hand or _tally(expression, markers, labels)
    rows = pd.Index(labels.names).get_indexer(markers["group"])
    columns = genes.searchsorted(markers["position"])
    tallies, size = moments.counts, np.ones(len(genes))
    if column == "mean":
        tallies, size = moments.sums, np.maximum(moments.highs, -moments.lows)
    errors = tallies[rows, columns] / moments.sizes[rows].clip(1) - markers[column].to_numpy()
    if not (np.abs(errors) <= 1e-5 * size[columns]).all():
        raise _changed(result)


def _changed(result: Result) -> ValueError:
    fitted = " from log1p of counts per 10,000" * bool(result.params["normalize"])
    return result.stale(f"the values of the matrix have changed{fitted}")
