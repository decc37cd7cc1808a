"""The scale that a model was trained on, and how a query is brought to it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix
from .._types import Floats, Ints
from .expression import Expression
from .options import logger

_SAMPLE = 500  # cells
# Log values whose totals differ from the model's by more than this factor were normalised to
# another sum. To judge that, the query's genes must hold this share of the training counts.
_OTHER_SUM, _ENOUGH = 1.5, 0.7
_WORDS = {
    "log": "log-normalised values",
    "linear": "values that are not logarithms",
    "signed": "z-scores or other values with negative entries",
}


class Scale(NamedTuple):
    kind: str  # as `Expression.scale`
    log_base: float
    total: float  # of a typical training cell, before the logarithm
    genes: list[str]  # all genes of the training data
    shares: Floats  # of that total


class Conversion(NamedTuple):
    matrix: Matrix
    transform: Callable[[Floats], Floats] | None  # of the non-zero values


def measure_scale(expression: Expression, names: list[str]) -> Scale:
    if expression.scale != "log":
        return Scale(expression.scale, np.e, 0.0, [], np.empty(0))
    values = _sample(expression.matrix, expression.log_base)
    means = values.sum(axis=0)
    # Three digits are enough, and keep a model file small.
    shares = np.array([float(f"{share:.2e}") for share in (means / (means.sum() or 1.0)).tolist()])
    return Scale(
        "log", float(expression.log_base), float(np.median(values.sum(axis=1))), names, shares
    )


def convert(query: Expression, scale: Scale, places: Ints, normalize: bool | str) -> Conversion:
    """`query` is as stored. `places` has each gene of the scale's position in it, or -1."""
    matrix, kind = query.matrix, query.scale
    if scale.kind == "log" and normalize != "auto" and kind != "signed":
        kind = "linear" if normalize else "log"
    if kind != scale.kind and (kind, scale.kind) != ("linear", "log"):
        raise ValueError(
            f"The model was trained on {_WORDS[scale.kind]}, but the query holds {_WORDS[kind]}, "
            "which cannot be brought to that scale. Pass other values with layer= or use_raw=True."
        )
    if scale.kind != "log":
        return Conversion(matrix, None)

    # Totals run over the genes that both have, so that missing ones do not inflate the others.
    share = scale.shares[places >= 0].sum() / (scale.shares.sum() or 1.0)
    shared, total = matrix.take_genes(np.unique(places[places >= 0])), scale.total * share
    base, factor = query.log_base, 1.0
    if kind == "linear":
        logger.warning("The query holds counts: bringing them to the model's log scale on the fly.")
        at_hand = query.totals if shared.shape == matrix.shape else None
        totals = shared.row_summaries()[:, 0] if at_hand is None else at_hand
        matrix, base = matrix.log_normalised(total, totals), np.e
    elif share >= _ENOUGH and normalize == "auto":
        own = float(np.median(_sample(shared, base, 50).sum(axis=1)))
        if own and not 1 / _OTHER_SUM < own / total < _OTHER_SUM:
            logger.warning(
                "The query's cells sum to %.4g, the model's to %.4g: rescaling.", own, total
            )
            factor = total / own
    if factor == 1 and base == scale.log_base:
        return Conversion(matrix, None)
    return Conversion(
        matrix, lambda x: np.log1p(factor * np.expm1(x * np.log(base))) / np.log(scale.log_base)
    )


def _sample(matrix: Matrix, log_base: float, size: int = _SAMPLE) -> Floats:
    """Some cells' values before the logarithm, sparse."""
    values = matrix.take_rows(np.arange(0, matrix.shape[0], matrix.shape[0] // size + 1)).to_csc()
    values.data = np.expm1(values.data * np.log(log_base))
    return values
