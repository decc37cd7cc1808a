"""How a query is brought to the scale of a model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._checks import logger
from .._matrix import Matrix
from .._types import Floats, Ints
from .expression import Expression
from .scale import FEW_CELLS, Scale, log_base_of, normalised_sum, unlogged, unlogged_sample
from .values import base_of_logs

# Log values whose totals differ from the model's by more than this factor were normalised to
# another sum. To judge that, the query's genes must hold this share of the training counts.
_OTHER_SUM, _ENOUGH = 1.5, 0.7
# A query with this many times the training genes is taken to have all that were measured.
_WIDER = 1.5
_MOST_GENES = 8000  # with this many, uneven totals are not due to dropped genes
_FAR = 8.0  # a factor between totals that cell types alone do not explain
_CELLS = 50  # whose totals are looked at
_WORDS = {
    "log": "log-normalised values",
    "linear": "values that are not logarithms",
    "signed": "z-scores or other values with negative entries",
}


class Conversion(NamedTuple):
    matrix: Matrix
    transform: Callable[[Floats], Floats] | None  # of the non-zero values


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


def _only_low(query: Expression, scale: Scale, places: Ints, normalize: bool | str) -> bool:
    """Whether a query that looks like logarithms is on the scale of a linear model after all."""
    if (query.scale, scale.kind) != ("log", "linear") or base_of_logs(query.matrix):
        return False
    few = query.matrix.shape[0] < FEW_CELLS
    return normalize is False or (few and not _yardstick(query, scale, places).other_total(None))


class _Yardstick(NamedTuple):
    """What a query's totals are held against."""

    matrix: Matrix  # the genes of the query that totals run over
    total: float  # of a typical training cell over those, or 0 if that is unknown
    comparable: bool  # whether a query on the model's scale must come close to it
    share: float  # of the training counts, in the genes that the query has

    def other_total(self, log_base: float | None) -> float | None:
        """The query's typical total, if it was normalised to another sum."""
        # An unusual cell may hold most of its counts in genes that the query lacks.
        lowest = self.total / _OTHER_SUM * (1.0 if self.share > 0.98 else 0.5)
        highest, n_cells = self.total * _OTHER_SUM, self.matrix.shape[0]
        if self.matrix.source.any_order:
            # If cells at random places all agree, it is not worth hashing every name for a draw.
            places = np.unique(np.random.default_rng(0).integers(n_cells, size=_CELLS))
            totals = unlogged(self.matrix.take_rows(places), log_base).sum(axis=1)
            if lowest < totals.min() and totals.max() < highest:
                return None
        own = float(np.median(unlogged_sample(self.matrix, log_base, _CELLS).sum(axis=1)))
        return own if own and not lowest < own < highest else None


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
        matrix, base = query.matrix, log_base_of(query) if traced else query.log_base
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
    values = unlogged_sample(yardstick.matrix, log_base, _CELLS)
    cut_down = scale.uneven and len(scale.genes) < _MOST_GENES
    wanted = scale.full_total or (0.0 if cut_down else scale.total)
    own, total = float(np.median(values.sum(axis=1))), yardstick.total
    far = own and total and not 1 / _FAR < own / total < _FAR
    if wanted and (found := normalised_sum(values)):
        # Among few genes a cell's smallest value is often several counts, which gives a multiple.
        ratio = found / wanted
        multiple = np.isclose(ratio, round(ratio), 1e-3) and not (far and own > total)
        if multiple or 1 / _OTHER_SUM < ratio < _OTHER_SUM:
            return 1.0
        logger.warning("The query was normalised to %g, not %g: rescaling.", found, wanted)
        return 1 / ratio
    if far and scale.uneven and values.shape[0] >= FEW_CELLS:
        raise ValueError(
            f"{_sums(own, total)}. Normalise the query as the training data, or pass "
            "normalize=False if it is."
        )
    return 1.0
