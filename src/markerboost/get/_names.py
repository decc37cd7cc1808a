"""Gene symbols for the genes of a table."""

import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.expression import frame, with_text_names
from .._inputs.genes import gene_names
from .._results.positions import current_positions
from .._types import Array


def named(
    adata: AnnData, result: _results.Result, table: pd.DataFrame, gene_symbols: str | None
) -> pd.DataFrame:
    """The table as users get it: without positions, which go stale, and with symbols if wanted."""
    gene_symbols = column_name(gene_symbols, "var")
    if gene_symbols in set(table) - {"names", "position", "alternative_position"}:
        raise ValueError(
            f"The table has a column {gene_symbols!r} of its own. Rename that column of adata.var."
        )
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
        raise _checks.unknown(column, known, "adata.var column")
    var = with_text_names(next(frame(table) for table in tables if column in table.columns))
    genes = pd.DataFrame({"names": names, "position": positions})
    positions = current_positions(result, genes, var.index)
    return gene_names(var.iloc[positions], column).to_numpy(object)
