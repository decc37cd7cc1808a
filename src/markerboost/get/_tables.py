"""The tables of a fit, whichever solver made it."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.genes import find_genes
from .._types import Array


def markers_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """One row per chosen gene, best first within each group.

    Parameters
    ----------
    group
        One group or several; all by default.
    key
        The `key_added` of the fit.
    gene_symbols
        A column of `var` to add to the table, under its own name.

    Returns
    -------
    `group`, `names`
        The group and the gene.
    `coefficient`
        Per unit of the fitted values.
    `importance`
        The size of the coefficient times the gene's covariance with the standardised target: how
        much the gene does to set the group apart. Rows are sorted by it.
    `step`
        The step at which the gene entered, from 1; 0 for a mandatory gene.
    `logfoldchanges`, `pct_nz_group`, `pct_nz_reference`
        The log2 fold change as scanpy computes it, and the fractions of cells in which the gene
        is detected. NaN for data with negative values and for continuous targets.
    `mandatory`
        Whether the gene was given rather than chosen.
    """
    return _table(adata, _results.read(adata, key), "markers", group, gene_symbols)


def marker_dict(
    adata: AnnData,
    *,
    key: str = "markerboost",
    n_genes: int | None = None,
    gene_symbols: str | None = None,
) -> dict[str, list[str]]:
    """`{group: [genes]}`, best first, ready for `sc.pl.dotplot`.

    `n_genes` keeps the first few of each group, and `gene_symbols` names the genes by a column of
    `var`. An empty signature is an empty list.
    """
    most = None if n_genes is None else options.whole_number("n_genes", n_genes, least=1)
    result = _results.read(adata, key)
    table = _table(adata, result, "markers", None, gene_symbols)
    genes: dict[str, list[str]] = {group: [] for group in result.groups}
    for group, name in zip(table["group"], table[gene_symbols or "names"], strict=True):
        genes[group].append(name)
    return {group: names[:most] for group, names in genes.items()}


def summary_df(adata: AnnData, *, key: str = "markerboost") -> pd.DataFrame:
    """One row per group.

    Returns
    -------
    `group`, `n_cells`, `n_genes`
        The group, its cells, and the genes in its signature.
    `reason`
        Why no gene was chosen, or fewer than `n_genes` asked for. Otherwise empty.
    `n_candidates`
        The genes that passed the filters.
    `n_reference`, `n_left_out`
        The cells that the group was compared with, and those that had no label.
    `alpha`
        The L1 penalty at which the group's path ended; NaN for a fit without one.
    """
    return _results.read(adata, key).table("summary")


def path_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """How each signature grew: one row each time that a coefficient changed.

    The columns are `group`, `step` (from 1), `names`, the `coefficient` after that step, and the
    gene's `rank` in the final signature (from 1). The parameters are those of `markers_df`.
    """
    return _table(adata, _results.read(adata, key), "path", group, gene_symbols)


def alternatives_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """For each chosen gene, the correlated genes that could stand in for it.

    A sparse fit keeps few of several similar genes. Look here for a familiar marker that is
    missing. Stand-ins are sought among the group's 40 strongest candidates and those that came
    second at some step, and are listed from a correlation of 0.2. The parameters are those of
    `markers_df`.

    Returns
    -------
    `group`, `names`, `alternative`
        The group, the chosen gene, and a gene outside the signature.
    `correlation`
        Of the two genes over the fitted cells, after the covariates. Rows are sorted by it.
    `strength`
        The variance of the target that the alternative explains alone, over that which the chosen
        gene explains alone. Near 1, it is as good a marker.
    `fit_retained`
        The same ratio for the whole signature with and without the swap, by least squares.
        Near 1, the swap costs nothing.
    """
    return _table(adata, _results.read(adata, key), "alternatives", group, gene_symbols)


def _table(
    adata: AnnData, result: _results.Result, name: str, group: Any, gene_symbols: str | None
) -> pd.DataFrame:
    table = result.table(name, group)
    for names, prefix in (("names", ""), ("alternative", "alternative_")):
        if names not in table:
            continue
        positions = table.pop(f"{prefix}position").to_numpy()
        if gene_symbols is not None:
            symbols = _symbols(
                adata, result, table[names].to_numpy(object), positions, gene_symbols
            )
            table[prefix + gene_symbols] = symbols
    return table


def _symbols(
    adata: AnnData, result: _results.Result, names: Array, positions: Array, column: str
) -> Array:
    """The genes' entries in a column of `var`, or their names where it has none."""
    tables = [adata.var] if adata.raw is None else [adata.var, adata.raw.var]
    if result.params["use_raw"]:
        tables.reverse()
    known = {name for table in tables for name in table.columns}
    if column not in known:
        raise options.unknown(column, known, "adata.var column")
    var = next(table for table in tables if column in table.columns)
    # Positions tell genes of one name apart, so long as the genes have not moved.
    if not (positions < len(var)).all() or (var.index[positions] != names).any():
        gone = names[~pd.Index(names).isin(var.index)]
        if len(gone):
            raise ValueError(
                f"The result {result.key!r} is stale: its genes {options.listing(set(gone))} are "
                f"no longer in the var table that holds {column!r}."
            )
        positions = find_genes(names, var)[pd.factorize(names)[0]]
    symbols = var[column].iloc[positions].to_numpy(object)
    return np.where(pd.isna(symbols) | (symbols.astype(str) == ""), names, symbols)
