"""Tables as CSV and as a workbook, in forms that a spreadsheet leaves as they are."""

import io
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

from ._messages import note

SHEET_ROWS = 2**20
# What a spreadsheet would evaluate. A plain number, such as the label -1, is safe.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@].", re.DOTALL)


def _escaped(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unescaped(value: Any) -> Any:
    """So that a command reads back the names in another's CSV file."""
    escaped = isinstance(value, str) and value.startswith("'") and _FORMULA.match(value[1:])
    return value[1:] if escaped else value


def csv(table: pd.DataFrame, path: Path) -> None:
    # By position, since a group may be named like another column.
    safe = table.set_axis(range(table.shape[1]), axis=1)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_escaped)
    safe.to_csv(path, index=False, header=list(map(_escaped, table.columns)), float_format="%.8g")


def workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        # The text format keeps MARCH1 from becoming a date when its cell is edited.
        text = book.add_format({"num_format": "@"})
        bold = book.add_format({"num_format": "@", "bold": True})
        for name, table in tables.items():
            if len(table) >= SHEET_ROWS:
                note(f"The {len(table):,} rows of {name}.csv are too many for the workbook.")
                continue
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for column, (title, values) in enumerate(table.items()):
                sheet.write_string(0, column, title, bold)
                width = len(title)
                for row, value in enumerate(values.tolist(), 1):
                    if isinstance(value, bool):
                        sheet.write_boolean(row, column, value)
                    elif isinstance(value, int | float) and math.isfinite(value):
                        sheet.write_number(row, column, value)
                    elif not pd.isna(value) and value != "":
                        sheet.write_string(row, column, str(value), text)
                        width = max(width, len(str(value)))
                sheet.set_column(column, column, min(max(width, 9) + 2, 120))
    path.write_bytes(content.getvalue())
