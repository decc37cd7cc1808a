"""The markers of a stored result in the cells as they are now, for the dot plot."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._inputs.cells import Labels, take_labels
from .._inputs.expression import take_expression
from .._solvers.groups import label_moments
from .._types import Floats
from .positions import current_positions
from .store import Result
from .unchanged import changed, check_means


def marker_means(
    adata: AnnData, result: Result, markers: pd.DataFrame, by: Labels
) -> tuple[Floats, Floats | None]:
    """Means and detected fractions in the fitted matrix: the labels that have cells × `markers`.

    The values are checked in the groups that still have all their cells. Values with a sign have
    no fractions.
    """
    params = result.params
    normalize, scale = result.normalisation()
    expression = take_expression(
        adata, params["layer"], bool(params["use_raw"]), normalize, None, scale
    )
    positions = current_positions(result, markers, expression.var.index)
    # Some of the cells or genes may lack negative or large values, but none can have gained them.
    kinds = ["log", "linear", "signed"]
    if kinds.index(expression.scale) > kinds.index(params["scale"]):
        raise changed(result)
    genes, columns = np.unique(positions, return_inverse=True)
    matrix = expression.matrix.take_genes(genes)
    moments = label_moments(matrix, by.codes, len(by.names))

    # Counts may have been normalised to another sum since, or over other genes.
    renormalised = params["normalize"] or expression.normalized
    if (labels := _fitted_labels(adata, result)) and ("groupby" in params or not renormalised):
        # One pass serves both ends if the cells are grouped as in the fit.
        same = labels.names == by.names and np.array_equal(labels.codes, by.codes)
        found = moments if same else label_moments(matrix, labels.codes, len(labels.names))
        rows = np.zeros(len(markers), np.int64)  # continuous targets share the one label
        if "groupby" in params:
            rows = pd.Index(labels.names).get_indexer(markers["group"])
        sizes = markers["group"].map(result.table("summary").set_index("group")["n_cells"])
        whole = (rows >= 0) & (sizes == found.sizes[rows]).to_numpy()
        rows, places = rows[whole], columns[whole]
        if renormalised:
            fractions = found.counts[rows, places] / found.sizes[rows]
            check_means(result, fractions, markers["pct_nz_group"][whole], 1.0)
        else:
            means = found.sums[rows, places] / found.sizes[rows]
            largest = np.maximum(found.highs, -found.lows)[places]
            check_means(result, means, markers["mean"][whole], largest)
    if expression.normalized and len(expression.var) < result.stored["shape"][1]:
        _checks.logger.warning(
            "Genes were dropped since the fit: counts are normalised over the %s that are left.",
            f"{len(expression.var):,}",
        )
    filled = np.flatnonzero(moments.sizes)[:, None]
    means = moments.sums[filled, columns] / moments.sizes[filled]
    fractions = moments.counts[filled, columns] / moments.sizes[filled]
    return means, None if params["scale"] == "signed" else fractions


def _fitted_labels(adata: AnnData, result: Result) -> Labels | None:
    if "groupby" not in result.params:
        return Labels([""], np.zeros(adata.n_obs, np.int64))
    groupby = result.params["groupby"]
    return take_labels(adata, groupby) if groupby in adata.obs.columns else None
