"""What it takes to repeat a stored fit, and to know that its data are still there."""

from typing import Any

import numpy as np
from anndata import AnnData

from .._inputs.expression import locate
from .._inputs.request import Request, take_request
from .store import Result


def arguments(adata: AnnData, result: Result) -> dict[str, Any]:
    """The arguments of the fit, with groups under the names that they have now."""
    params, markers = dict(result.params), result.table("markers")
    var = locate(adata, params["layer"], bool(params["use_raw"]))[2]
    genes = result.table("panel") if "panel" in result.stored else markers
    positions = genes["position"].to_numpy()
    if len(var) != result.stored["shape"][1] or (var.index[positions] != genes["names"]).any():
        raise result.stale("genes were dropped, renamed or reordered")
    if adata.n_obs != result.stored["shape"][0]:
        raise result.stale("cells were added or dropped")

    def now(names: Any) -> list[str]:
        return [result.renames.get(name, str(name)) for name in names]

    for name in ("groups", "reference"):
        if not isinstance(params.get(name), str | None):
            params[name] = now(params[name])
    mandatory: dict[str, list[str]] = {}
    for group, gene in zip(now(params["mandatory_groups"]), params["mandatory_genes"], strict=True):
        mandatory.setdefault(group, []).append(str(gene))
    # Counts that were normalised on the fly may have been normalised in place since.
    normalize = "auto" if params["normalize_auto"] else bool(params["normalize"])
    params["known_scale"] = None if params["normalize"] else params["scale"]
    return params | {"mandatory_genes": mandatory, "normalize": normalize, "replayed": True}


def stored_request(adata: AnnData, result: Result, n_jobs: int | None) -> Request:
    """The request of a stored fit or panel, if `adata` still holds what was fitted."""
    request = take_request(adata, arguments(adata, result) | {"n_jobs": n_jobs}, fit_all=False)
    check_data(result, request)
    return request


def check_data(result: Result, request: Request) -> None:
    """The markers must have the means that they had in the fit."""
    if request.params["checksum"] != result.params["checksum"]:
        raise result.stale("its covariates or targets have changed")
    markers, names = result.table("markers"), request.targets.names
    for part in request.targets.parts:
        labels = np.zeros(len(part.rows), np.int64) if part.labels is None else part.labels
        label_of = dict(
            zip([names[t] for t in part.targets], part.groups or [0] * len(names), strict=False)
        )
        own = markers[markers["group"].isin(label_of)]
        genes, columns = np.unique(own["position"], return_inverse=True)
        matrix = request.expression.matrix.take_rows(part.rows).take_genes(genes)
        moments = matrix.moments(labels, int(labels.max()) + 1)
        rows = own["group"].map(label_of).to_numpy(np.int64)
        errors = moments.sums[rows, columns] / moments.sizes[rows] - own["mean"].to_numpy()
        if (np.abs(errors) > 1e-5 * np.maximum(moments.highs, -moments.lows)[columns]).any():
            fitted = " from log1p of counts per 10,000" * bool(result.params["normalize"])
            raise result.stale(f"the values of the matrix have changed{fitted}")
