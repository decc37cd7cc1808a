"""The cells that a command works on: a file of any format, with its labels, perhaps a subset."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from anndata import AnnData, OldFormatWarning

from .._inputs.cells import as_labels, find_names, obs_column
from .._types import Bools
from . import _formats
from ._barcodes import add_columns
from ._options import Options


@contextmanager
def opened(options: Options, quantities: Sequence[str] = ()) -> Iterator[AnnData]:
    """The data, read-only. `quantities` are the columns of a barcode table that may be numbers."""
    wanted = _formats.Wanted(
        options.layer, options.use_raw, options.from_disk, options.obs_columns()
    )
    with ExitStack() as files:
        with warnings.catch_warnings():
            # Files converted from R give one for each column, and are read correctly all the same.
            warnings.simplefilter("ignore", OldFormatWarning)
            adata = _formats.read(options.data, wanted, files)
        for path in options.labels:
            add_columns(adata, path, set(quantities) - set(options.categorical))
        if adata.obs.columns.empty and options.obs_columns():
            raise ValueError(f"{options.data} holds no labels. Give a table of them with --labels.")
        _declare(adata, options)
        yield _subset(adata, options) if options.subset else adata


def _declare(adata: AnnData, options: Options) -> None:
    """Whole numbers may be codes or a quantity. The library tells by the type and the values."""
    for name in options.categorical:
        adata.obs[name] = obs_column(adata, name).astype("category")
    for name in options.numeric:
        if name in options.categorical:
            raise ValueError(f"{name!r} cannot be both --categorical and --numeric.")
        try:
            values = obs_column(adata, name).astype(float)
        except ValueError as error:
            raise ValueError(f"--numeric {name}: {error}") from error
        adata.obs[name] = (values - values.mean()) / (values.std() or 1)


def _subset(adata: AnnData, options: Options) -> AnnData:
    """The chosen cells in memory. Slicing the AnnData would load its other layers too."""
    rows = np.flatnonzero(_chosen(adata, options.subset))

    def taken(matrix: Any) -> Any:
        return None if matrix is None else matrix[rows, :]

    subset = AnnData(
        obs=adata.obs.iloc[rows].copy(),
        var=adata.var,
        uns=adata.uns,
        obsm={key: np.asarray(adata.obsm[key])[rows] for key in adata.obsm},
    )
    if options.layer is None:
        subset.X = taken(adata.X)
        if adata.raw is not None:
            subset.raw = AnnData(taken(adata.raw.X), var=adata.raw.var)
    elif options.layer in adata.layers:
        subset.layers[options.layer] = taken(adata.layers[options.layer])
    else:  # the library names the layers that there are
        return adata
    for name, column in subset.obs.select_dtypes("category").items():
        used = np.isin(column.cat.categories, column.unique())
        subset.obs[name] = column.cat.remove_unused_categories()
        if len(colours := subset.uns.get(f"{name}_colors", [])) == len(used):
            subset.uns[f"{name}_colors"] = np.asarray(colours)[used]
    return subset


def _chosen(adata: AnnData, conditions: Sequence[tuple[str, str]]) -> Bools:
    """The cells that have one of the given values in each of the given columns."""
    chosen = np.ones(adata.n_obs, bool)
    for column in dict(conditions):
        labels = as_labels(obs_column(adata, column))
        values = [value for name, value in conditions if name == column]
        chosen &= np.isin(labels.codes, find_names(values, labels.names, f"{column} value"))
    if not chosen.any():
        raise ValueError("No cell meets every --subset.")
    return chosen
