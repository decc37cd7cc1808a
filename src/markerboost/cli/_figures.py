"""Figures as files. Only a command that draws imports this, and with it matplotlib."""

import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

_STYLE: Any = {
    # Text stays text, for editing, and journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
}


def save(draw: Callable[[], Any], paths: Iterable[Path], dpi: int = 200) -> None:
    """Draw a figure, and write it in the format of each path."""
    plt.switch_backend("agg")
    # In memory first, so that a figure that fails half way leaves no file.
    contents = {path: io.BytesIO() for path in paths}
    try:
        draw()
        with plt.rc_context(_STYLE):
            for path, content in contents.items():
                plt.gcf().savefig(content, dpi=dpi, format=path.suffix[1:])
    finally:
        plt.close()
    for path, content in contents.items():
        path.write_bytes(content.getvalue())
