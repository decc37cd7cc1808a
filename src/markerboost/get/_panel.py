"""The tables of a panel."""

import pandas as pd
from anndata import AnnData

from .. import _results
from ._names import named


def panel_df(
    adata: AnnData, *, key: str = "markerboost_panel", gene_symbols: str | None = None
) -> pd.DataFrame:
    """One row per gene of a panel, in order.

    Parameters
    ----------
    key
        The `key_added` of `tl.panel`.
    gene_symbols
        A column of `var` to add to the table, under its own name.

    Returns
    -------
    `names`, `groups`
        The gene, and the groups that it serves, the best served first, joined by "; ".
        `markers_df` has a row for each of these, which shows whether the gene is high or low there.
    `gain`
        By how much it lowered the groups' mean error in the fit, given the genes before it.
    `included`
        Whether it was given rather than chosen.
    `accuracy`, `macro_f1`
        Held-out scores of a linear discriminant on the genes up to this one, from three folds in
        which the genes were chosen anew.
    """
    result = _results.read(adata, key)
    table = result.table("panel")
    markers = result.table("markers").sort_values("importance", ascending=False, kind="stable")
    served = markers.groupby("position")["group"].agg("; ".join).to_dict()
    table.insert(1, "groups", [served.get(position, "") for position in table["position"]])
    return named(adata, result, table, gene_symbols)


def panel_scores_df(adata: AnnData, *, key: str = "markerboost_panel") -> pd.DataFrame:
    """The held-out `f1` of each `group` at each panel size, `n_genes`."""
    return _results.read(adata, key).table("panel_scores")
