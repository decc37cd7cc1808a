"""The genes of `tl.responses`."""

from typing import Any

import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.cells import select_names
from .._results.responses import responses_table
from ._names import named


def responses_df(
    adata: AnnData,
    group: Any = None,
    *,
    within: Any = None,
    all_types: bool = False,
    key: str = "markerboost_responses",
    gene_symbols: str | None = None,
) -> pd.DataFrame:
    """After `tl.responses`: a row for each type and each gene of its response.

    The types come in the order of their ranks. Each has the shared genes that it shows, and then
    its specific ones, best first. `get.summary_df` has the ranks, and why a type has no genes.

    Parameters
    ----------
    group, within
        One condition or several, and one type or several; all by default.
    all_types
        Give each gene a row in every type that was tested, to compare them. The column `responds`
        then says whether the gene is in that type's response.
    key, gene_symbols
        As in `markers_df`.

    Returns
    -------
    `within`, `group`, `names`
        The type, the condition and the gene.
    `shared`
        Whether the gene belongs to the response that the types share.
    `effect`, `standard_error`
        The log2 fold change in this type against the reference, beyond that of a typical gene. For
        data with negative values, the difference in standard deviations.
    `n_samples_agree`, `n_samples`
        With a `sample_key`: the donors that change in this direction, of those that have the type
        in the condition. A donor without the reference is compared with all of the reference.
    """
    result = _results.read(adata, key, responses=True)
    table = responses_table(adata, result, "responses", group)
    if within is not None:
        types = responses_table(adata, result, "summary")["within"].unique().tolist()
        table = table[table["within"].isin(select_names(within, types, "type"))]
    if not _checks.flag("all_types", all_types):
        table = table[table["responds"]].drop(columns="responds")
    return named(adata, result, table.reset_index(drop=True), gene_symbols)
