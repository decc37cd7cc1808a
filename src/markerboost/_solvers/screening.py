"""Which genes may enter a signature, and the reason if none may."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from .. import _checks
from .._types import Bools, Floats, Ints
from .covariates import REDUNDANT
from .dataset import NO_GENES, Contrast
from .depth import differs_beyond_depth
from .design import Design
from .noise import NoiseFilter
from .response import Response, response_of
from .sides import Sides
from .specificity import FoldChangeRule, is_prominent, is_specific
from .target import Target

#: How many of a target's strongest candidates are singled out.
N_LEADERS = 40

_SIGNS = {"up": 1, "down": -1, "both": 0}
# By the first filter that no gene passes.
_REASONS = {
    "allowed": "no allowed gene varies",
    "direction": "no gene differs in the direction asked for",
    "min_fraction": "no candidate is detected in min_fraction of the cells",
    "noise": "no gene stands out from noise",
    "depth": "no gene differs by more than sequencing depth explains",
    "min_fold_change": "no gene reaches min_fold_change",
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """The defaults pass every gene. They also stand in for a filter that a stored fit lacks."""

    direction: str = "both"
    min_fraction: float = 0.0
    noise_level: float | None = None
    min_fold_change: float | Literal["auto"] | None = None
    n_wanted: int = 0  # the genes asked for, which "auto" does not cut the candidates below
    #: 1 repeats a fit of format 1, which had no filter on depth and no permutation test.
    filter_rules: int = 2

    def __post_init__(self) -> None:
        _checks.one_of("direction", self.direction, list(_SIGNS))
        fraction = _checks.number("min_fraction", self.min_fraction, least=0, most=1)
        _checks.assign(self, min_fraction=fraction)
        if self.noise_level is not None:
            level = _checks.number("noise_level", self.noise_level, above=0, most=1)
            _checks.assign(self, noise_level=level)
        if isinstance(self.min_fold_change, str):
            _checks.one_of("min_fold_change", self.min_fold_change, ["auto"])
        elif self.min_fold_change is not None:
            least = _checks.number("min_fold_change", self.min_fold_change, least=1)
            _checks.assign(self, min_fold_change=least)

    @property
    def sign(self) -> int:
        return _SIGNS[self.direction]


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
        self._sides = Sides(design)
        self._rules = self._fold_change_rules()
        n_genes = max(int(self._allowed.sum()) + design.dataset.n_dropped, 1)
        # The chance that noise may have of passing in one direction.
        self._level = (filters.noise_level or 1.0) / (1 if filters.sign else 2)
        self._noise = NoiseFilter(
            self._sides, self._level / n_genes, by_permutation=filters.filter_rules > 1
        )

    def target(self, contrast: Contrast) -> Target:
        design = self._design
        response = response_of(design, contrast)
        genes, reason, n_eligible = NO_GENES, response.reason, 0
        if not reason:
            stages, n_eligible = self.stages(contrast, response)
            genes = np.flatnonzero([*stages.values()][-1])
            reason = "" if len(genes) else self._reason(stages, response)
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
        design, filters = self._design, self._filters
        sign = filters.sign
        common = self._allowed & self._is_common(contrast, response.products)
        stages = {"allowed": self._allowed}
        passed = self._allowed & (sign * response.products > 0) if sign else self._allowed
        stages["direction"] = passed
        stages["min_fraction"] = passed = passed & common
        if filters.noise_level is not None:
            stages["noise"] = passed = self._noise.passes(response, passed)
            if design.dataset.scale == "log" and filters.filter_rules > 1:
                passed = differs_beyond_depth(self._sides, response, common, passed, self._level)
                stages["depth"] = passed
        # These come last, since they judge a gene against the others that are left.
        if contrast.column is None:
            stages |= self._by_fold_change(response, passed)
        return stages, int(np.count_nonzero(common))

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

    def _fold_change_rules(self) -> dict[str, FoldChangeRule]:
        filters, scale = self._filters, self._design.dataset.scale
        least = filters.min_fold_change
        if least is None or scale == "signed":
            return {}
        if least != "auto":
            return {"min_fold_change": lambda high, low: high >= least * low}
        # Among genes that may be noise, the largest fold changes would set no sensible standard.
        if filters.noise_level is None or scale != "log":
            return {}
        return {
            "specificity": partial(is_specific, n_wanted=filters.n_wanted),
            "prominence": partial(is_prominent, n_wanted=filters.n_wanted),
        }

    def _by_fold_change(self, response: Response, among: Bools) -> dict[str, Bools]:
        """Genes that are higher in the group are judged apart from the lower ones."""
        stages = {name: among.copy() for name in self._rules}
        candidates = np.flatnonzero(among) if stages else NO_GENES
        for sign in (self._filters.sign,) if self._filters.sign else (1, -1):
            genes = candidates[sign * response.products[candidates] > 0]
            if not len(genes):
                continue
            means = self._sides.unlogged_means(response.rows, genes)[::sign]
            kept = np.ones(len(genes), bool)
            for name, rule in self._rules.items():
                if kept.any():
                    kept[kept] = rule(*means.compress(kept, axis=1))
                stages[name][genes] = kept
        return stages

    def _reason(self, stages: dict[str, Bools], response: Response) -> str:
        stage = next(name for name, genes in stages.items() if not genes.any())
        if stage == "noise" and self._noise.is_hopeless(response):
            return "too few cells to tell a gene from noise: pass noise_level=None"
        return _REASONS[stage]


def _leaders(scores: Floats, mandatory: Ints) -> Ints:
    if len(scores) <= N_LEADERS:
        return np.arange(len(scores))
    scores[mandatory] = np.inf
    count = min(N_LEADERS + len(mandatory), len(scores))
    return np.sort(scores.argpartition(-count)[-count:])
