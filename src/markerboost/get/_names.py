"""Gene symbols for the genes of a table."""

import pandas as pd
from anndata import AnnData

from .. import _results
from .._inputs import options
from .._inputs.expression import frame
from .._inputs.genes import find_genes, gene_names
from .._types import Array


def named(
    adata: AnnData, result: _results.Result, table: pd.DataFrame, gene_symbols: str | None
) -> pd.DataFrame:
    """The table as users get it: without positions, which go stale, and with symbols if wanted."""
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
    var = next(frame(table) for table in tables if column in table.columns)
    # Positions tell genes of one name apart, so long as the genes have not moved.
    if not (positions < len(var)).all() or (var.index[positions] != names).any():
        gone = names[~pd.Index(names).isin(var.index)]
        if len(gone):
            raise ValueError(
                f"The result {result.key!r} is stale: its genes {options.listing(set(gone))} are "
                f"no longer in the var table that holds {column!r}."
            )
        positions = find_genes(names, var)[pd.factorize(names)[0]]
    return gene_names(var.iloc[positions], column).to_numpy(object)
