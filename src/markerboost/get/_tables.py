"""The tables of a fit, whichever solver made it."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.accessors import column_name
from .._results.responses import responses_table
from ._names import named, shown_column


def markers_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """One row per chosen gene, best first within each group.

    Parameters
    ----------
    group
        One group or several; all by default.
    key
        The `key_added` of the fit.
    gene_symbols
        A column of `var` to add to the table, under its own name. Where `var_names` are IDs, the
        column of symbols is added unasked.

    Returns
    -------
    `group`, `names`
        The group and the gene.
    `coefficient`
        Per unit of the fitted values.
    `importance`
        The size of the coefficient times the gene's covariance with the standardised target: how
        much the gene does to set the group apart. Rows are sorted by it. In a panel, by how much
        it lowered the group's error.
    `step`
        The step at which the gene entered, from 1; 0 for a mandatory gene.
    `logfoldchanges`, `pct_nz_group`, `pct_nz_reference`
        The log2 fold change as scanpy computes it, and the fractions of cells in which the gene
        is detected. A side in which no cell has the gene counts as if half of one had, in place of
        scanpy's pseudocount. NaN for data with negative values and for continuous targets.
    `mean`, `std`
        Of the fitted values: the mean in the group, and the standard deviation over the group and
        its reference.
    `mandatory`
        Whether the gene was given rather than chosen.
    `logfoldchanges_LEVEL`, `pct_nz_group_LEVEL`, `pct_nz_reference_LEVEL`
        With `conserved_across`: the same within each level, NaN where a side has no cells there.
    `frequency`, `n_samples_higher`, `n_samples`
        After `tl.stability`: as in `stability_df`.
    """
    result = _results.read(adata, key)
    table = result.table("markers", group)
    if "levels" in result.stored:
        table = table.join(_by_level(result.table("levels")), on=["group", "position"])
    if "stability" in result.stored:
        votes = result.table("stability")
        votes = votes.filter(["group", "position", "frequency", "n_samples_higher", "n_samples"])
        table = table.merge(votes, how="left", on=["group", "position"])
    return named(adata, result, table, gene_symbols)


def _by_level(levels: pd.DataFrame) -> pd.DataFrame:
    """From a row per marker and level to columns per level."""
    by_level = levels.set_index(["group", "position"]).groupby("level", sort=False)
    wide = [rows.drop(columns="level").add_suffix(f"_{level}") for level, rows in by_level]
    return pd.concat(wide, axis=1)


def marker_dict(
    adata: AnnData,
    *,
    key: str = "markerboost",
    n_genes: int | None = None,
    gene_symbols: str | None = None,
) -> dict[str, list[str]]:
    """`{group: [genes]}`, best first, ready for `sc.pl.dotplot`.

    `n_genes` keeps the first few of each group, and `gene_symbols` names the genes by a column of
    `var`. An empty signature is an empty list.
    """
    result = _results.read(adata, key)
    gene_symbols = column_name(gene_symbols, "var")
    table = named(adata, result, result.table("markers"), gene_symbols)
    return _by_group(result, table, gene_symbols, n_genes)


def shown_genes(
    adata: AnnData, result: _results.Result, n_genes: int | None, gene_symbols: str | None
) -> dict[str, list[str]]:
    """`marker_dict` for people to read: symbols stand for IDs unasked."""
    table = named(adata, result, result.table("markers"), gene_symbols)
    return _by_group(result, table, shown_column(adata, result, gene_symbols), n_genes)


def _by_group(
    result: _results.Result, table: pd.DataFrame, column: str | None, n_genes: int | None
) -> dict[str, list[str]]:
    most = None if n_genes is None else _checks.whole_number("n_genes", n_genes, least=1)
    genes: dict[str, list[str]] = {group: [] for group in result.groups}
    for group, name in zip(table["group"], table[column or "names"], strict=True):
        genes[group].append(name)
    return {group: names[:most] for group, names in genes.items()}


def summary_df(adata: AnnData, *, key: str = "markerboost") -> pd.DataFrame:
    """One row per group.

    Returns
    -------
    `group`, `n_cells`, `n_genes`
        The group, its cells, and the genes in its signature.
    `reason`
        Why no gene was chosen, or fewer than `n_genes` asked for, or that cross-validation
        reached the end of its range. Otherwise empty.
    `n_candidates`
        The genes that passed the filters.
    `n_reference`, `n_left_out`
        The cells that the group was compared with, and those that had no label.
    `alpha`
        The L1 penalty at which the group's path ended; NaN for a fit without one.
    `variance_share`, `heldout_r2`, `heldout_r2_pca`
        For `tl.autoencoder`: the share of the standardised genes' variance that the dimension
        reconstructs; that which the dimensions up to it reconstruct in held-out cells; and the same
        for as many principal components.
    `dimension_frequency`
        After `tl.stability` of those: the share of half-samples that found the dimension again.
    `n_stable`, `expected_false_positives`, `stability_note`
        After `tl.stability`: the stable genes, a bound on how many of them are false on average,
        and why nothing is stable or why the bound is NaN.
    `precision`, `recall`, `f1`, `auroc`, `confused_with`
        After `tl.evaluate` or `tl.panel`: the held-out scores, and the groups that this one cannot
        be told from, joined by "; ". Those are the groups with which it swaps a fifth of the cells
        or more, of those that go to the other group or to their commonest place.
    `found`, `n_markers`, `share`
        Of a panel: whether the group's F1 reaches 0.5, the panel's positive markers of it, and the
        share of its counts that the panel holds.
    `within`, `n_specific`, `n_samples`
        For `tl.responses`, which has a row per type and condition: the type, its genes that are
        not shared, and the donors that have it in the condition.
    `rank`, `separation`
        There too: how many standard deviations apart the held-out cells of the two conditions
        lie, and the type's rank by that. `auroc` is of the same cells. NaN with under 30 a side.
    """
    result = _results.read(adata, key, responses=True)
    if "responses" in result.stored:
        return responses_table(adata, result, "summary")
    table = result.table("summary")
    for name in ("stability_summary", "evaluation_summary"):
        if name in result.stored:
            table = table.merge(result.table(name), how="left", on="group")
    if "confusion" in result.stored:
        pairs = result.table("confusion").query("confused")[["group", "predicted"]].to_numpy()
        others: dict[str, dict[str, None]] = {}
        for first, second in [*pairs, *pairs[:, ::-1]]:
            others.setdefault(first, {})[second] = None
        table["confused_with"] = ["; ".join(others.get(group, ())) for group in table["group"]]
    return table


def stability_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """After `tl.stability`: a row per gene that the fit or any half-sample chose, most often first.

    The parameters are those of `markers_df`.

    Returns
    -------
    `group`, `names`, `frequency`, `stable`
        The share of half-samples that chose the gene, and whether it reaches the threshold.
    `coefficient_mean`, `coefficient_sd`, `sign_agreement`
        Over the half-samples that chose it. The last is the share of the commoner sign.
    `n_samples_higher`, `n_samples`
        With a `sample_key`: in how many donors its mean before the logarithm is higher in the group
        than in the reference, and how many donors have the group.
    `in_signature`
        Whether the fit on all cells chose it.
    """
    result = _results.read(adata, key)
    table = result.table("stability", group)
    genes = [
        pd.MultiIndex.from_frame(t[["group", "position"]]) for t in (table, result.table("markers"))
    ]
    table["in_signature"] = genes[0].isin(genes[1])
    return named(adata, result, table, gene_symbols)


def confusion_df(adata: AnnData, *, key: str = "markerboost") -> pd.DataFrame:
    """After `tl.evaluate` or `tl.panel`: held-out cells by group (rows) and predicted group."""
    table = _results.read(adata, key).table("confusion")
    groups = table["group"].unique()
    wide = table.pivot(index="group", columns="predicted", values="n_cells")
    return wide.reindex(index=groups, columns=groups).fillna(0).astype(int)


def path_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """How each signature grew: one row each time that a coefficient changed.

    The columns are `group`, `step` (from 1), `names`, the `coefficient` after that step, and the
    gene's `rank` in the final signature (from 1). The parameters are those of `markers_df`.
    """
    result = _results.read(adata, key)
    return named(adata, result, result.table("path", group), gene_symbols)


def alternatives_df(
    adata: AnnData, group: Any = None, *, key: str = "markerboost", gene_symbols: str | None = None
) -> pd.DataFrame:
    """For each chosen gene, the correlated genes that could stand in for it.

    A sparse fit keeps few of several similar genes. To ask about a gene that is missing, use
    `genes_df`. Stand-ins are sought among the group's 40 strongest candidates and those that came
    second at some step, and are listed from a correlation of 0.2. The parameters are those of
    `markers_df`.

    Returns
    -------
    `group`, `names`, `alternative`
        The group, the chosen gene, and a gene outside the signature.
    `correlation`
        Of the two genes over the fitted cells, after the covariates. Rows are sorted by it.
    `strength`
        The variance of the target that the alternative explains alone, over that which the chosen
        gene explains alone. Near 1, it is as good a marker.
    `fit_retained`
        The same ratio for the whole signature with and without the swap, by least squares.
        Near 1, the swap costs nothing.
    """
    result = _results.read(adata, key)
    return named(adata, result, result.table("alternatives", group), gene_symbols)
