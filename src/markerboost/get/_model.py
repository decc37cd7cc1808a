"""A classifier on the genes of a stored result."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.genes import find_genes, gene_names
from .._inputs.panel import MAX_GENES
from .._inputs.scale import measure_scale
from .._matrix.threads import serial_blas
from .._methods.classifier import describe_groups, fit_classifier
from .._methods.tiebreakers import find_tiebreakers
from .._solvers.dataset import FEWEST_CELLS


@serial_blas()
def model(
    adata: AnnData,
    *,
    key: str = "markerboost",
    n_genes: int | None = None,
    tiebreakers: bool = True,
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
    tiebreakers
        Where the signatures leave groups confused, add up to two genes for each of these groups,
        chosen as by `tl.panel` within the fit's `mask_var` and covariates. They come last in the
        model's `genes`, and a query may lack them. A panel or `n_genes` is a budget, and gets none.
    gene_symbols
        A column of `var` to name the model's genes by.
    n_jobs
        Threads; all usable cores by default.
    """
    most = None if n_genes is None else _checks.whole_number("n_genes", n_genes, least=1)
    result = _results.read(adata, key)
    budgeted = most is not None or "panel" in result.stored
    tiebreakers = _checks.flag("tiebreakers", tiebreakers) and not budgeted
    result.require_groups("get.model")
    result.refuse_tree("get.model")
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
    inputs = _results.stored_inputs(adata, result, n_jobs)
    expression, labels = inputs.expression, inputs.labels
    names = gene_names(expression.var, gene_symbols)
    repeated = names.duplicated(keep=False)
    # Raises for a name that is ambiguous.
    find_genes(names[genes[repeated[genes]]], pd.DataFrame(index=names))

    assert labels is not None
    kept = labels.sizes >= FEWEST_CELLS
    if kept.sum() < 2:
        raise ValueError("A model needs two groups of at least two cells.")
    rows = np.flatnonzero(np.append(kept, False)[labels.codes])
    matrix, codes = expression.matrix.take_rows(rows), (kept.cumsum() - 1)[labels.codes[rows]]
    training = describe_groups(matrix.take_genes(genes), codes)
    if tiebreakers:
        # No more than the signatures have, so that these alone are always overlap enough.
        room = min(len(genes), MAX_GENES - len(genes))
        covariates = inputs.dataset.covariates.take_rows(rows)
        allowed = inputs.dataset.allowed & ~repeated
        more = find_tiebreakers(matrix, codes, covariates, genes, training, allowed, room)
        if len(more):
            genes = np.append(genes, more)
            training = describe_groups(matrix.take_genes(genes), codes)
    classifier = fit_classifier(training)
    scale = measure_scale(expression._replace(matrix=matrix), names.tolist())
    groups = [name for name, keep in zip(labels.names, kept, strict=True) if keep]
    return _results.MarkerModel(names[genes].tolist(), groups, scale, classifier)
