"""The matrix of an AnnData that is to be fitted, and the scale that its values are on."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._matrix import Matrix
from .._matrix.files import unreadable
from .._types import Floats
from . import options
from .matrix import open_matrix, survey

TARGET_SUM = 1e4
# No logarithm of an expression value is larger, in any usual base.
_LARGEST_LOG = 30.0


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
    options.one_of("normalize", normalize, ["auto", True, False])
    data, name, var = locate(adata, layer, options.flag("use_raw", use_raw))
    matrix = open_matrix(data, name, options.n_jobs(n_jobs))
    base = float(adata.uns.get("log1p", {}).get("base") or np.e)
    if known_scale and matrix.source.values is None:
        return Expression(matrix, var, False, known_scale, base, None)
    _, low, high, whole, totals = survey(matrix, name, (adata.obs_names, var.index))

    # Zeros and ones are a record of detection, not counts.
    if normalize == "auto":
        normalize = (
            low >= 0 and high > 1 and (whole or (high > _LARGEST_LOG and _mostly_whole(matrix)))
        )
    if normalize:
        if low < 0:
            raise ValueError(f"normalize=True needs counts, but {name} has negative values.")
        totals = matrix.row_summaries()[:, 0] if totals is None else totals
        return Expression(matrix.log_normalised(TARGET_SUM, totals), var, True, "log", np.e, None)
    scale = "signed" if low < 0 else "linear" if whole or high > _LARGEST_LOG else "log"
    return Expression(matrix, var, False, scale, base, totals)


def _mostly_whole(matrix: Matrix) -> bool:
    """As in counts of which some were shared out between genes, or corrected."""
    values = matrix.take_rows(np.arange(min(matrix.shape[0], 100))).to_csc().data
    return bool(2 * np.count_nonzero(values == np.rint(values)) > len(values))


def frame(table: Any) -> pd.DataFrame:
    """`obs` or `var`, or some columns of it, in memory even if it was read lazily."""
    return table if isinstance(table, pd.DataFrame) else table.to_memory()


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
        return adata.raw.X, "adata.raw.X", frame(adata.raw.var)
    if layer is not None:
        if layer not in layers:
            raise options.unknown(layer, layers, "layer")
        return adata.layers[layer], f"adata.layers[{layer!r}]", frame(adata.var)
    try:
        data = adata.X
    except (KeyError, OSError) as error:
        raise unreadable(adata.filename, error) from error
    if data is None:
        raw = "" if adata.raw is None else " There is also .raw, for use_raw=True."
        raise ValueError(f"adata.X is None. Layers, for layer=: {options.listing(layers)}.{raw}")
    return data, "adata.X", frame(adata.var)
