"""Which genes may enter a signature, and the reason if none may."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import _checks
from .._types import Bools, Floats, Ints
from .covariates import REDUNDANT, centred
from .dataset import FEWEST_CELLS, NO_GENES, Contrast
from .design import Design
from .target import Target

#: How many of a target's strongest candidates are singled out.
N_LEADERS = 40
CONFOUNDED = "confounded: the covariates explain it fully"

_SIGNS = {"up": 1, "down": -1, "both": 0}
# By the first filter that no gene passes.
_REASONS = {
    "allowed": "no allowed gene varies",
    "direction": "no gene differs in the direction asked for",
    "min_fraction": "no candidate is detected in min_fraction of the cells",
    "noise": "no gene stands out from noise",
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The defaults pass every gene. They also stand in for a filter that a stored fit lacks."""

    direction: str = "both"
    min_fraction: float = 0.0
    noise_level: float | None = None

    def __post_init__(self) -> None:
        _checks.one_of("direction", self.direction, list(_SIGNS))
        fraction = _checks.number("min_fraction", self.min_fraction, least=0, most=1)
        _checks.assign(self, min_fraction=fraction)
        if self.noise_level is not None:
            level = _checks.number("noise_level", self.noise_level, above=0, most=1)
            _checks.assign(self, noise_level=level)

    @property
    def sign(self) -> int:
        return _SIGNS[self.direction]


class Response(NamedTuple):
    """A contrast's vector `y` after the covariates, as far as the filters need it."""

    products: Floats  # with every gene
    norm: float  # y'y
    low: float  # the range of `y`
    high: float
    variances: Floats  # per gene: its variance in the cells that `y` gives weight to
    reason: str = ""  # why there is nothing to fit


def screen(
    designs: Mapping[str, Design], contrasts: Sequence[Contrast], filters: Filters
) -> list[Target]:
    """The targets of the contrasts that have a design."""
    screens = {design: Screen(design, filters) for design in set(designs.values())}
    return [screens[designs[c.name]].target(c) for c in contrasts if c.name in designs]


class Screen:
    """The filters on one design."""

    def __init__(self, design: Design, filters: Filters) -> None:
        self._design = design
        self._filters = filters
        self._allowed = design.dataset.allowed & design.usable
        self._variances = design.adjusted / (design.n_cells - design.covariates.rank)
        # Minus the logarithm of the chance that one test may have of passing noise.
        self._threshold = 0.0
        if filters.noise_level is not None:
            n_genes = max(int(self._allowed.sum()) + design.dataset.n_dropped, 1)
            self._threshold = math.log(n_genes * (1 if filters.sign else 2) / filters.noise_level)

    def target(self, contrast: Contrast) -> Target:
        design = self._design
        response = self.response(contrast)
        genes, reason, n_eligible = NO_GENES, response.reason, 0
        if not reason:
            stages, n_eligible = self.stages(contrast, response)
            genes = np.flatnonzero([*stages.values()][-1])
            reason = "" if len(genes) else self._reason(stages)
        mandatory = contrast.mandatory
        if len(mandatory):
            fixed = mandatory[design.adjusted[mandatory] > REDUNDANT * design.norms[mandatory]]
            genes = np.union1d(genes, fixed)
            mandatory = genes.searchsorted(fixed)
        products = response.products[genes]
        norms = design.norms[genes]
        return Target(
            design=design,
            contrast=contrast,
            sign=self._filters.sign,
            genes=genes,
            products=products,
            norms=norms,
            mandatory=mandatory,
            leaders=_leaders(products**2 / norms, mandatory),
            norm=response.norm,
            reason=reason,
            all_products=response.products,
            n_eligible=n_eligible,
        )

    def stages(self, contrast: Contrast, response: Response) -> tuple[dict[str, Bools], int]:
        """The genes that are left after each filter, and how many chance could have let through."""
        sign = self._filters.sign
        common = self._allowed & self._is_common(contrast, response.products)
        directed = self._allowed & (sign * response.products > 0) if sign else self._allowed
        detected = directed & common
        significant = self._stands_out(response, detected) if self._threshold > 0 else detected
        stages = {
            "allowed": self._allowed,
            "direction": directed,
            "min_fraction": detected,
            "noise": significant,
        }
        return stages, int(np.count_nonzero(common))

    def response(self, contrast: Contrast) -> Response:
        """A group's indicator or a continuous target, as a rule scaled to variance 1."""
        design = self._design
        if contrast.column is not None:
            return self._continuous(contrast.column)
        rows = design.rows_of(contrast.group)
        size = int(design.stats.sizes[rows].sum())
        if size < FEWEST_CELLS or size == design.n_cells:
            return self._nothing("too few cells")
        share = size / design.n_cells
        spread = math.sqrt(size * (design.n_cells - size)) / design.n_cells
        products = design.label_products(rows).sum(axis=0) / spread
        if design.covariates.rank:
            residual = design.covariates.residual(design.dataset.has_label(contrast.group) * 1.0)
            return self._of_residual(products, residual / spread, design.n_cells)
        low, high = -share / spread, (1 - share) / spread
        return Response(products, float(design.n_cells), low, high, self._variances)

    def _continuous(self, column: int) -> Response:
        design, dataset = self._design, self._design.dataset
        products, residual = design.value_products(column)
        whole = centred(dataset.values[:, column]) if design.covariates.rank else residual
        norm = float(whole @ whole) if dataset.center else 0.0
        if dataset.standardise and norm:
            spread = math.sqrt(norm / design.n_cells)
            return self._of_residual(products / spread, residual / spread, design.n_cells)
        return self._of_residual(products, residual, norm)

    def _of_residual(self, products: Floats, residual: Floats, norm_before: float) -> Response:
        design = self._design
        squares = residual**2
        norm = float(squares.sum())
        if norm <= REDUNDANT * norm_before:
            return self._nothing(CONFOUNDED if norm_before else "it is constant")
        # A group that lies in one batch meets that batch's variance, not the average one.
        variances = self._variances
        for codes, within in zip(design.covariates.factors, design.level_variances, strict=True):
            weights = np.bincount(codes, squares / norm, len(within))
            variances = np.maximum(variances, weights @ within)
        return Response(products, norm, residual.min(), residual.max(), variances)

    def _nothing(self, reason: str) -> Response:
        return Response(np.zeros(len(self._variances)), 0.0, 0.0, 0.0, self._variances, reason)

    def _is_common(self, contrast: Contrast, products: Floats) -> Bools | bool:
        """Detected in `min_fraction` of the group, or of the reference if lower in the group."""
        design, filters = self._design, self._filters
        if not filters.min_fraction or design.dataset.scale == "signed":
            return True
        rows = design.rows_of(contrast.group)
        size = int(design.stats.sizes[rows].sum())
        counts = design.stats.counts[rows].sum(axis=0, dtype=np.int32)
        inside = counts / size >= filters.min_fraction
        if filters.sign > 0 or size == design.n_cells:
            return inside
        outside = (design.counts - counts) / (design.n_cells - size) >= filters.min_fraction
        return outside if filters.sign else np.where(products < 0, outside, inside)

    def _stands_out(self, response: Response, among: Bools) -> Bools:
        """Which of some genes pass Bennett's inequality.

        If a gene has nothing to do with the target, their inner product is a sum of independent
        terms with mean 0. With total variance `v` and no term above `b`, it exceeds `t` with a
        chance of at most `exp(-v/b² h(bt/v))`, where `h(u) = (1 + u) log(1 + u) - u`. Unlike a
        normal tail, this holds for a gene seen in three cells.
        """
        design = self._design
        # The bound is never below the normal one, which is much cheaper.
        least = 2 * self._threshold * response.norm * response.variances
        passed = among & (response.products**2 >= least)
        genes = np.flatnonzero(passed)
        products = response.products[genes]
        variance = response.norm * response.variances[genes]
        above = design.stats.highs[genes] - design.means[genes]
        below = design.means[genes] - design.stats.lows[genes]
        along, against = np.where(products < 0, [below, above], [above, below])
        largest = np.maximum(response.high * along, -response.low * against)
        u = largest * np.abs(products) / variance
        passed[genes] = variance / largest**2 * ((1 + u) * np.log1p(u) - u) >= self._threshold
        return passed

    def _reason(self, stages: dict[str, Bools]) -> str:
        stage = next(name for name, genes in stages.items() if not genes.any())
        if stage == "noise" and self._design.n_cells < 3 * self._threshold:
            # Not even a perfect marker could have passed.
            return "too few cells to tell a gene from noise: pass noise_level=None"
        return _REASONS[stage]


def _leaders(scores: Floats, mandatory: Ints) -> Ints:
    if len(scores) <= N_LEADERS:
        return np.arange(len(scores))
    scores[mandatory] = np.inf
    count = min(N_LEADERS + len(mandatory), len(scores))
    return np.sort(scores.argpartition(-count)[-count:])
