"""Names for the groups of a stored fit, from a table of known markers."""

from collections.abc import Sequence
from typing import Any

from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.genes import gene_names, symbol_column
from .._inputs.known_markers import as_lists, take_known_markers, with_positions
from .._matrix.threads import serial_blas
from .._methods.naming import gene_weights, score_lists
from .._results.names import tabulate_names
from .._solvers.groups import label_moments
from ._fit import copied


@serial_blas()
def name_groups(
    adata: AnnData,
    known: Any,
    *,
    key: str = "markerboost",
    tissue: str | Sequence[str] | None = None,
    gene_symbols: str | None = None,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Score each group of a stored fit against lists of known markers. Read `get.names_df`.

    A name fits if its markers are higher in the group than in the other groups, and are among the
    group's best genes. All genes count, not just those of the signature. A group that no list
    describes gets no name.

    Parameters
    ----------
    known
        A dict from names to genes, a DataFrame, or the path of a CSV, TSV or xlsx file. A table
        has a column of cell types and one of genes, with one gene in a cell or several. A gene with
        a minus after it, as in `"CD3D-"`, is a negative marker, and so are those in a column of
        negative markers or with a negative `sign`. The files of PanglaoDB, ScType and Azimuth are
        read as they are.
    key
        The `key_added` of the fit. For that of `tl.tree`, the merged labels are named.
    tissue
        Use only the rows with these entries in the table's column of tissues or organs.
    gene_symbols
        A column of `var` to match the genes by. Letter case plays no part.
    copy, n_jobs
        As in `tl.allboost`.
    """
    copy = _checks.flag("copy", copy)
    result = _results.read(adata, key)
    markers = take_known_markers(known, tissue)
    inputs = _results.stored_inputs(adata, result, n_jobs)
    if inputs.labels is None:
        raise ValueError(f"tl.name_groups needs groups, but {key!r} has continuous targets.")
    if len(inputs.labels.names) < 2:
        raise ValueError(f"Names come from comparing groups, but {key!r} has only one.")
    var = inputs.expression.var
    symbols = gene_names(var, column_name(gene_symbols, "var") or symbol_column(var))
    markers = with_positions(markers, var, symbols)

    lists = as_lists(markers, len(var))
    dataset = inputs.dataset
    weights = gene_weights(label_moments(dataset.matrix, dataset.labels, dataset.n_labels))
    places = {name: place for place, name in enumerate(inputs.labels.names)}
    groups = [group for group in result.groups if group in places]
    rows = [places[group] for group in groups]
    table = tabulate_names(groups, markers, weights[rows], score_lists(weights, lists)[rows])

    params = {"n_lists": len(lists.lengths), "n_genes": len(set(markers["position"]) - {-1})}
    adata = copied(adata) if copy else adata
    _results.extend(adata, result, "group_names", params, {"group_names": table})
    return adata if copy else None
