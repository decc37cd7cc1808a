"""The matrix of an AnnData that is to be fitted, and the scale that its values are on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._matrix import Matrix
from . import options
from .matrix import take_matrix

TARGET_SUM = 1e4
# No logarithm of an expression value is larger, in any usual base.
_LARGEST_LOG = 30.0


class Expression(NamedTuple):
    matrix: Matrix
    var: pd.DataFrame
    normalized: bool  # on the fly
    scale: str  # of the fitted values: "log", "linear", or "signed" if some are negative
    log_base: float


def take_expression(
    adata: AnnData, layer: str | None, use_raw: bool, normalize: bool | str, n_jobs: int | None
) -> Expression:
    options.one_of("normalize", normalize, ["auto", True, False])
    data, name, var = locate(adata, layer, options.flag("use_raw", use_raw))
    names = adata.obs_names, var.index
    matrix, low, high, whole = take_matrix(_loaded(data), name, options.n_jobs(n_jobs), names)

    # Zeros and ones are a record of detection, not counts.
    if normalize == "auto":
        normalize = whole and low >= 0 and high > 1
    if normalize:
        if low < 0:
            raise ValueError(f"normalize=True needs counts, but {name} has negative values.")
        return Expression(matrix.log_normalised(TARGET_SUM), var, True, "log", np.e)
    scale = "signed" if low < 0 else "linear" if whole or high > _LARGEST_LOG else "log"
    return Expression(matrix, var, False, scale, adata.uns.get("log1p", {}).get("base") or np.e)


def check_anndata(adata: Any) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(f"Expected an AnnData, not a {type(adata).__name__}.")


def locate(adata: AnnData, layer: str | None, use_raw: bool) -> tuple[Any, str, pd.DataFrame]:
    layers = [name for name in adata.layers if name is not None]
    if use_raw and layer is not None:
        raise ValueError("Pass either layer or use_raw=True, not both.")
    if use_raw:
        if adata.raw is None:
            raise ValueError(
                f"use_raw=True, but adata.raw is None. Layers: {options.listing(layers)}."
            )
        return adata.raw.X, "adata.raw.X", adata.raw.var
    if layer is not None:
        if layer not in layers:
            raise options.unknown(layer, layers, "layer")
        return adata.layers[layer], f"adata.layers[{layer!r}]", adata.var
    data = adata.X
    if data is None:
        raw = "" if adata.raw is None else " There is also .raw, for use_raw=True."
        raise ValueError(f"adata.X is None. Layers, for layer=: {options.listing(layers)}.{raw}")
    return data, "adata.X", adata.var


def _loaded(data: Any) -> Any:
    """A sparse matrix on disk, or a dask array, in memory."""
    if hasattr(data, "to_memory"):
        return data.to_memory()
    return data.compute() if hasattr(data, "compute") else data
