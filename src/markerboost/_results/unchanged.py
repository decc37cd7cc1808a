"""Whether the data of a stored fit are still there."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._inputs.dataset import Inputs
from .._methods.signatures import SideMeans
from .._solvers.block_sums import BlockSums, batches
from .._solvers.covariates import Covariates
from .._types import Ints
from .store import Result


def marker_positions(result: Result) -> Ints:
    """The genes that `check_data` looks at."""
    return np.unique(result.table("markers")["position"])


def check_data(result: Result, inputs: Inputs) -> None:
    """The markers must have the means that they had in the fit.

    One pass, unless the inputs have the moments of `marker_positions`.
    """
    if inputs.params["checksum"] != result.params["checksum"]:
        raise result.stale("the order of the cells, or its covariates or targets have changed")
    markers = result.table("markers")
    rows = markers.groupby("group").indices
    genes = marker_positions(result)
    columns = genes.searchsorted(markers["position"])
    stored = markers["mean"].to_numpy()
    dataset = inputs.dataset.take_genes(genes)
    dataset = replace(dataset, covariates=Covariates.none(len(dataset.labels)))
    contrasts = [contrast for contrast in inputs.fitted if contrast.name in rows]
    if len(contrasts) < len(rows):
        raise result.stale("some of its groups have lost their cells")
    for batch in batches(dataset, contrasts):
        designs = BlockSums(dataset, batch, known=inputs.expression.moments).designs()
        for contrast in batch:
            design, places = designs[contrast.name], columns[rows[contrast.name]]
            means = SideMeans.of(design.stats, design.rows_of(contrast.group), places).means
            largest = np.maximum(design.stats.highs[places], -design.stats.lows[places])
            check_means(result, means, stored[rows[contrast.name]], largest)


def check_means(result: Result, found: Any, stored: Any, largest: Any) -> None:
    """They may differ by the rounding of single precision."""
    if not (np.abs(found - stored) <= 1e-5 * largest).all():
        raise changed(result)


def changed(result: Result) -> ValueError:
    fitted = " from log1p of counts per 10,000" * bool(result.params["normalize"])
    return result.stale(f"the values of the matrix have changed{fitted}")
