"""Genes by name and by mask. Everything behind this module works by position."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._types import Array, Bools, Ints
from .accessors import column_name
from .cells import find_names
from .expression import as_text, frame

_SYMBOL_COLUMN = re.compile(
    r"(feature|gene|hgnc|mgi)[_. ]?(name|symbol)s?|symbols?|_index|features"
)
_ID = re.compile(r"\d+|[A-Z]*ENS[A-Z]*\d+(\.\d+)?|FBgn\d+|WBGene\d+|AT[1-5CM]G\d+")


def symbol_column(var: pd.DataFrame) -> str | None:
    """The column with the genes' symbols, if their names are mere numbers or IDs."""

    def are_ids(names: Any) -> bool:
        sample = names[:: len(names) // 50 + 1]
        return 2 * sum(bool(_ID.fullmatch(str(name))) for name in sample) > len(sample)

    columns = [c for c in var.columns if _SYMBOL_COLUMN.fullmatch(str(c).lower())]
    if not columns or not are_ids(var.index):
        return None
    texts = [c for c in columns if var[c].dtype.kind not in "biuf"]
    # Most genes of some annotations have no symbol, and stand under their ID there too.
    return min(texts, key=lambda column: are_ids(var[column].to_numpy()), default=None)


def find_genes(wanted: Any, var: pd.DataFrame, column: Any = None) -> Ints:
    """The positions of one or several genes, each once.

    Symbols serve as names too: those of a `column`, or any that stand beside IDs.
    """
    column = symbol_column(var) if column is None else column
    symbols = cache(partial(gene_names, var, column))
    positions = []
    for name in dict.fromkeys(_checks.as_list(wanted)):
        if not isinstance(name, str):
            raise TypeError(f"Genes are given by name, not as {name!r}.")
        names = var.index if name in var.index else symbols()
        if name not in names:
            raise _checks.unknown(name, var.index.union(names, sort=False), "gene")
        found = np.atleast_1d(np.arange(len(names))[names.get_loc(name)])
        if len(found) > 1:
            remedy = "Call adata.var_names_make_unique() first."
            if names is not var.index:
                remedy = f"Name one of {_checks.listing(var.index[found])}."
            raise ValueError(
                f"The name {name!r} is ambiguous: it could mean the genes at positions "
                f"{' and '.join(map(str, found))}. {remedy}"
            )
        positions.append(found[0])
    return np.array(list(dict.fromkeys(positions)), np.int64)


def missing_genes(wanted: Sequence[Any], var: pd.DataFrame) -> list[str]:
    """The names that `find_genes` would not find."""
    known = {*var.index, *gene_names(var, symbol_column(var))}
    return [name for name in dict.fromkeys(wanted) if isinstance(name, str) and name not in known]


def gene_names(var: pd.DataFrame, column: str | None) -> pd.Index:
    """The names of the genes, or their entries in a column where it has one."""
    if (column := column_name(column, "var")) is None:
        return var.index
    if column not in var.columns:
        raise _checks.unknown(column, var.columns, "adata.var column")
    symbols = var[column].to_numpy(object)
    texts = symbols.astype(str)
    return pd.Index(np.where(pd.isna(symbols) | (texts == ""), var.index, texts))


def match_genes(names: pd.Index, among: pd.Index) -> Ints:
    """The position of each name among others, or -1. Repeated names pair up in order."""
    if names.equals(among):
        return np.arange(len(names))
    if among.is_unique:
        return among.get_indexer(names)
    repeated = among.value_counts().loc[lambda counts: counts > 1]
    here = names.value_counts().reindex(repeated.index).dropna()
    for name in here.index[here != repeated[here.index]]:
        raise ValueError(
            f"The name {name!r} is ambiguous: it could mean the genes at positions "
            f"{' and '.join(map(str, np.flatnonzero(among == name)))}. Make the names unique."
        )

    def numbered(index: pd.Index) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([index, index.to_series().groupby(level=0).cumcount()])

    return numbered(among).get_indexer(numbered(names))


def match_in(names: pd.Index, var: pd.DataFrame) -> Ints:
    """The same among the genes of `var`. A `.raw` from Seurat has their names in a column."""
    places = match_genes(names, var.index)
    if (places < 0).all() and (column := symbol_column(var)):
        return first_places(names, gene_names(var, column))
    return places


def first_places(names: Any, among: pd.Index) -> Ints:
    """Where each name first stands among others, or -1."""
    firsts = np.flatnonzero(~among.duplicated())
    return np.append(firsts, -1)[among[firsts].get_indexer(names)]


def take_mask(adata: AnnData, mask_var: Any, var: pd.DataFrame) -> Bools:
    """Which genes of `var` may be chosen. A mask over `adata.var` also serves for `.raw`."""
    if mask_var is None:
        return np.ones(len(var), bool)
    if isinstance(mask_var, str):
        owner = next(
            (table for table in (frame(adata.var), var) if mask_var in table.columns), None
        )
        if owner is None:
            raise _checks.unknown(mask_var, {*var.columns, *adata.var.columns}, "adata.var column")
        mask_var = owner[mask_var]
    mask: Array = np.asarray(mask_var)
    if mask.ndim != 1 or pd.api.types.infer_dtype(mask, skipna=False) != "boolean":
        raise ValueError(
            "mask_var must be True or False for each gene, or name such a column of adata.var. "
            "For a list of genes, pass adata.var_names.isin(genes)."
        )
    if isinstance(mask_var, pd.Series) and pd.api.types.is_string_dtype(mask_var.index):
        names = as_text(mask_var.index)
    elif len(mask) in (len(var), adata.n_vars):
        names = as_text(adata.var_names) if len(mask) == adata.n_vars else var.index
    else:
        raise ValueError(f"mask_var has {len(mask):,} entries for {len(var):,} genes.")
    allowed = np.zeros(len(var) + 1, bool)
    allowed[match_in(names, var)[mask.astype(bool)]] = True
    if not allowed[:-1].any():
        raise ValueError("mask_var excludes every gene.")
    return allowed[:-1]


def take_mandatory_genes(
    genes: Any, groups: Sequence[str], var: pd.DataFrame, allowed: Bools
) -> dict[str, Ints]:
    """Positions by group, from one list for all groups or a dict of lists."""

    def find(names: Any) -> Ints:
        positions = find_genes([] if names is None else names, var)
        if not allowed[positions].all():
            barred = var.index[positions[~allowed[positions]]]
            raise ValueError(f"mask_var excludes the mandatory genes {_checks.listing(barred)}.")
        return positions

    if not isinstance(genes, Mapping):
        return dict.fromkeys(groups, find(genes))
    given = {groups[find_names([group], groups)[0]]: find(names) for group, names in genes.items()}
    return dict.fromkeys(groups, find(None)) | given
