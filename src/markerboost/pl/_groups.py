"""What plots take from a stored result: its groups, their colours, and its units."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import is_color_like

from .. import _checks, _results, get
from .._inputs.cells import as_labels, label_name, obs_column, select_names
from ..get._names import shown_column
from ._layout import Heading, check_count


def headings(adata: AnnData, key: str, groups: Any) -> list[Heading]:
    summary = get.summary_df(adata, key=key)
    reasons = dict(zip(summary["group"], summary["reason"], strict=True))
    colours = result_colours(adata, key, list(reasons))
    return [
        Heading(name, colours[name], reasons[name]) for name in select_names(groups, list(reasons))
    ]


def panel_headings(adata: AnnData, key: str, groups: Any) -> list[Heading]:
    """For a plot with a panel per group. Too many are refused before any table is read."""
    check_count(len(_results.read(adata, key).select(groups)))
    return headings(adata, key, groups)


def gene_column(adata: AnnData, key: str, gene_symbols: Any) -> str:
    """The column of a table from `get` to label the genes with."""
    return shown_column(adata, _results.read(adata, key), gene_symbols) or "names"


def coefficient_units(markers: pd.DataFrame, standardize: bool) -> tuple[pd.Series, str]:
    """What to multiply each marker's coefficient by, and the name of the product."""
    # Results from before 0.3 do not hold the standard deviations.
    if _checks.flag("standardize", standardize) and "std" in markers:
        return markers["std"], "Effect per SD"
    return pd.Series(1.0, markers.index), "Coefficient"


def result_colours(adata: AnnData, key: str, names: Sequence[str]) -> dict[str, Any]:
    return group_colours(adata, _results.read(adata, key).params.get("groupby"), names)


def group_colours(adata: AnnData, groupby: str | None, names: Sequence[str]) -> dict[str, Any]:
    """The colours that scanpy would give these groups, without storing them."""
    known = list(names)
    stored = None
    if groupby is not None and groupby in adata.obs.columns:
        known = as_labels(obs_column(adata, groupby)).names
        stored = adata.uns.get(f"{groupby}_colors")
    if isinstance(stored, Mapping):
        by_name = {label_name(name): colour for name, colour in stored.items()}
        stored = [by_name.get(name) for name in known]
    elif hasattr(stored, "compute"):  # `read_lazy` leaves the arrays of `uns` in dask
        stored = np.asarray(stored)
    if stored is None or len(stored) < len(known) or not all(map(is_color_like, stored)):
        stored = default_palette(len(known))
    colours = dict(zip(known, stored, strict=False))
    return {name: colours.get(name, "grey") for name in names}


def default_palette(n: int) -> Sequence[Any]:
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if len(cycle) >= n:
        return cycle
    # Imported here, since scanpy takes seconds to load.
    import scanpy as sc

    palettes = sc.pl.legacy.palettes
    choices = [palettes.default_20, palettes.default_28, palettes.default_102]
    return next((palette for palette in choices if len(palette) >= n), ["grey"] * n)
