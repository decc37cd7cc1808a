"""Tables as CSV and as a workbook, and figures, in forms that a spreadsheet leaves as they are."""

import io
import math
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
import xlsxwriter

from ._messages import note

SHEET_ROWS = 2**20
# What a spreadsheet would evaluate. A plain number, such as the label -1, is safe.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@].", re.DOTALL)
_STYLE: Any = {
    # Text stays text, for editing, and journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    # Fitting letters to pixels is slow, and of no use at the resolution of print.
    "text.hinting": "no_hinting",
}


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv(table: pd.DataFrame, path: Path) -> None:
    # By position, since a group may be named like another column.
    safe = table.set_axis(range(table.shape[1]), axis=1)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_inert)
    safe.to_csv(path, index=False, header=list(map(_inert, table.columns)), float_format="%.8g")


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
                sheet.set_column(column, column, min(max(width, 9) + 2, 60))
    path.write_bytes(content.getvalue())


def figure(draw: Callable[[], Any], paths: Iterable[Path], dpi: int = 200) -> Callable[[], None]:
    """Draw a figure, and return what writes its files. That may run on any thread."""
    matplotlib.use("agg")
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.image import imsave

    # In memory first, so that a figure that fails half way leaves no file.
    contents, pixels = {path: io.BytesIO() for path in paths}, {}
    try:
        draw()
        drawn = plt.gcf()
        with plt.rc_context(_STYLE):
            for path, content in contents.items():
                if path.suffix == ".png":
                    drawn.set_dpi(dpi)
                    canvas = FigureCanvasAgg(drawn)
                    canvas.draw()
                    pixels[path] = canvas.buffer_rgba()
                else:
                    drawn.savefig(content, dpi=dpi, format=path.suffix[1:])
    finally:
        plt.close()

    def write() -> None:
        for path, image in pixels.items():
            # Higher levels take longer, and make these images no smaller.
            imsave(contents[path], image, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
        for path, content in contents.items():
            path.write_bytes(content.getvalue())

    return write
