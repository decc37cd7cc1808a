"""Figures as files. Only a command that draws imports this, and with it matplotlib."""

import io
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.image import imsave

_STYLE: Any = {
    # Text stays text, for editing, and journals refuse the default Type 3 fonts.
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    # Fitting letters to pixels is slow, and of no use at the resolution of print.
    "text.hinting": "no_hinting",
}


def render(draw: Callable[[], Any], paths: Iterable[Path], dpi: int = 200) -> Callable[[], None]:
    """Draw a figure, and return what writes its files. That may run on any thread."""
    plt.switch_backend("agg")
    # In memory first, so that a figure that fails half way leaves no file.
    contents, pixels = {path: io.BytesIO() for path in paths}, {}
    try:
        draw()
        figure: Any = plt.gcf()
        with plt.rc_context(_STYLE):
            for path, content in contents.items():
                if path.suffix == ".png":
                    # This leaves the pixels on the canvas, with the user's `savefig.*` settings.
                    figure.savefig(os.devnull, dpi=dpi, format="raw")
                    pixels[path] = figure.canvas.buffer_rgba()
                else:
                    figure.savefig(content, dpi=dpi, format=path.suffix[1:])
    finally:
        plt.close()

    def write() -> None:
        for path, image in pixels.items():
            # Higher levels take longer, and make these images no smaller.
            imsave(contents[path], image, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
        for path, content in contents.items():
            path.write_bytes(content.getvalue())

    return write
