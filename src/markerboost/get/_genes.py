"""The answer to "where is CD4?"."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.genes import find_genes
from .._matrix.threads import serial_blas
from .._methods.signatures import SideMeans
from .._methods.statuses import Statuses, find_statuses
from .._results.tables import comparison
from ._names import named

_REASONS = {
    "chosen": "it is in the signature",
    "stood in for": "it is a marker, and correlates with a gene that was chosen",
    "outranked": "it passed the filters, but other genes added more",
    "mask_var": "the mask excludes it",
    "constant": "it does not vary, or only with the covariates",
    "direction": "it does not differ in the direction asked for",
    "min_fraction": "it is detected in too few cells",
    "noise": "chance could explain its difference",
    "depth": "sequencing depth could explain its difference",
    "conserved_across": "it does not mark the group in every level",
    "sample_key": "it does not stand out between donors",
    "min_fold_change": "its fold change is too small",
    "specificity": "other cells express it nearly as much, and the group has better markers",
    "prominence": "it is a marker, but the group has clearer ones",
    "not fitted": "the group could not be fitted: see get.summary_df",
}


@serial_blas()
def genes_df(
    adata: AnnData,
    genes: str | Sequence[str],
    group: Any = None,
    *,
    key: str = "markerboost",
    gene_symbols: str | None = None,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """For any genes, a row per group that says whether the gene was chosen, or why not.

    The filters are run again, so `adata` must still hold the data of the fit.

    Parameters
    ----------
    genes
        One name or several.
    group, key
        As in `markers_df`.
    gene_symbols
        A column of `var` that `genes` may be taken from, and that is added to the table.
    n_jobs
        Threads, as in `tl.allboost`.

    Returns
    -------
    `names`, `group`
        The gene and the group.
    `status`, `reason`
        A word and a sentence. The word is `"chosen"`; `"stood in for"`, for a marker that
        correlates with a chosen gene by 0.2 or more; `"outranked"`, for any other that passed the
        filters; or the first filter that stopped the gene:
        `"mask_var"`, `"constant"`, `"direction"`, `"min_fraction"`,
        `"noise"`, `"depth"`, `"conserved_across"`, `"sample_key"`, `"min_fold_change"`,
        `"specificity"` or `"prominence"`. It is `"not fitted"` if the group was not.
    `stand_in`, `correlation`
        The chosen gene that it correlates with most, and by how much after the covariates.
    `logfoldchanges`, `pct_nz_group`, `pct_nz_reference`
        As in `markers_df`.
    """
    result = _results.read(adata, key)
    groups = result.select(group)
    inputs, filters, _ = _results.stored_fit(adata, result, n_jobs)
    positions = find_genes(genes, inputs.expression.var, gene_symbols)
    if not len(positions):
        raise ValueError("genes is empty. Name at least one.")
    markers = result.table("markers", groups)
    _checks.fits_in_memory("The table", 10 * len(groups) + len(markers), len(positions))
    chosen = {name: np.empty(0, np.int64) for name in groups}
    chosen |= {str(name): rows.to_numpy() for name, rows in markers.groupby("group")["position"]}
    contrasts = {contrast.name: contrast for contrast in inputs.reported}
    fitted = [contrast for contrast in inputs.fitted if contrast.name in chosen]
    by_group = find_statuses(inputs.dataset, fitted, filters, chosen, positions)

    names = inputs.gene_names
    tables = []
    for name in groups:
        found = by_group.get(name) or _not_fitted(len(positions))
        sizes = np.array(inputs.dataset.side_sizes(contrasts[name]) if name in by_group else (0, 0))
        # A gene stands in for itself until the names are in place.
        stand_ins = np.where(found.stand_ins < 0, positions, found.stand_ins)
        columns = {
            "names": names[positions],
            "position": positions,
            "group": name,
            "status": found.words,
            "alternative": names[stand_ins],
            "alternative_position": stand_ins,
            "correlation": found.correlations,
            **comparison(found.group, found.reference, sizes, inputs.expression),
            "reason": [_REASONS[status] for status in found.words],
        }
        tables.append(pd.DataFrame(columns))
    by_gene = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
    table = named(adata, result, by_gene, gene_symbols)
    renames = {
        c: c.replace("alternative", "stand_in", 1) for c in table if c.startswith("alternative")
    }
    table.loc[table["correlation"].isna(), list(renames)] = np.nan
    return table.rename(columns=renames)


def _not_fitted(n_genes: int) -> Statuses:
    unknown = np.full(n_genes, np.nan)
    statuses = np.full(n_genes, "not fitted", object)
    side = SideMeans(unknown, unknown)
    return Statuses(statuses, np.full(n_genes, -1), unknown, side, side)
