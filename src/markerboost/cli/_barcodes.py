"""Columns for `obs` from a table with a row per barcode, as Cell Ranger and Loupe write it."""

import re
from collections.abc import Collection
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from natsort import natsorted

from .._inputs.table_files import read_table
from .._types import Ints
from ._messages import note
from ._write import unescaped

# Cell Ranger ends each barcode with the number of its well. Other tools drop a lone "-1".
_FIRST_WELL = r"[-.]1$"
_AS_FLOAT = r"-?\d+\.0+|-?\d\.\d+[eE]\+\d\d"
_AXIS = re.compile(r"(?:X_)?(umap|t-?sne)[-_ ]?([12])", re.IGNORECASE)


def add_columns(adata: AnnData, path: Path, quantities: Collection[str]) -> None:
    """Columns are labels, except for `quantities` that hold numbers, and an embedding's axes."""
    table = read_table(path).map(unescaped).astype("str").dropna(how="all")
    cells = adata.obs_names.astype(str).str.replace(_FIRST_WELL, "", regex=True)
    barcodes = _barcode_column(table, cells, path)
    table = table.drop_duplicates().dropna(subset=barcodes)
    rows = _rows(table.pop(barcodes), cells, path)
    axes: dict[str, dict[str, np.ndarray]] = {}
    for name, column in table.items():
        if axis := _AXIS.fullmatch(name):
            values = _numbers(column, path).array.take(rows, allow_fill=True)
            axes.setdefault(f"X_{axis[1].lower().replace('-', '')}", {})[axis[2]] = values
            continue
        if name in adata.obs:
            note(f"{path} replaces the column {name!r} of the data.")
            adata.uns.pop(f"{name}_colors", None)
        values = (
            _numbers(column, path).array
            if name in quantities and _is_numeric(column)
            else _labels(column)
        )
        adata.obs[name] = values.take(rows, allow_fill=True)
    for key, columns in axes.items():
        if len(columns) == 2:
            adata.obsm[key] = np.column_stack([columns["1"], columns["2"]])


def _barcode_column(table: pd.DataFrame, cells: pd.Index, path: Path) -> str:
    """The first of the columns that name the most cells."""
    if table.shape[1] < 2 or table.empty:
        raise ValueError(
            f"{path} needs a header, a column of barcodes and a column of labels. "
            "Of a workbook, only the first sheet is read."
        )
    stripped = table.apply(lambda column: column.str.replace(_FIRST_WELL, "", regex=True))
    found = stripped.apply(lambda column: cells.isin(column).sum())
    name = found.idxmax()
    # Two samples share a few barcodes by chance.
    if found[name] < min(len(cells), stripped[name].nunique()) / 2 or not found[name]:
        raise ValueError(
            f"Only {found[name]:,} of the {len(table):,} rows of {path} name a cell of the data, "
            f"whose barcodes look like {cells[0]!r}. Is it the table of another sample?"
        )
    if re.sub(_FIRST_WELL, "", name) in cells:
        raise ValueError(f"{path} has no header that names every column, the barcodes included.")
    return name


def _rows(barcodes: pd.Series, cells: pd.Index, path: Path) -> Ints:
    """The row of the table for each cell, or -1."""
    names = pd.Index(barcodes.str.replace(_FIRST_WELL, "", regex=True))
    if names.has_duplicates:
        twice = barcodes[names == names[names.duplicated()][0]]
        raise ValueError(
            f"Rows {twice.index[0]} and {twice.index[1]} of {path} differ, but are both about "
            f"{twice.iloc[0]!r}."
        )
    if cells.has_duplicates:
        raise ValueError(
            f"Several cells of the data are named {cells[cells.duplicated()][0]!r}, so {path} "
            "cannot tell them apart."
        )
    rows = names.get_indexer(cells)
    if absent := np.count_nonzero(rows < 0):
        note(f"{absent:,} of {len(cells):,} cells are not in {path}, and get nothing from it.")
    if foreign := len(names) - np.count_nonzero(rows >= 0):
        note(f"{foreign:,} barcodes of {path} are not in the data.")
    return rows


def _labels(column: pd.Series) -> pd.Categorical:
    # pandas writes whole numbers as 1.0 if any is missing, and NumPy writes them as 1.00e+00.
    texts = column.dropna()
    if texts.str.fullmatch(_AS_FLOAT).all() and (texts.astype(float) % 1 == 0).all():
        column = column.map(lambda text: f"{Decimal(text):.0f}", na_action="ignore")
    return pd.Categorical(column, natsorted(column.dropna().unique()))


def _is_numeric(column: pd.Series) -> bool:
    """Also if some are written oddly, as with a decimal comma: they must not pass for levels."""
    texts = column.dropna()
    fractions = texts.str.fullmatch(r"[-+]?[\d ,]*[.,]\d+(e[-+]?\d+)?", case=False)
    return texts.str.fullmatch(r"[-+]?\d+").all() or fractions.any()


def _numbers(column: pd.Series, path: Path) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    for row, text in column[numbers.isna()].dropna().items():
        raise ValueError(
            f"Row {row} of {path} has {text!r} as {column.name!r}. Write numbers like 1234.5."
        )
    return numbers
