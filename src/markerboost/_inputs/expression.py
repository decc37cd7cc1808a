"""The matrix of an AnnData that is to be fitted, and the scale that its values are on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks
from .._matrix import Matrix
from .._matrix.sources.files import unreadable
from .._types import Floats, Ints
from .accessors import layer_name
from .matrix import open_matrix, survey
from .values import kind_of
from .views import element

TARGET_SUM = 1e4


class Expression(NamedTuple):
    matrix: Matrix
    var: pd.DataFrame
    normalized: bool  # on the fly
    scale: str  # of the fitted values: "log", "linear", or "signed" if some are negative
    log_base: float
    totals: Floats | None  # of the rows, if they are at hand


def take_expression(
    adata: AnnData,
    layer: str | None,
    use_raw: bool,
    normalize: bool | str,
    n_jobs: int | None,
    known_scale: str | None = None,
) -> Expression:
    """`known_scale`, from an earlier fit to these values as they are, spares a pass over a file."""
    _checks.one_of("normalize", normalize, ["auto", True, False])
    layer = layer_name(layer)
    var = gene_table(adata, layer, _checks.flag("use_raw", use_raw))
    data, name = _locate(adata, layer, use_raw)
    matrix = open_matrix(data, name, _checks.n_jobs(n_jobs), adata.file.filename)
    matrix = replace(matrix, shuffle=cache(partial(_by_hash, adata.obs_names)))
    if known_scale and matrix.source.values is None:
        return Expression(matrix, var, False, known_scale, _log_base(adata), None)
    checked = survey(matrix, name, (adata.obs_names, var.index))
    kind, totals = kind_of(checked, known_scale), checked.totals

    if kind == "counts" if normalize == "auto" else normalize:
        if kind == "signed":
            raise ValueError(f"normalize=True needs counts, but {name} has negative values.")
        totals = matrix.row_summaries()[:, 0] if totals is None else totals
        return Expression(matrix.log_normalised(TARGET_SUM, totals), var, True, "log", np.e, None)
    scale = "linear" if kind == "counts" else kind
    return Expression(matrix, var, False, scale, _log_base(adata), totals)


def _by_hash(names: pd.Index) -> Ints:
    hashes = pd.util.hash_array(as_text(names).to_numpy(object), categorize=False)
    # With the position in the low bits, a plain sort gives the order and settles ties.
    low = np.uint64(2 ** len(names).bit_length() - 1)
    return (np.sort(hashes & ~low | np.arange(len(names), dtype=np.uint64)) & low).astype(np.int64)


def _log_base(adata: AnnData) -> float:
    """What scanpy noted. Files and other languages have several ways to say that it noted none."""
    note = adata.uns.get("log1p")
    given = np.ravel(note.get("base", []) if isinstance(note, Mapping) else []).tolist()
    if not given or pd.isna(given[0]) or given[0] in ("None", "", 0):
        return float(np.e)
    base = float(pd.to_numeric(given[0], errors="coerce"))
    if len(given) > 1 or not 1 < base < np.inf:
        raise ValueError(
            "adata.uns['log1p']['base'] must be None or a number above 1, "
            f"not {_checks.listing(given)}."
        )
    return base


def frame(table: Any) -> pd.DataFrame:
    """`obs` or `var`, or some columns of it, in memory even if it was read lazily."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


def check_anndata(adata: Any) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not a {type(adata).__name__}.")


def gene_table(adata: AnnData, layer: str | None, use_raw: bool) -> pd.DataFrame:
    """The `var` that goes with a matrix, with text for names."""
    if use_raw and layer is not None:
        raise ValueError("Pass either layer or use_raw=True, not both.")
    if use_raw and adata.raw is None:
        layers = _checks.listing(_layers(adata))
        raise ValueError(f"use_raw=True, but adata.raw is None. Layers: {layers}.")
    return with_text_names(frame(adata.raw.var if use_raw else adata.var))


def with_text_names(var: pd.DataFrame) -> pd.DataFrame:
    names = as_text(var.index)
    return var if names is var.index else var.set_axis(names)


def as_text(names: pd.Index) -> pd.Index:
    """anndata lets numbers and missing values be names, but can save only text."""
    if names.inferred_type == "string" and (names.dtype == object or not names.hasnans):
        return names
    return pd.Index([str(name) for name in names], object)


def _layers(adata: AnnData) -> list[str]:
    return [name for name in adata.layers if name is not None]


def _locate(adata: AnnData, layer: str | None, use_raw: bool) -> tuple[Any, str]:
    if use_raw:
        # In memory, a view holds its own `.raw`.
        if not adata.isbacked:
            return adata.raw.X, "adata.raw.X"
        return element(adata, lambda own: own.raw.X, "adata.raw.X", by_gene=False), "adata.raw.X"
    if layer is not None:
        if layer not in _layers(adata):
            raise _checks.unknown(layer, _layers(adata), "layer")
        name = f"adata.layers[{layer!r}]"
        return element(adata, lambda own: own.layers[layer], name, by_gene=True), name
    data = element(adata, _main_matrix, "adata.X", by_gene=True)
    if data is None:
        raw = "" if adata.raw is None else " There is also .raw, for use_raw=True."
        layers = _checks.listing(_layers(adata))
        raise ValueError(f"adata.X is None. Layers, for layer=: {layers}.{raw}")
    return data, "adata.X"


def _main_matrix(adata: AnnData) -> Any:
    try:
        return adata.X
    except (KeyError, OSError) as error:
        raise unreadable(adata.filename, error) from error
