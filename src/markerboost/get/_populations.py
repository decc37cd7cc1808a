"""Populations of a query that a model does not know."""

import pandas as pd
from anndata import AnnData

from .. import _results


def populations_df(query: AnnData, *, key: str = "markerboost_label") -> pd.DataFrame:
    """The populations that `tl.annotate` found to be of unknown types, largest first.

    Parameters
    ----------
    key
        The `key_added` of `tl.annotate`.

    Returns
    -------
    A row for each `population`, as named in `obs[key + "_population"]`, with its `n_cells`, the
    `nearest` group of the model, and its `markers` against the rest of the query, best first and
    joined by commas. There is none after `adapt=False`.
    """
    table, markers = _results.read_populations(query, key)
    genes = markers.groupby("population")["names"].agg(", ".join)
    table["markers"] = genes.reindex(table["population"], fill_value="").to_numpy(object)
    return table.astype({"population": str, "nearest": str, "markers": str})
