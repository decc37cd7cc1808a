"""Tables as CSV and as a workbook, and figures, in forms that a spreadsheet leaves as they are."""

import io
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from rustpy_xlsxwriter import Format, write_csv, write_worksheets

from ._messages import note

SHEET_ROWS, _CELL_LETTERS = 2**20, 2**15 - 1
_CSV_VALUES = 2**20  # at a time, since the writer holds them all as text
# What a spreadsheet would evaluate. A plain number, such as the label -1, is safe.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)\s*[=+\-@].", re.DOTALL)
_STYLE: Any = {
    # Text stays text, for editing, and journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    # Fitting letters to pixels is slow, and of no use at the resolution of print.
    "text.hinting": "no_hinting",
}


def _inert(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _with_text(
    table: pd.DataFrame, titles: list[str], kept: str, edit: Callable[[str], str]
) -> pd.DataFrame:
    """A copy in which columns are text, unless their kind of dtype is among `kept`.

    The writers need distinct titles, and read categories and missing text unreliably.
    """
    table = table.set_axis(titles, axis=1)
    for title, dtype in table.dtypes.items():
        if dtype.kind not in kept:
            codes, levels = table[title].factorize()
            texts = [edit(str(level)) for level in levels.tolist()]
            table[title] = np.array([*texts, ""], object)[codes]
    return table


def csv(table: pd.DataFrame, path: Path) -> None:
    # The header goes apart, since a group may be named like another column.
    places = list(map(str, range(table.shape[1])))
    step = _CSV_VALUES // len(places) + 1
    with path.open("wb") as file:
        write_csv([dict(zip(places, map(_inert, table.columns), strict=True))], file, header=False)
        for start in range(0, len(table), step):
            rows = _with_text(table.iloc[start : start + step], places, "iuf", _inert)
            write_csv(rows, file, header=False, inf_value="inf")


def workbook(tables: Mapping[str, pd.DataFrame], path: Path) -> None:
    # The text format keeps MARCH1 from becoming a date when its cell is edited.
    text, bold = Format().set_num_format("@"), Format().set_num_format("@").set_bold()
    sheets: list[tuple[str, Any]] = []
    formats: dict[str, Any] = {}
    widths: dict[str, Any] = {}
    for name, table in tables.items():
        if len(table) >= SHEET_ROWS:
            note(f"The {len(table):,} rows of {name}.csv are too many for the workbook.")
            continue
        # If a group is named like the first column, that one gives way.
        titles = list(table.columns)
        while titles[0] in titles[1:]:
            titles[0] += " "
        table = _with_text(table, titles, "biuf", lambda text: text[:_CELL_LETTERS])
        texts = {title: table[title] for title, dtype in table.dtypes.items() if dtype.kind == "O"}
        sheets.append((name, table))
        formats[name] = dict.fromkeys(texts, text)
        longest = [max(map(len, [title, *texts.get(title, ())])) for title in titles]
        widths[name] = (np.clip(longest, 9, 58) + 2).tolist()
    content = io.BytesIO()
    write_worksheets(
        sheets, content, freeze_panes={"general": {"row": 1}}, header_format={"general": bold},
        column_formats=formats, column_widths=widths, inf_value="inf",
    )  # fmt: skip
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
