"""Labels for new cells."""

from typing import Literal

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.cells import as_labels, obs_column
from .._inputs.conversion import convert
from .._inputs.expression import take_expression
from .._inputs.genes import gene_names
from .._inputs.query import first_places, match_query
from .._matrix.threads import serial_blas
from .._methods.classifier import classify, majority
from ._fit import copied


@serial_blas()
def annotate(
    query: AnnData,
    model: _results.MarkerModel,
    *,
    gene_symbols: str | None = None,
    majority_by: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    normalize: bool | Literal["auto"] = "auto",
    key_added: str = "markerboost_label",
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Label cells with a model from `get.model` or `load_model`.

    Genes are matched by name, and at least half must be there. A missing gene is inferred from the
    others, never read as zero. A cell that lacks the markers of its likeliest group is left
    unassigned, as are the least typical cells of known types.

    It writes the label, or a missing value, to `obs[key_added]`; the probability of the likeliest
    group to `obs[key_added + "_confidence"]`; and all probabilities to `obsm[key_added]`, in the
    order of `uns[key_added]["groups"]`, which is also where the missing genes are listed.

    Parameters
    ----------
    query
        For a model of log values: counts or log values, which are brought to its scale on the fly.
        For any other model: values that were processed as its training data were.
    model
        The classifier.
    gene_symbols
        A column of `var` to match by, in place of `var_names`.
    majority_by
        A column of `obs` with clusters. Each cell then gets its cluster's commonest label, which
        may be none, and as its confidence the share of the cluster that has that label.
    layer, use_raw
        Use a layer, or `.raw`, in place of `query.X`.
    normalize
        For a model of log values: true if the query holds counts, false if it is on the model's
        scale already. `"auto"` looks. A model of z-scores needs false.
    key_added, copy, n_jobs
        As in `tl.allboost`.
    """
    _results.check_annotation_key(query, key_added)
    if not isinstance(model, _results.MarkerModel):
        raise TypeError(
            f"model must come from get.model or load_model, not be a {type(model).__name__}."
        )
    _checks.one_of("normalize", normalize, ["auto", True, False])
    copy = _checks.flag("copy", copy)
    clusters = None if majority_by is None else as_labels(obs_column(query, majority_by)).codes
    expression = take_expression(query, layer, use_raw, False, n_jobs)
    places = match_query(model.genes, expression.var, gene_symbols)
    everywhere = first_places(model.scale.genes, gene_names(expression.var, gene_symbols))
    matrix, transform = convert(expression, model.scale, everywhere, normalize)

    present = places >= 0
    probabilities, codes = classify(
        model.classifier, matrix.take_genes(places[present]), present, transform
    )
    # Only for unassigned cells is the likeliest group still to be found.
    confidence, unassigned = probabilities[np.arange(len(codes)), codes], np.flatnonzero(codes < 0)
    confidence[unassigned] = probabilities[unassigned].max(axis=1)
    if clusters is not None:
        codes, confidence = majority(codes, confidence, clusters)

    missing = np.array(model.genes)[~present].tolist()
    record = {
        "n_genes_found": int(present.sum()),
        "missing_genes": missing,
        "majority_by": column_name(majority_by, "obs"),
    }
    query = copied(query) if copy else query
    _results.write_annotation(
        query, key_added, model.groups, codes, confidence, probabilities, record
    )
    return query if copy else None
