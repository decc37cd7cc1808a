"""The outcomes `y` of some contrasts after the covariates, as far as the filters need them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._types import Floats
from .covariates import REDUNDANT, centred
from .dataset import FEWEST_CELLS, Contrast
from .design import Design
from .sides import Sides

CONFOUNDED = "confounded: the covariates explain it fully"


class _Outcome(NamedTuple):
    """One of the `Outcomes`."""

    variances: Floats
    reason: str = ""
    norm: float = 0.0
    unit: float = 1.0
    low: float = 0.0
    high: float = 0.0
    sizes: tuple[float, float] = (0.0, 0.0)


class Outcomes:
    """Groups' indicators or else continuous targets, as a rule scaled to variance 1.

    Attributes
    ----------
    products, variances
        Contrasts × genes: the inner product with `y`, and the gene's variance in the cells that `y`
        gives weight to.
    reasons
        Why there is nothing to fit, where that is so.
    norms, units, lows, highs
        Per contrast: `y'y` or 0, what the indicator or target was divided by, and the range of `y`.
    sizes
        2 × contrasts: the cells of both sides, less what the covariates take of their weight.
    columns
        Of the continuous targets, or empty.
    """

    def __init__(self, design: Design, contrasts: Sequence[Contrast]) -> None:
        self.design = design
        self.sides = sides = Sides(design, contrasts)
        self.columns = [contrast.column for contrast in contrasts if contrast.column is not None]
        if self.columns:
            self.products = np.array([design.value_products(column) for column in self.columns])
            found = [_continuous(design, column) for column in self.columns]
        else:
            self.products = design.label_products(sides.groups)
            sizes = sides.sizes.tolist()
            found = [_indicator(design, c, n) for c, n in zip(contrasts, sizes, strict=True)]
        self.reasons = [y.reason for y in found]
        self.norms = np.array([y.norm for y in found])
        self.units = np.array([y.unit for y in found])
        self.lows = np.array([y.low for y in found])
        self.highs = np.array([y.high for y in found])
        self.sizes = np.array([y.sizes for y in found], float).T
        self.products /= np.where(self.norms > 0, self.units, np.inf)[:, None]
        self.variances = np.broadcast_to(design.variances, self.products.shape)
        if design.covariates.factors:
            self.variances = np.array([y.variances for y in found])


def _indicator(design: Design, contrast: Contrast, size: int) -> _Outcome:
    n_cells = design.n_cells
    if size < FEWEST_CELLS or size == n_cells:
        return _Outcome(design.variances, "too few cells")
    share = size / n_cells
    spread = math.sqrt(size * (n_cells - size)) / n_cells
    if design.covariates.rank:
        residual = design.covariates.residual(design.dataset.has_label(contrast.group) * 1.0)
        return _of_residual(design, residual, spread, n_cells)
    return _Outcome(
        design.variances,
        norm=float(n_cells),
        unit=spread,
        low=-share / spread,
        high=(1 - share) / spread,
        sizes=(size, n_cells - size),
    )


def _continuous(design: Design, column: int) -> _Outcome:
    values = np.ascontiguousarray(design.dataset.values[:, column])
    if not design.dataset.center:
        return _of_residual(design, values, 1.0, 0.0)
    residual = design.covariates.residual(values)
    whole = centred(values) if design.covariates.rank else residual
    norm = float(whole @ whole)
    if design.dataset.standardise and norm:
        return _of_residual(design, residual, math.sqrt(norm / design.n_cells), design.n_cells)
    return _of_residual(design, residual, 1.0, norm)


def _of_residual(design: Design, residual: Floats, unit: float, norm_before: float) -> _Outcome:
    y = residual / unit
    squares = y**2
    norm = float(squares.sum())
    if norm <= REDUNDANT * norm_before:
        return _Outcome(design.variances, CONFOUNDED if norm_before else "it is constant")
    weights = squares / norm
    # A group that lies in one batch meets that batch's variance, not the average one.
    variances = design.variances
    for codes, within in zip(design.covariates.factors, design.level_variances, strict=True):
        variances = np.maximum(variances, np.bincount(codes, weights, len(within)) @ within)
    sizes = _effective_size(weights * (y > 0)), _effective_size(weights * (y < 0))
    return _Outcome(variances, norm=norm, unit=unit, low=y.min(), high=y.max(), sizes=sizes)


def _effective_size(weights: Floats) -> float:
    """Kish's: the number of equal weights that would be as evenly spread."""
    return float(weights.sum() ** 2 / (weights @ weights or 1.0))
