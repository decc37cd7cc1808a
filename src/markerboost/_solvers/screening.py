"""Targets as solvers see them: which genes may enter a signature, and the reason if none may."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from .._types import Array, Bools, Floats, Ints
from .covariates import REDUNDANT, centred
from .design import Design

#: How many of a target's strongest candidates are singled out.
LEADERS = 40
FEWEST_CELLS = 2
CONFOUNDED = "confounded: the covariates explain it fully"
NO_GENES = np.empty(0, np.int64)

# By the last filter that left any gene.
_REASONS = (
    "no allowed gene varies",
    "no gene differs in the direction asked for",
    "no candidate is detected in min_fraction of the cells",
    "no gene stands out from noise",
    "",
)


class Filters(NamedTuple):
    sign: int = 0  # 1 for genes that rise with the target, -1 for those that fall, 0 for both
    min_fraction: float = 0.0
    noise_level: float | None = None


class Target(NamedTuple):
    """What solvers know of a target `y`, after the covariates. Arrays run over `genes`."""

    genes: Ints  # sorted: the candidates and the mandatory genes
    products: Floats  # with `y`
    norms: Floats  # as in `Design`
    adjusted: Floats
    mandatory: Ints  # places in `genes`
    leaders: Ints  # sorted places: the mandatory genes, and those that explain most on their own
    norm: float  # y'y
    reason: str  # why there is no candidate
    all_products: Floats  # of `y` with every gene
    n_eligible: int  # genes that chance could have made candidates
    n_given: int  # mandatory genes, also those left out because they do not vary
    ridge: Floats | float = 0.0  # per mandatory gene, relative to its norm
    start: Floats | float = 0.0  # their coefficients that `y` is already the residual of


class Screen:
    """Makes the targets of one design."""

    def __init__(self, design: Design, allowed: Bools, filters: Filters) -> None:
        self._design, self._filters = design, filters
        self._allowed = allowed & design.usable
        self._fixable = design.adjusted > REDUNDANT * design.norms
        self._variances = design.adjusted / (design.n_cells - design.covariates.rank)
        self._bar = 0.0
        if filters.noise_level is not None:
            n_tests = max(int(self._allowed.sum()), 1) * (1 if filters.sign else 2)
            self._bar = math.log(n_tests / filters.noise_level)

    def group(self, label: int, given: Ints) -> Target:
        """The indicator of a label, scaled to variance 1."""
        design = self._design
        size, n_cells = int(design.stats.sizes[label]), design.n_cells
        if size < FEWEST_CELLS or size == n_cells:
            return self._nothing(given, "too few cells")
        spread = math.sqrt(size * (n_cells - size)) / n_cells
        products, residual = design.correlate_label(label)
        products /= spread
        counts = design.stats.counts[label], size, n_cells - size
        if residual is None:
            share = size / n_cells
            extent = float(n_cells), -share / spread, (1 - share) / spread, self._variances
            return self._target(products, given, counts, extent, "")
        return self._vector(products, residual / spread, given, counts, n_cells)

    def vector(self, column: int, given: Ints, standardise: bool) -> Target:
        """A continuous target."""
        design = self._design
        products, residual = design.correlate_values(column)
        # Without covariates, the residual is the centred target itself.
        whole = centred(design.values[:, column]) if design.covariates.rank else residual
        variance = float(whole @ whole) / design.n_cells if design.center else 0.0
        if standardise and variance:
            products, residual, variance = products / variance**0.5, residual / variance**0.5, 1.0
        counts = design.counts, design.n_cells, 0
        return self._vector(products, residual, given, counts, variance * design.n_cells)

    def _nothing(self, given: Ints, reason: str) -> Target:
        counts, extent = (self._design.counts, 1, 0), (0.0, 0.0, 0.0, self._variances)
        return self._target(np.zeros(len(self._variances)), given, counts, extent, reason)

    def _vector(
        self, products: Floats, residual: Floats, given: Ints, counts: tuple, total: float
    ) -> Target:
        design, squares = self._design, residual**2
        norm, variances = float(squares.sum()), self._variances
        if norm <= REDUNDANT * total:
            reason = CONFOUNDED if total else "it is constant"
            return self._nothing(given, reason)
        # A group that lies in one batch meets that batch's variance, not the average one.
        for codes, within in zip(design.covariates.factors, design.level_variances, strict=True):
            variances = np.maximum(
                variances, np.bincount(codes, squares / norm, len(within)) @ within
            )
        extent = norm, residual.min(), residual.max(), variances
        return self._target(products, given, counts, extent, "")

    def _target(
        self, products: Floats, given: Ints, counts: tuple, extent: tuple, reason: str
    ) -> Target:
        design, filters = self._design, self._filters
        genes, passed, n_eligible = _filter(
            np.zeros_like(self._allowed) if reason else self._allowed, products, filters.sign,
            design.counts, *counts, filters.min_fraction,
            design.stats.lows, design.means, design.stats.highs, *extent, self._bar,
        )  # fmt: skip
        if passed == 3 and design.n_cells < 3 * self._bar:
            # Not even a perfect marker could have passed.
            reason = "too few cells to tell a gene from noise: pass noise_level=None"
        mandatory = NO_GENES
        if len(given):
            fixed = given[self._fixable[given]]
            genes = np.union1d(genes, fixed)
            mandatory = np.searchsorted(genes, fixed)
        all_products, products, norms = products, products[genes], design.norms[genes]
        leaders = np.arange(len(genes))
        if len(genes) > LEADERS:
            scores = products**2 / norms
            scores[mandatory] = np.inf
            count = min(LEADERS + len(mandatory), len(genes))
            leaders = np.sort(scores.argpartition(-count)[-count:])
        return Target(
            genes, products, norms, design.adjusted[genes], mandatory, leaders,
            extent[0], reason or _REASONS[passed], all_products, n_eligible, len(given),
        )  # fmt: skip


@njit(nogil=True, cache=True, error_model="numpy")
def _filter(
    allowed: Bools, products: Floats, sign: int,
    all_counts: Array, counts: Array, n_inside: int, n_outside: int, min_fraction: float,
    lows: Floats, means: Floats, highs: Floats,
    norm: float, y_low: float, y_high: float, variances: Floats, bar: float,
) -> tuple[Ints, int, int]:  # fmt: skip
    """The genes that pass, how many filters some gene passed, and how many genes are detected.

    The noise filter is Bennett's inequality. If a gene has nothing to do with the target, their
    inner product is a sum of independent terms with mean 0. With total variance `v` and no term
    above `b`, it exceeds `t` with a chance of at most `exp(-v/b² h(bt/v))`, where
    `h(u) = (1 + u) log(1 + u) - u`. Unlike a normal tail, this holds for a gene seen in three
    cells. A gene passes if the chance is at most `exp(-bar)`.
    """
    # The cheap filters come first, in a loop without branches: their outcomes are unpredictable.
    stages, passed, n_detected = np.empty(len(allowed), np.uint8), 0, 0
    for j in range(len(allowed)):
        product, inside, outside = products[j], counts[j], all_counts[j] - counts[j]
        # A gene that is lower in the group has to be seen in the reference.
        lower = ((sign or product) < 0) & (n_outside > 0)
        common = (outside if lower else inside) / (n_outside if lower else n_inside) >= min_fraction
        directed = (sign == 0) | (sign * product > 0)
        # Bennett's bound is never below the normal one, which is much cheaper.
        strong = product**2 >= 2 * bar * (norm * variances[j])
        stages[j] = stage = allowed[j] * (1 + directed * (1 + common * (1 + strong)))
        passed, n_detected = max(passed, stage), n_detected + (allowed[j] & common)

    kept, n = np.empty(len(allowed), np.int64), 0
    for j in range(len(allowed)):
        if stages[j] < 4:
            continue
        if bar > 0:
            product, variance = products[j], norm * variances[j]
            along, against = highs[j] - means[j], means[j] - lows[j]
            if product < 0:
                along, against = against, along
            largest = max(y_high * along, -y_low * against)
            u = largest * abs(product) / variance
            if variance / largest**2 * ((1 + u) * math.log1p(u) - u) < bar:
                continue
        kept[n] = j
        n += 1
    return kept[:n].copy(), min(passed, 3) + (n > 0), n_detected
