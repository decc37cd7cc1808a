"""Labels for new cells."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.cells import as_labels, obs_column
from .._inputs.genes import gene_names, symbol_column
from .._inputs.matching import find_in_query
from .._inputs.scale import check_totals, take_query
from .._matrix.threads import serial_blas
from .._methods.annotation.decisions import Decisions, confused_pairs
from .._methods.annotation.labelling import Status
from .._methods.annotation.query import Annotation, Query, fewest_genes
from .._types import Ints
from ._fit import copied


@serial_blas()
def annotate(
    query: AnnData,
    model: _results.MarkerModel,
    *,
    adapt: bool = True,
    strictness: float = 1.0,
    gene_symbols: str | None = None,
    gene_map: Mapping[str, str] | pd.Series | pd.DataFrame | str | os.PathLike[str] | None = None,
    majority_by: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    key_added: str = "markerboost_label",
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Label cells with a model from `get.model` or `load_model`.

    Genes are matched by symbol or ID, and the model uses the best of those that the query has. It
    writes these columns of `obs`:

    - `key_added`: the label, or a missing value;
    - `key_added + "_best"`: the likeliest group, which is never missing;
    - `key_added + "_confidence"`: its probability;
    - `key_added + "_status"`: `"assigned"`, or why there is no label: `"unknown type"`,
      `"too few counts"` or `"mixture"`;
    - `key_added + "_population"`: for cells of unknown types, their row of `get.populations_df`;
    - `key_added + "_branch"`, if the model has a hierarchy: the label if it is sure, or else the
      smallest branch that is.

    All probabilities are in `obsm[key_added]`, in the order of `uns[key_added]["groups"]`.

    Parameters
    ----------
    query
        For a model of log values: counts or log values, which are brought to its scale on the fly.
        For any other model: values that were processed as its training data were.
    model
        The classifier.
    adapt
        Learn from the query as a whole: follow its shift from the training data, look for
        populations that those lacked, and ignore genes that a join filled with zeros. If false,
        each cell is scored alone.
    strictness
        How readily a cell is left without a label. 0 labels every cell, and 2 halves the evidence
        that is needed.
    gene_symbols
        A column of `var` to match by. By default `var_names` and all columns of names are tried.
    gene_map
        Aliases or orthologues: pairs of a name in the query and one in the model, either way round.
        A dict, a Series, or a table or its path. Of its columns, the two that match most are used.
    majority_by
        A column of `obs` with clusters. Each cell then gets its cluster's commonest label, which
        may be none, and as its confidence the share of the cluster that has that label.
    layer, use_raw
        Use a layer, or `.raw`, in place of `query.X`.
    normalize
        For a model of log values: true if the query holds counts, false if it holds logarithms.
        `"auto"` looks. A model of z-scores needs false.
    key_added, copy, n_jobs
        As in `tl.allboost`.
    """
    _results.check_annotation_key(query, key_added)
    if not isinstance(model, _results.MarkerModel):
        raise TypeError(
            f"model must come from get.model or load_model, not be a {type(model).__name__}."
        )
    adapt = _checks.flag("adapt", adapt)
    strictness = _checks.number("strictness", strictness, least=0)
    copy = _checks.flag("copy", copy)
    clusters = None if majority_by is None else as_labels(obs_column(query, majority_by)).codes
    expression = take_query(query, model.scale, layer, use_raw, normalize, n_jobs)
    places = _find_genes(model, expression.var, gene_symbols, gene_map)
    if normalize == "auto":
        check_totals(expression.matrix, model.scale, model.reference.shares, places)

    cells = Query(
        reference=model.reference,
        scale=model.scale,
        matrix=expression.matrix,
        places=places,
        strictness=strictness,
    )
    annotation = cells.label() if adapt else cells.label_alone()
    labels = Decisions.of(annotation.calls)
    if clusters is not None:
        labels = labels.by_majority(clusters)
    record = {
        "adapt": adapt,
        "strictness": strictness,
        "majority_by": column_name(majority_by, "obs"),
        "shift": annotation.shift,
        **_account_for_genes(model, places, annotation),
    }
    query = copied(query) if copy else query
    shown = symbol_column(expression.var) if gene_symbols is None else gene_symbols
    names = gene_names(expression.var, shown).to_numpy(object)
    _results.write_annotation(
        query, key_added, model, annotation, labels, gene_names=names, record=record
    )
    _announce(query, key_added, labels)
    return query if copy else None


def _find_genes(
    model: _results.MarkerModel, var: pd.DataFrame, gene_symbols: str | None, gene_map: Any
) -> Ints:
    places = find_in_query(
        model.all_genes,
        var,
        second=model.second_names,
        gene_symbols=gene_symbols,
        gene_map=gene_map,
    )
    found = np.count_nonzero(places[model.reference.genes] >= 0)
    if found < (fewest := fewest_genes(model.reference)):
        raise ValueError(
            f"The query has only {found} of the model's {len(model.genes):,} genes; {fewest} are "
            f"needed. The model has names such as {_checks.listing(model.genes[:3])}, the query "
            f"{_checks.listing(var.index[:3])}. If they name the same genes, pass gene_map."
        )
    return places


def _account_for_genes(
    model: _results.MarkerModel, places: Ints, annotation: Annotation
) -> dict[str, Any]:
    """Say what the query lacks, and what that costs."""
    classifier, present = model.reference.classifier, annotation.present
    genes, groups = np.array(model.genes, object), np.array(model.groups, object)
    pairs = groups[confused_pairs(classifier.take_genes(classifier.genes_to_use(present)))]
    if len(filled := genes[~present & (places[model.reference.genes] >= 0)]):
        _checks.logger.warning(
            "%s of the model's genes are zero throughout the query or a part of it, as after an "
            "outer join. They are taken as not measured there: %s.",
            f"{len(filled):,}",
            _checks.listing(filled, 5),
        )
    if not present[: classifier.n_core].all():
        confused = "; ".join(f"{first!r} from {second!r}" for first, second in pairs[:12])
        _checks.logger.warning(
            "The query has %s of the model's %s genes.%s",
            f"{present.sum():,}",
            f"{len(genes):,}",
            confused
            and f" They cannot tell {confused}" + (" and more." if pairs[12:].size else "."),
        )
    return {
        "n_genes_found": int(present.sum()),
        "missing_genes": genes[~present].tolist(),
        "confused": {"group": pairs[:, 0].copy(), "other": pairs[:, 1].copy()},
    }


def _announce(query: AnnData, key: str, labels: Decisions) -> None:
    unknown = labels.status == Status.UNKNOWN_TYPE
    if not (labels.status == Status.ASSIGNED).any():
        cause = "none is of a type that the model knows. Is the query from another tissue?"
        _checks.logger.warning(
            "No cell got a label: %s", cause if unknown.any() else f"see obs[{key + '_status'!r}]."
        )
    elif count := len(obs_column(query, f"{key}_population").cat.categories):
        _checks.logger.warning(
            "%s cells are of types that the model lacks. get.populations_df describes %s.",
            f"{unknown.sum():,}",
            "their population" if count == 1 else f"{count} populations",
        )
