"""One HTML page of stored results, for a reader who does not use Python."""

import os
from pathlib import Path
from typing import Any

from anndata import AnnData

from .. import _checks
from .._inputs.expression import check_anndata
from .._results.catalogue import stored_methods
from .._results.model import replacing
from .page import render_page
from .parts import METHODS, make_part
from .view import ResultView


def report(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    keys: Any = None,
    gene_symbols: str | None = None,
    title: str | None = None,
    figures: bool = True,
) -> None:
    """Write the stored results as one HTML file that needs no network.

    It shows each result in plain words and figures, then the settings and a methods paragraph.
    Nothing is fitted: to say how far markers can be trusted, run `tl.stability` and `tl.evaluate`
    first. A result that has gone stale is named as such, with a warning.

    Parameters
    ----------
    path
        The file to write. One that exists is replaced once the new one is complete.
    keys
        The `key_added` of the results to show, in this order; all by default.
    gene_symbols
        A column of `var` to name the genes by.
    title
        The heading of the page.
    figures
        Whether to draw figures, which takes most of the time.
    """
    check_anndata(adata)
    _checks.flag("figures", figures)
    path = Path(path)
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"Cannot write {path}: give the name of a file in a folder that exists.")
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The name of a report must end in .html, unlike {path.name!r}.")
    methods = stored_methods(adata)
    if not methods:
        raise ValueError("The AnnData holds no markerboost result. Run mb.tl.allboost first.")
    if keys is None:
        keys = [key for method in METHODS for key in methods if methods[key] == method]
    parts = {}
    for number, key in enumerate(_checks.as_list(keys), 1):
        if key not in methods:
            raise _checks.unknown(key, methods, "markerboost result")
        parts[f"result{number}"] = make_part(ResultView(adata, key, gene_symbols, figures))
    with replacing(path) as draft:
        draft.write_text(render_page(parts, title), encoding="utf-8")
