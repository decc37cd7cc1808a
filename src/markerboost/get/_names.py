"""Gene symbols for the genes of a table."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._inputs.expression import frame, with_text_names
from .._inputs.genes import gene_names, symbol_column
from .._results.positions import current_positions
from .._types import Array


def shown_column(adata: AnnData, result: _results.Result, gene_symbols: Any) -> str | None:
    """The column of `var` that genes are shown by. Where their names are IDs, there is one."""
    if gene_symbols is not None:
        return column_name(gene_symbols, "var")
    var = _gene_tables(adata, result)[0]
    return symbol_column(frame(var))


def named(
    adata: AnnData, result: _results.Result, table: pd.DataFrame, gene_symbols: str | None
) -> pd.DataFrame:
    """The table as users get it: without positions, which go stale, and with symbols if wanted."""
    is_asked_for = gene_symbols is not None
    gene_symbols = shown_column(adata, result, gene_symbols)
    if gene_symbols in set(table) - {"names", "position", "alternative_position"}:
        raise ValueError(
            f"The table has a column {gene_symbols!r} of its own. Rename that column of adata.var."
        )
    for names, prefix in (("names", ""), ("alternative", "alternative_")):
        if names not in table:
            continue
        positions = table.pop(f"{prefix}position").to_numpy()
        if gene_symbols is not None:
            genes = pd.DataFrame({"names": table[names].to_numpy(object), "position": positions})
            table[prefix + gene_symbols] = _symbols(
                adata, result, genes, gene_symbols, is_asked_for
            )
    return table


def _gene_tables(adata: AnnData, result: _results.Result) -> list[Any]:
    """That of the fitted matrix first."""
    tables = [adata.var] if adata.raw is None else [adata.var, adata.raw.var]
    return tables[::-1] if result.params["use_raw"] else tables


def _symbols(
    adata: AnnData, result: _results.Result, genes: pd.DataFrame, column: str, must_exist: bool
) -> Array:
    """The genes' entries in a column of `var`, or their names where it has none."""
    tables = _gene_tables(adata, result)
    known = {name for table in tables for name in table.columns}
    if column not in known:
        raise _checks.unknown(column, known, "adata.var column")
    var = with_text_names(next(frame(table) for table in tables if column in table.columns))
    symbols = genes["names"].to_numpy(object, copy=True)
    # A table can be read after its genes were dropped, so symbols that nobody asked for may lack.
    there = must_exist | genes["names"].isin(var.index).to_numpy()
    positions = current_positions(result, genes[there], var.index)
    symbols[there] = gene_names(var.iloc[positions], column)
    return symbols
