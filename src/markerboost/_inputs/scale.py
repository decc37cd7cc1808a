"""The scale that a model was trained on, and how a query is brought to it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._matrix import Matrix
from .._types import Floats, Ints
from .expression import Expression
from .options import logger
from .values import base_of_logs

_SAMPLE, _FEW_CELLS = 500, 10
# Log values whose totals differ from the model's by more than this factor were normalised to
# another sum. To judge that, the query's genes must hold this share of the training counts.
_OTHER_SUM, _ENOUGH = 1.5, 0.7
# Totals are uneven if the highest twentieth is this far above the lowest. A query with this many
# times the training genes is taken to have all that were measured.
_UNEVEN, _WIDER = 1.25, 1.5
_MOST_GENES = 8000  # with this many, uneven totals are not due to dropped genes
_FAR = 8.0  # a factor between totals that cell types alone do not explain
_WORDS = {
    "log": "log-normalised values",
    "linear": "values that are not logarithms",
    "signed": "z-scores or other values with negative entries",
}


class Scale(NamedTuple):
    kind: str  # as `Expression.scale`
    log_base: float
    total: float  # of a typical training cell, before the logarithm
    uneven: bool  # whether totals differ between cells, as in counts or after genes were dropped
    full_total: float  # for uneven log values: the total before genes were dropped, or 0 if unknown
    genes: list[str]  # all genes of the training data
    shares: Floats  # of the total


class Conversion(NamedTuple):
    matrix: Matrix
    transform: Callable[[Floats], Floats] | None  # of the non-zero values


def measure_scale(expression: Expression, names: list[str]) -> Scale:
    if expression.scale == "signed":
        return Scale("signed", np.e, 0.0, True, 0.0, [], np.empty(0))
    logged = expression.scale == "log"
    base = _base(expression) if logged else expression.log_base
    values = _sample(expression.matrix, base if logged else None, _SAMPLE)
    means, totals = values.sum(axis=0), values.sum(axis=1)
    # Three digits are enough, and keep a model file small.
    shares = means / (means.sum() or 1.0)
    powers = 10.0 ** (2 - np.floor(np.log10(shares.clip(1e-20))))
    shares = np.rint(shares * powers) / powers
    low, total, high = np.quantile(totals, [0.05, 0.5, 0.95]).tolist()
    uneven = high > _UNEVEN * low
    full_total = _full_total(values.tocsr()) if logged and uneven else 0.0
    return Scale(expression.scale, base, total, uneven, full_total, names, shares)


def convert(query: Expression, scale: Scale, places: Ints, normalize: bool | str) -> Conversion:
    """`query` is as stored. `places` has each gene of the scale's position in it, or -1."""
    if scale.kind == "log" and query.scale != "signed":
        return _for_log_model(query, scale, places, normalize)
    if query.scale != scale.kind and not _only_low(query, scale, places, normalize):
        raise ValueError(
            f"The model was trained on {_WORDS[scale.kind]}, but the query holds "
            f"{_WORDS[query.scale]}, which cannot be brought to that scale. Pass other values with "
            "layer= or use_raw=True."
        )
    if scale.kind == "signed":
        _check_for_signed_model(normalize)
    elif normalize == "auto":
        _check_for_linear_model(_yardstick(query, scale, places))
    return Conversion(query.matrix, None)


def _base(expression: Expression) -> float:
    """Tools other than scanpy leave no note of their base."""
    if expression.log_base != np.e:
        return expression.log_base
    return base_of_logs(expression.matrix) or np.e


def _only_low(query: Expression, scale: Scale, places: Ints, normalize: bool | str) -> bool:
    """Whether a query that looks like logarithms is on the scale of a linear model after all."""
    if (query.scale, scale.kind) != ("log", "linear") or base_of_logs(query.matrix):
        return False
    few = query.matrix.shape[0] < _FEW_CELLS
    return normalize is False or (few and not _yardstick(query, scale, places).other_total(None))


class _Yardstick(NamedTuple):
    """What a query's totals are held against."""

    matrix: Matrix  # the genes of the query that totals run over
    total: float  # of a typical training cell over those, or 0 if that is unknown
    comparable: bool  # whether a query on the model's scale must come close to it
    share: float  # of the training counts, in the genes that the query has

    def other_total(self, log_base: float | None) -> float | None:
        """The query's typical total, if it was normalised to another sum."""
        own = float(np.median(_sample(self.matrix, log_base, 50).sum(axis=1)))
        # An unusual cell may hold most of its counts in genes that the query lacks.
        lowest = self.total / _OTHER_SUM * (1.0 if self.share > 0.98 else 0.5)
        return own if own and not lowest < own < self.total * _OTHER_SUM else None


def _yardstick(query: Expression, scale: Scale, places: Ints) -> _Yardstick:
    share = scale.shares[places >= 0].sum() / (scale.shares.sum() or 1.0)
    if scale.kind == "log" and scale.uneven and query.matrix.shape[1] > _WIDER * len(scale.genes):
        # The training genes are a few of those that were normalised, and the query has the rest.
        return _Yardstick(query.matrix, scale.full_total, scale.full_total > 0, share)
    # Totals run over the genes that both have, so that missing ones do not inflate the others.
    shared = query.matrix.take_genes(np.flatnonzero(np.bincount(places[places >= 0])))
    return _Yardstick(shared, scale.total * share, share >= _ENOUGH and not scale.uneven, share)


def _check_for_signed_model(normalize: bool | str) -> None:
    if normalize is not False:
        raise ValueError(
            "The model was trained on z-scores or other values with negative entries, which "
            "depend on the cells that were scaled together. Train on counts or log values "
            "(layer= or use_raw=True), or pass normalize=False if the query was scaled with "
            "the training data's means and spreads."
        )


def _check_for_linear_model(yardstick: _Yardstick) -> None:
    if yardstick.comparable and (own := yardstick.other_total(None)):
        raise ValueError(
            f"{_sums(own, yardstick.total)}. Normalise the query as the training data."
        )


def _for_log_model(
    query: Expression, scale: Scale, places: Ints, normalize: bool | str
) -> Conversion:
    yardstick = _yardstick(query, scale, places)
    if query.scale == "linear" if normalize == "auto" else normalize:
        matrix, base, factor = _log_normalised(query, yardstick), np.e, 1.0
    else:
        # If the model's values could not be traced back to counts, its own base is a guess.
        traced = scale.full_total or not scale.uneven or scale.log_base != np.e
        matrix, base = query.matrix, _base(query) if traced else query.log_base
        factor = _factor(yardstick, scale, base) if normalize == "auto" else 1.0
    if factor == 1 and base == scale.log_base:
        return Conversion(matrix, None)
    old, new = np.log(base), np.log(scale.log_base)
    return Conversion(matrix, lambda x: np.log1p(factor * np.expm1(x * old)) / new)


def _log_normalised(query: Expression, yardstick: _Yardstick) -> Matrix:
    if not yardstick.total:
        raise ValueError(
            "The model was trained on log values whose normalisation cannot be worked out, so "
            "counts cannot be brought to that scale. Normalise the query as the training data."
        )
    logger.warning("The query holds counts: bringing them to the model's log scale on the fly.")
    at_hand = query.totals if yardstick.matrix.shape == query.matrix.shape else None
    totals = yardstick.matrix.row_summaries()[:, 0] if at_hand is None else at_hand
    return query.matrix.log_normalised(yardstick.total, totals)


def _factor(yardstick: _Yardstick, scale: Scale, log_base: float) -> float:
    """What a query of log values is multiplied by, under the logarithm."""
    if not yardstick.comparable:
        return _factor_of_few_genes(yardstick, scale, log_base)
    if own := yardstick.other_total(log_base):
        logger.warning("%s: rescaling.", _sums(own, yardstick.total))
        return yardstick.total / own
    return 1.0


def _sums(own: float, total: float) -> str:
    return f"The query's cells sum to {own:,.0f}, the model's to {total:,.0f}"


def _factor_of_few_genes(yardstick: _Yardstick, scale: Scale, log_base: float) -> float:
    """For log values whose totals say little, because cell types differ in them."""
    values = _sample(yardstick.matrix, log_base, 50).tocsr()
    cut_down = scale.uneven and len(scale.genes) < _MOST_GENES
    wanted = scale.full_total or (0.0 if cut_down else scale.total)
    if wanted and (own := _full_total(values)):
        # Among few genes a cell's smallest value is often several counts, which gives a multiple.
        ratio = own / wanted
        if 1 / _OTHER_SUM < ratio < _OTHER_SUM or np.isclose(ratio, (2, 3, 4, 6, 12), 1e-3).any():
            return 1.0
        logger.warning("The query was normalised to %g, not %g: rescaling.", own, wanted)
        return wanted / own
    own, total = float(np.median(values.sum(axis=1))), yardstick.total
    telling = scale.uneven and values.shape[0] >= _FEW_CELLS
    if telling and own and total and not 1 / _FAR < own / total < _FAR:
        raise ValueError(
            f"{_sums(own, total)}. Normalise the query as the training data, or pass "
            "normalize=False if it is."
        )
    return 1.0


def _sample(matrix: Matrix, log_base: float | None, size: int) -> Any:
    """Some cells' values before the logarithm, sparse."""
    values = matrix.take_rows(np.sort(matrix.draw_order()[:size])).to_csc()
    if log_base is not None:
        values.data = np.expm1(values.data * np.log(log_base))
    return values


def _full_total(values: Any) -> float:
    """The sum that counts were normalised to, from some of their genes; or 0.

    A cell's smallest value is as a rule one count, that sum over the cell's total count. So the
    right sum, over that value, is a whole number in nearly every cell.
    """
    units = np.array([row.min() for row in np.split(values.data, values.indptr[1:-1]) if len(row)])
    # Counts that were never normalised all have the same smallest value, which any sum would fit.
    if len(units) < _FEW_CELLS or np.ptp(np.quantile(units, [0.2, 0.8])) <= 1e-4 * np.median(units):
        return 0.0
    sums = np.append(np.arange(1, 100_000, 0.5), 1e6)
    sums = sums[sums >= 0.999 * values.sum(axis=1).max()]
    units = np.sort(units)[:: len(units) // 30 + 1]
    errors = np.abs((sums / units[:, None] + 0.5) % 1 - 0.5).clip(max=0.02)
    fitting = np.flatnonzero((errors < 0.02).sum(axis=0) >= max(0.8 * len(units), _FEW_CELLS))
    if not len(fitting):
        return 0.0
    # Multiples of the sum fit too, and so, less well, do its neighbours.
    fitting = fitting[sums[fitting] < 1.5 * sums[fitting[0]]]
    return float(sums[fitting[errors[:, fitting].sum(axis=0).argmin()]])
