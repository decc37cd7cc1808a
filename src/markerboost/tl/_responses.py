"""What a condition changes in each cell type."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from .. import _checks, _results
from .._inputs.conditions import take_conditions
from .._inputs.contrasts import Groups
from .._inputs.dataset import DataOptions, take_inputs
from .._matrix.threads import serial_blas
from .._methods.responses import find_responses
from .._results.responses import write_responses
from .._solvers.filters import Filters
from ._docs import shared_docs
from ._fit import copied


@serial_blas()
@shared_docs
def responses(
    adata: AnnData,
    groupby: str,
    *,
    within: str,
    reference: Any,
    sample_key: str | None = None,
    groups: Any = None,
    n_genes: int | None = 10,
    min_fraction: float = 0.1,
    min_fold_change: float = 1.5,
    noise_level: float = 0.05,
    layer: str | None = None,
    use_raw: bool | None = None,
    normalize: bool | Literal["auto"] = "auto",
    mask_var: Any = None,
    covariates: str | Sequence[str] | None = None,
    key_added: str = "markerboost_responses",
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData | None:
    """Find the response to a condition that cell types share, and what each type adds to it.

    A gene is shared if most types change it in one direction. Any other is specific to a type
    that changes it at least twice as much as the other types do, on the log scale. The types are
    ranked by how well held-out cells show the condition, each after training on equally many.
    Read the genes with `get.responses_df`, and the ranks with `get.summary_df`.

    Parameters
    ----------
    adata
        Log-normalised values or counts, dense or sparse.
    groupby, within
        The columns of `obs` with the conditions and with the cell types.
    reference
        The condition that the others are compared with, or several.
    sample_key
        A column of `obs` with each cell's donor or sample. A gene must then stand out between
        donors, of which a type needs three in each condition. Donors that have both are paired.
        Without it, cells count as independent, and differences between donors pass for responses.
    groups
        The conditions to report; all but the reference by default.
    n_genes
        The most genes in each direction: of the shared ones, and of each type's. `None` keeps all.
    min_fraction
        A gene must be detected in this fraction of a type's cells, on the side where it is higher.
    min_fold_change
        How many times higher or lower its mean expression must be.
    noise_level
        The false discovery rate: of the shared genes, and of each type's.
    {data}
    rng
        A seed or a generator, for the folds and the training cells of the ranking.
    """
    _results.check_key(adata, key_added)
    copy = _checks.flag("copy", copy)
    if n_genes is not None:
        n_genes = _checks.whole_number("n_genes", n_genes, least=1)
    filters = Filters(
        min_fraction=min_fraction,
        noise_level=_checks.number("noise_level", noise_level, above=0, most=1),
        min_fold_change=_checks.number("min_fold_change", min_fold_change, least=1),
    )
    data = DataOptions(
        layer=layer,
        use_raw=use_raw,
        normalize=normalize,
        mask_var=mask_var,
        covariates=covariates,
        sample_key=sample_key,
        n_jobs=n_jobs,
    )
    conditions = Groups(groupby=groupby, groups=groups, reference=reference)
    question = take_conditions(adata, conditions, within)
    inputs = take_inputs(adata, question, data)
    if sample_key is None:
        _checks.logger.warning(
            "Cells count as independent, so differences between donors can pass for responses. "
            "If there are several donors, name their column in sample_key."
        )
    # One seed for all conditions, so that each has the result that it would have alone.
    seed = np.random.default_rng(rng).integers(2**63)
    found = {
        name: find_responses(inputs.dataset, alike, filters, n_genes, np.random.default_rng(seed))
        for name, alike in question.by_condition.items()
    }
    params = {"method": "responses", **asdict(filters), "n_genes": n_genes}
    adata = copied(adata) if copy else adata
    write_responses(adata, key_added, question, inputs, params, found)
    return adata if copy else None
