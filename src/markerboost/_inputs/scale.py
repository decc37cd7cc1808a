"""The scale that a model is trained on, and whether a query can be brought to it."""

from dataclasses import replace
from typing import Any

import numpy as np
from anndata import AnnData

from .. import _checks
from .._matrix import Matrix
from .._methods.annotation.query import Scale, renormalised
from .._types import Floats, Ints
from .assay import log_counts
from .expression import Expression, take_expression
from .normalisation import TARGET_SUM
from .values import judge_cells, sample_cells

_EVEN = 1.25  # cells have one total if the highest tenth is less than this far above the lowest
_OTHER_TOTAL = 2.0
_ENOUGH = 0.7  # of the training data's total, in the genes by which a query's totals are judged
_WORDS = {
    "log": "log-normalised values",
    "counts": "counts",
    "linear": "values that are not logarithms",
    "signed": "z-scores or other values with negative entries",
}


def fitted_scale(expression: Expression) -> Scale:
    """Of the values as they are."""
    if expression.normalized:
        return Scale("log", TARGET_SUM)
    if expression.scale == "signed":
        return Scale("signed", 0.0)
    low, median, high = np.quantile(_totals(expression.matrix), [0.1, 0.5, 0.9])
    return Scale(expression.scale, float(median) if high < _EVEN * low else 0.0)


def training_scale(expression: Expression, is_panel: bool = False) -> tuple[Scale, Matrix]:
    """Logarithms of counts are normalised anew, over the genes that there are.

    Then their base, their total, and genes that were dropped since play no part. A panel's model
    takes the counts themselves, since its assay has no total to normalise by.
    """
    if is_panel and expression.scale == "log":
        return Scale("counts", 0.0), log_counts(expression.matrix)
    scale, matrix = fitted_scale(expression), expression.matrix
    is_stored_log = scale.kind == "log" and not expression.normalized
    if is_stored_log and (scale.total or _are_logs_of_counts(matrix)):
        every_gene = np.arange(matrix.shape[1])
        return Scale("log", TARGET_SUM), renormalised(matrix, every_gene, TARGET_SUM)
    return scale, matrix


def take_query(
    query: AnnData, scale: Scale, layer: Any, use_raw: bool | None, normalize: Any, n_jobs: Any
) -> Expression:
    """Counts and logarithms serve a model of logarithms. Any other needs its own kind of values."""
    _checks.one_of("normalize", normalize, ["auto", True, False])
    converts = scale.kind == "log" and scale.total > 0
    if scale.kind == "signed" and use_raw is None:
        use_raw = False
    stays = scale.kind not in ("log", "counts") or normalize is False
    expression = take_expression(query, layer, use_raw, False if stays else normalize, n_jobs)
    if (scale.kind == "signed") != (expression.scale == "signed") or (
        scale.kind == "linear"
        and expression.scale == "log"
        and _are_logs_of_counts(expression.matrix)
    ):
        raise ValueError(
            f"The model was trained on {_WORDS[scale.kind]}, but the query holds "
            f"{_WORDS[expression.scale]}, which cannot be brought to that scale. Pass other values "
            "with layer= or use_raw=True."
        )
    if scale.kind == "signed" and normalize is not False:
        raise ValueError(
            "The model was trained on z-scores or other values with negative entries, which "
            "depend on the cells that were scaled together. Train on counts or log values "
            "(layer= or use_raw=True), or pass normalize=False if the query was scaled with "
            "the training data's means and spreads."
        )
    if scale.kind == "counts":
        return expression._replace(matrix=log_counts(expression.matrix))
    if expression.normalized and not converts:
        raise ValueError(
            "The model was trained on log values whose normalisation cannot be worked out, so "
            "counts cannot be brought to that scale. Normalise the query as the training data."
        )
    return expression


def check_totals(matrix: Matrix, scale: Scale, shares: Floats, places: Ints) -> None:
    """For a model of linear values, whose queries are used as they are."""
    share = shares[places >= 0].sum()
    if scale.kind != "linear" or not scale.total or share < _ENOUGH:
        return
    wanted = scale.total * share
    found = np.median(_totals(replace(matrix, log_base=None).take_genes(places[places >= 0])))
    if found and not wanted / _OTHER_TOTAL < found < wanted * _OTHER_TOTAL:
        raise ValueError(
            f"The query's cells sum to {found:,.0f}, the model's to {wanted:,.0f}. Normalise the "
            "query as the training data."
        )


def _totals(matrix: Matrix) -> Floats:
    cells = sample_cells(matrix.unlogged())
    return cells.sum(axis=1) if cells.shape[0] else np.zeros(1)


def _are_logs_of_counts(matrix: Matrix) -> bool:
    return judge_cells(sample_cells(matrix), is_large=False).log_base is not None
