"""A classifier on the genes of a stored result."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.genes import find_genes, gene_names
from .._inputs.panel import MAX_GENES
from .._inputs.scale import measure_scale
from .._matrix.threads import serial_blas
from .._solvers.candidates import FEWEST_CELLS
from .._solvers.classifier import fit_classifier


@serial_blas()
def model(
    adata: AnnData,
    *,
    key: str = "markerboost",
    n_genes: int | None = None,
    gene_symbols: str | None = None,
    n_jobs: int | None = None,
) -> _results.MarkerModel:
    """Fit a small classifier on the genes of stored signatures or of a panel, for `tl.annotate`.

    It is a softmax `gblinear` with a ridge, over all groups of at least two cells, on the matrix
    that was fitted. Covariates play no part in it: a query would have other batches.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    n_genes
        Use only the first few genes of each signature, or of the panel.
    gene_symbols
        A column of `var` to name the model's genes by.
    n_jobs
        Threads; all usable cores by default.
    """
    most = None if n_genes is None else options.whole_number("n_genes", n_genes, least=1)
    result = _results.read(adata, key)
    result.require_groups("get.model")
    if "panel" in result.stored:
        genes = result.table("panel")["position"].to_numpy()[:most]
    else:
        markers = result.table("markers")
        genes = pd.unique(markers.groupby("group").head(most or len(markers))["position"])
    if not len(genes):
        raise ValueError(f"The result {key!r} has no genes to build a model on.")
    if len(genes) > MAX_GENES:
        raise ValueError(
            f"The result {key!r} has {len(genes):,} genes; a model takes {MAX_GENES:,}. "
            "Pass n_genes."
        )
    request = _results.stored_request(adata, result, n_jobs)
    expression, labels = request.expression, request.targets.labels
    names = gene_names(expression.var, gene_symbols)
    find_genes(names[genes], pd.DataFrame(index=names))

    assert labels is not None
    kept = labels.sizes >= FEWEST_CELLS
    if kept.sum() < 2:
        raise ValueError("A model needs two groups of at least two cells.")
    rows = np.flatnonzero(np.append(kept, False)[labels.codes])
    matrix = expression.matrix.take_rows(rows)
    classifier = fit_classifier(matrix.take_genes(genes), (kept.cumsum() - 1)[labels.codes[rows]])
    scale = measure_scale(expression._replace(matrix=matrix), names.tolist())
    groups = [name for name, keep in zip(labels.names, kept, strict=True) if keep]
    return _results.MarkerModel(names[genes].tolist(), groups, scale, classifier)
