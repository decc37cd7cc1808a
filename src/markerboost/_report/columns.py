"""The columns of our tables in plain words, for the report and the workbooks."""

import re
import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

import pandas as pd

_GLOSSARY = tomllib.loads((files(__package__) / "columns.toml").read_text(encoding="utf-8"))
_OF_A_LEVEL = re.compile(r"(logfoldchanges|pct_nz_group|pct_nz_reference)_(.*)", re.DOTALL)


class Column(NamedTuple):
    heading: str
    meaning: str
    number_format: str = ""


def describe(name: str, table: str = "all") -> Column | None:
    """None for a column that is named by the user's data."""
    if match := _OF_A_LEVEL.fullmatch(name):
        heading, meaning, number_format = _GLOSSARY["all"][match[1]]
        return Column(f"{heading}: {match[2]}", f"Within {match[2]}. {meaning}", number_format)
    entry = _GLOSSARY.get(table, {}).get(name) or _GLOSSARY["all"].get(name)
    return entry and Column(*entry)


def explained(tables: Mapping[str, pd.DataFrame], gene_symbols: str | None) -> pd.DataFrame:
    """A row for each column of each table."""
    rows = []
    for sheet, table in tables.items():
        # The other columns of a confusion table are groups.
        for name in table.columns[:1] if sheet.endswith("confusion") else table.columns:
            if column := _symbols(name, gene_symbols) or describe(name, sheet):
                rows.append((sheet, name, column.heading, column.meaning))
    return pd.DataFrame(rows, columns=["sheet", "column", "in plain words", "meaning"])


def _symbols(name: str, gene_symbols: str | None) -> Column | None:
    """Such columns are named like `symbol` or `alternative_symbol`, after a column of `var`."""
    if gene_symbols is None or not f"_{name}".endswith(f"_{gene_symbols}"):
        return None
    genes = name.removesuffix(gene_symbols).removesuffix("_") or "names"
    return Column("Symbol", f"The genes of the column {genes} by their symbols.")


def for_display(table: pd.DataFrame, name: str = "all") -> tuple[list[Column], list[list[str]]]:
    """The headings and the cells as text. Columns with nothing in them are left out."""
    columns = []
    texts = []
    for key, values in table.items():
        column = describe(key, name) or Column(key, "")
        cells = [_text(value, column.number_format) for value in values]
        if any(cells):
            columns.append(column)
            texts.append(cells)
    return columns, [list(row) for row in zip(*texts, strict=True)]


def _text(value: Any, number_format: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    return "" if pd.isna(value) else format(value, number_format)
