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
        The gene, and the groups in which it is high, the highest first, joined by "; ".
    `parts`, `parts_from`
        The two groups that it did most to tell apart. It is higher in the first.
    `pct_nz_group`
        The fraction of cells in which it is detected, in the group where it is highest.
    `share`, `panel_share`
        The most of any group's counts that this gene holds, and that the genes up to it hold.
    `gain`
        By how much it lowered the groups' mean error in the search, given the genes before it.
    `included`
        Whether it was given rather than chosen.
    `accuracy`, `macro_f1`
        Held-out scores of the panel's model on the counts of the genes up to this one, from folds
        in which the genes were chosen anew. Above 128 genes, only some rows have them.
    `macro_f1_without`
        That of the whole panel if this one gene is lost. A panel of over 181 genes has it only
        for those whose loss is likely to cost most.
    `backups`
        Up to three genes that could take its place within the limits, best first, joined by "; ".
    """
    result = _results.read(adata, key)
    table = result.table("panel").drop(columns=["group", "mean"], errors="ignore")
    positions = table["position"].to_numpy()

    def joined(rows: pd.DataFrame, column: str, by: pd.Series) -> list[str]:
        texts = rows[column].groupby(by).agg("; ".join).to_dict()
        return [texts.get(position, "") for position in positions]

    if "panel_groups" in result.stored:
        high = result.table("panel_groups")
    else:  # an older result has only the groups that each gene served
        high = result.table("markers").sort_values("importance", ascending=False, kind="stable")
    table.insert(1, "groups", joined(high, "group", high["position"]))
    table = named(adata, result, table, gene_symbols)
    if "panel_backups" in result.stored:
        backups = result.table("panel_backups")
        owners = backups["position"]
        backups = named(adata, result, backups, gene_symbols)
        for column in backups.filter(regex="^alternative"):
            table[column.replace("alternative", "backups", 1)] = joined(backups, column, owners)
    return table


def panel_scores_df(adata: AnnData, *, key: str = "markerboost_panel") -> pd.DataFrame:
    """The held-out `f1` of each `group` at each panel size, `n_genes`.

    `f1_without` is the group's F1 if the whole panel loses the gene at that place.
    """
    return _results.read(adata, key).table("panel_scores")
