"""Tables that users bring, as people and spreadsheets save them."""

import csv
import gzip
import io
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import median_low
from unicodedata import normalize

import pandas as pd

type Row = list[str]

# As R, pandas and spreadsheets write a missing value.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL"]
_MISSING += ["#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"]
# The first wins a tie: commas also join genes within a cell, and are a decimal mark.
_DELIMITERS = "\t;|,"
_SAMPLE_ROWS = 200


def read_table(path: Path) -> pd.DataFrame:
    """A CSV, TSV (perhaps gzipped) or xlsx file's first sheet as stripped text, under its header.

    Empty rows, comments and titles above the header are left out, and so are empty columns
    without a name. The index holds the numbers of the rows in the file, for messages.
    """
    path = path.expanduser()
    cells = _sheet_rows(path) if path.suffix.lower() == ".xlsx" else _text_rows(path)
    rows = {number: row for number, row in enumerate(map(_trimmed, cells), 1) if row}
    if not rows:
        raise ValueError(f"{path} is empty.")
    # A title or a comment is narrower than the table below it, or starts with "#".
    usual = median_low(map(len, islice(rows.values(), _SAMPLE_ROWS)))
    least = max(usual, min(max(map(len, rows.values())), 2))
    wide = [number for number, row in islice(rows.items(), _SAMPLE_ROWS) if len(row) >= least]
    first = next((number for number in wide if not rows[number][0].startswith("# ")), min(rows))
    # R's write.table numbers the rows, and gives that column no place in the header.
    if rows[first][0] == "1" and len(rows.get(first - 1, ())) == len(rows[first]) - 1 > 0:
        first -= 1
        rows[first].insert(0, "")
    header = rows[first]
    body = {number: row for number, row in rows.items() if number > first and row != header}
    for number, row in body.items():
        if len(row) > len(header):
            raise ValueError(
                f"Row {number} of {path} has {len(row)} cells, but the header in row {first} has "
                f"{len(header)}. Name every column, and put quotes around text with a separator."
            )
    for name, count in Counter(filter(None, header)).items():
        if count > 1:
            raise ValueError(f"{path} has {count} columns named {name!r}. Rename one.")
    padded = [row + [""] * (len(header) - len(row)) for row in body.values()]
    table = pd.DataFrame(padded, index=list(body), columns=header, dtype="str")
    table = table.mask(table.isin(_MISSING))
    return table.loc[:, (table.columns != "") | table.notna().any().to_numpy()]


def _trimmed(row: Row) -> Row:
    # Names that look alike must be equal, whatever their spaces and however accents are encoded.
    cells = [normalize("NFC", cell).replace("\xa0", " ").strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _sheet_rows(path: Path) -> list[Row]:
    try:
        sheet = pd.read_excel(path, header=None, dtype=str, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"Cannot read {path} as a workbook: {error}") from error
    return sheet.fillna("").to_numpy().tolist()


def _text_rows(path: Path) -> list[Row]:
    try:
        content = path.read_bytes()
        text = (gzip.decompress(content) if path.suffix == ".gz" else content).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or as xlsx.") from None
    except (EOFError, gzip.BadGzipFile) as error:
        raise ValueError(f"Cannot read {path} as a gzip file: {error}") from error

    def rows(delimiter: str) -> Iterator[Row]:
        lines = io.StringIO(text, newline=None)
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

    def regularity(delimiter: str) -> int:
        """How many rows it splits into one number of cells."""
        widths = Counter(len(row) for row in islice(rows(delimiter), _SAMPLE_ROWS) if len(row) > 1)
        return max(widths.values(), default=0)

    try:
        return list(rows(max(_DELIMITERS, key=regularity)))
    except csv.Error as error:
        raise ValueError(f"Cannot read {path} as a table: {error}") from error
