"""A classifier on the genes of a stored result."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from .. import _checks, _results
from .._inputs.genes import find_genes, gene_names
from .._inputs.matching import second_names
from .._inputs.panel import concerned, served_pairs
from .._inputs.scale import training_scale
from .._matrix.threads import serial_blas
from .._methods.annotation.genes import MAX_GENES
from .._methods.annotation.reference import train
from .._results.model_file import rounded
from .._results.trees import branches
from .._solvers.dataset import FEWEST_CELLS


@serial_blas()
def model(
    adata: AnnData,
    *,
    key: str = "markerboost",
    n_genes: int | None = None,
    tiebreakers: bool = True,
    gene_symbols: str | None = None,
    n_jobs: int | None = None,
) -> _results.MarkerModel:
    """Fit a small classifier on the genes of stored signatures or of a panel, for `tl.annotate`.

    It is a regularised linear discriminant of all groups of at least two cells, on the matrix that
    was fitted. It also records how high every other gene gets, by which new types are recognised.
    The model of a panel is trained on counts, as its assay gives them, and knows the groups that
    the panel was to tell apart.

    Parameters
    ----------
    key
        The `key_added` of the fit.
    n_genes
        Use only the first few genes of each signature, or of the panel.
    tiebreakers
        Add the genes that best tell each group from its nearest ones, within the fit's `mask_var`
        and after its covariates: a few hundred for use, and a reserve for queries that lack some.
        Labels then hold better in another study. A panel or `n_genes` is a budget, and gets none.
    gene_symbols
        A column of `var` to name the model's genes by. Queries are matched without it: the model
        keeps both symbols and IDs, if `var` has both.
    n_jobs
        Threads, as in `tl.allboost`.
    """
    most = None if n_genes is None else _checks.whole_number("n_genes", n_genes, least=1)
    result = _results.read(adata, key)
    is_panel = "panel" in result.stored
    budgeted = most is not None or is_panel
    tiebreakers = _checks.flag("tiebreakers", tiebreakers) and not budgeted
    result.require_groups("get.model")
    result.refuse_tree("get.model")
    if is_panel:
        genes = result.table("panel")["position"].to_numpy()[:most]
    else:
        markers = result.table("markers")
        genes = pd.unique(markers.groupby("group").head(most or len(markers))["position"])
    if not len(genes):
        raise ValueError(f"The result {key!r} has no genes to build a model on.")
    if len(genes) > MAX_GENES and not is_panel:
        raise ValueError(
            f"The result {key!r} has {len(genes):,} genes; a model takes {MAX_GENES:,}. "
            "Pass n_genes."
        )
    inputs = _results.stored_inputs(adata, result, n_jobs)
    expression, labels = inputs.expression, inputs.labels
    names = gene_names(expression.var, gene_symbols)
    repeated = names.duplicated(keep=False)
    # Raises for a name that is ambiguous.
    find_genes(names[genes[repeated[genes]]], pd.DataFrame(index=names))

    assert labels is not None
    kept = concerned(served_pairs(inputs)) if is_panel else labels.sizes >= FEWEST_CELLS
    if kept.sum() < 2:
        raise ValueError("A model needs two groups of at least two cells.")
    scale, matrix = training_scale(expression, is_panel)
    groups, codes = labels.among(kept)
    dataset = replace(inputs.dataset, matrix=matrix, labels=codes, n_labels=len(groups))
    dataset = replace(dataset, allowed=dataset.allowed & ~repeated)
    # A query's gene could not be matched to a name that is there twice.
    named = np.flatnonzero(~repeated)
    second = second_names(expression.var, names)
    return _results.MarkerModel(
        groups=groups,
        scale=scale,
        reference=rounded(train(dataset, genes, tiebreakers).among(named)),
        all_genes=names[named].tolist(),
        second_names=[second[gene] for gene in named] if second else [],
        hierarchy=_hierarchy(adata, result.params["groupby"], groups),
    )


def _hierarchy(adata: AnnData, groupby: str, groups: list[str]) -> dict[str, list[str]]:
    """The branches of a stored tree that hold at least two of these groups."""
    hierarchy = {
        branch: [name for name in below if name in groups]
        for branch, below in branches(adata, groupby).items()
    }
    return {branch: below for branch, below in hierarchy.items() if len(below) > 1}
