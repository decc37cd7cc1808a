"""A contrast's vector `y` after the covariates, as far as the filters need it."""

import math
from typing import NamedTuple

import numpy as np

from .._types import Floats, Ints
from .covariates import REDUNDANT, centred
from .dataset import FEWEST_CELLS, NO_GENES, Contrast
from .design import Design

CONFOUNDED = "confounded: the covariates explain it fully"


class Response(NamedTuple):
    products: Floats  # with every gene
    variances: Floats  # per gene: its variance in the cells that `y` gives weight to
    norm: float = 0.0  # y'y
    low: float = 0.0  # the range of `y`
    high: float = 0.0
    # The cells of the group and of the reference, less what the covariates take of their weight.
    sizes: tuple[float, float] = (0.0, 0.0)
    unit: float = 1.0  # what the indicator or the continuous target was divided by
    rows: Ints = NO_GENES  # the group's, in the design's sums
    column: int | None = None  # as in `Contrast`
    reason: str = ""  # why there is nothing to fit


def response_of(design: Design, contrast: Contrast) -> Response:
    """A group's indicator or a continuous target, as a rule scaled to variance 1."""
    rows = design.rows_of(contrast.group)
    if contrast.column is not None:
        return _continuous(design, contrast.column)._replace(rows=rows, column=contrast.column)
    size = int(design.stats.sizes[rows].sum())
    if size < FEWEST_CELLS or size == design.n_cells:
        return _nothing(design, "too few cells")
    share = size / design.n_cells
    spread = math.sqrt(size * (design.n_cells - size)) / design.n_cells
    products = design.label_products(rows).sum(axis=0) / spread
    if design.covariates.rank:
        residual = design.covariates.residual(design.dataset.has_label(contrast.group) * 1.0)
        response = _of_residual(design, products, residual / spread, design.n_cells)
        return response._replace(unit=spread, rows=rows)
    return Response(
        products=products,
        variances=design.variances,
        norm=float(design.n_cells),
        low=-share / spread,
        high=(1 - share) / spread,
        sizes=(size, design.n_cells - size),
        unit=spread,
        rows=rows,
    )


def _continuous(design: Design, column: int) -> Response:
    dataset = design.dataset
    products, residual = design.value_products(column)
    whole = centred(dataset.values[:, column]) if design.covariates.rank else residual
    norm = float(whole @ whole) if dataset.center else 0.0
    if dataset.standardise and norm:
        spread = math.sqrt(norm / design.n_cells)
        response = _of_residual(design, products / spread, residual / spread, design.n_cells)
        return response._replace(unit=spread)
    return _of_residual(design, products, residual, norm)


def _of_residual(
    design: Design, products: Floats, residual: Floats, norm_before: float
) -> Response:
    squares = residual**2
    norm = float(squares.sum())
    if norm <= REDUNDANT * norm_before:
        return _nothing(design, CONFOUNDED if norm_before else "it is constant")
    weights = squares / norm
    # A group that lies in one batch meets that batch's variance, not the average one.
    variances = design.variances
    for codes, within in zip(design.covariates.factors, design.level_variances, strict=True):
        variances = np.maximum(variances, np.bincount(codes, weights, len(within)) @ within)
    sizes = _effective_size(weights * (residual > 0)), _effective_size(weights * (residual < 0))
    return Response(products, variances, norm, residual.min(), residual.max(), sizes)


def _effective_size(weights: Floats) -> float:
    """Kish's: the number of equal weights that would be as evenly spread."""
    return float(weights.sum() ** 2 / (weights @ weights or 1.0))


def _nothing(design: Design, reason: str) -> Response:
    return Response(np.zeros(len(design.variances)), design.variances, reason=reason)
