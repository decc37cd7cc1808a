"""A stored result as the report reads it: its tables, and its figures as images."""

import base64
import inspect
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.embedding import embedding_key
from .._results.catalogue import stored_settings
from ..get._names import shown_column

# Twice the pixels of an ordinary screen, but few enough for a browser to decode.
_DPI = 192
_MAX_PIXELS = 25e6
_SCREEN_DPI = 110


class Image(NamedTuple):
    png: str = ""  # in base64
    width: int = 0  # on the screen
    problem: str = ""  # why there is no image


@dataclass(frozen=True)
class ResultView:
    adata: AnnData
    key: str
    gene_symbols: str | None = None
    figures: bool = True
    # What a command adds to the stored settings.
    given: Mapping[str, str] = field(default_factory=dict)

    def settings(self) -> dict[str, str]:
        return {**self.given, **stored_settings(self.adata, self.key)}

    def result(self) -> _results.Result:
        return _results.read(self.adata, self.key, responses=True)

    def genes(self, reader: Callable[..., pd.DataFrame]) -> pd.DataFrame:
        """A table of `get` with the genes under the names to show."""
        table = reader(self.adata, key=self.key, gene_symbols=self.gene_symbols)
        if symbols := self.symbol_column():
            table["names"] = table[symbols]
            if f"backups_{symbols}" in table:
                table["backups"] = table[f"backups_{symbols}"]
        return table

    def symbol_column(self) -> str | None:
        return shown_column(self.adata, self.result(), self.gene_symbols)

    def draw(self, name: str, **keywords: Any) -> None:
        """Call a function of `pl`."""
        # Imported here, so that a report without figures does not load matplotlib.
        from .. import pl

        plot = getattr(pl, name)
        if "gene_symbols" in inspect.signature(plot).parameters:
            keywords["gene_symbols"] = self.gene_symbols
        plot(self.adata, key=self.key, show=False, **keywords)

    def plot(self, name: str, **keywords: Any) -> Image | None:
        return _image(lambda: self.draw(name, **keywords)) if self.figures else None

    def embedding(self, groupby: str | None) -> Image | None:
        basis = embedding_key(self.adata.obsm)
        if not self.figures or basis is None or groupby not in self.adata.obs.columns:
            return None
        from ..pl._embedding import embedding

        return _image(lambda: embedding(self.adata, basis, str(groupby)))


def _image(draw: Callable[[], Any]) -> Image:
    import matplotlib.pyplot as plt

    users_figures = set(plt.get_fignums())
    content = io.BytesIO()
    try:
        # The page is white, whatever style the user's own figures have.
        with plt.ioff(), plt.style.context("default"):
            draw()
            width, height = plt.gcf().get_size_inches()
            dpi = min(_DPI, (_MAX_PIXELS / (width * height)) ** 0.5)
            plt.gcf().savefig(content, format="png", dpi=dpi, metadata={"Software": None})
    except ValueError as error:  # too many groups, or a matrix that has changed
        _checks.logger.warning("The report lacks a figure: %s", error)
        return Image(problem=str(error))
    finally:
        for number in set(plt.get_fignums()) - users_figures:
            plt.close(number)
    return Image(base64.b64encode(content.getvalue()).decode(), round(width * _SCREEN_DPI))
