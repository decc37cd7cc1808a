"""Which genes may enter a signature, and the reason if none may."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from .. import _checks
from .._types import Bools, Floats, Ints
from .breakdown import Breakdown, breakdowns
from .conserved import is_conserved
from .covariates import REDUNDANT
from .dataset import NO_GENES, Contrast
from .depth import differs_beyond_depth
from .design import Design
from .noise import NoiseFilter
from .replicates import Replicates, replicates, too_few
from .response import Response, response_of
from .sides import Sides
from .specificity import FoldChangeRule, is_prominent, is_specific
from .target import Target

#: How many of a target's strongest candidates are singled out.
N_LEADERS = 40

# Of the tests within levels and between samples, if there is no `noise_level`.
_USUAL_LEVEL = 0.05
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

    @property
    def test_level(self) -> float:
        """The chance that noise may have of passing in one direction."""
        return (self.noise_level or _USUAL_LEVEL) / (1 if self.sign else 2)


class Stages(NamedTuple):
    """One contrast on its way through the filters."""

    design: Design
    contrast: Contrast
    response: Response
    passed: dict[str, Bools]  # by filter, in order: the genes that are left after it
    n_eligible: int  # genes that chance could have let through
    reason: str  # why none is left

    @property
    def genes(self) -> Ints:
        """Those that are left."""
        return NO_GENES if self.reason else np.flatnonzero([*self.passed.values()][-1])

    def then(self, name: str, kept: Bools, reason: str) -> Stages:
        """After one more filter, which keeps some of the `genes`."""
        passed = np.zeros(len(self.response.products), bool)
        passed[self.genes[kept]] = True
        reason = self.reason or ("" if kept.any() else reason)
        return self._replace(passed=self.passed | {name: passed}, reason=reason)


def screen(
    designs: Mapping[str, Design], contrasts: Sequence[Contrast], filters: Filters
) -> list[Target]:
    """The targets of the contrasts that have a design."""
    return [_target(stages, filters.sign) for stages in all_stages(designs, contrasts, filters)]


def all_stages(
    designs: Mapping[str, Design], contrasts: Sequence[Contrast], filters: Filters
) -> list[Stages]:
    """The same before they are targets. Levels and samples cost a pass each."""
    screens = {design: Screen(design, filters) for design in dict.fromkeys(designs.values())}
    found = [screens[designs[c.name]].on_cells(c) for c in contrasts if c.name in designs]
    asked: dict[Design, Ints] = {}
    for stages in found:
        design = stages.design
        if (design.dataset.levels or design.dataset.samples) and not stages.reason:
            asked[design] = np.union1d(asked.get(design, NO_GENES), stages.genes)
    by_level = breakdowns({d: (d.dataset.levels, asked[d]) for d in asked if d.dataset.levels})
    by_sample = replicates(asked)
    return [
        screens[s.design].finish(s, by_level.get(s.design), by_sample.get(s.design)) for s in found
    ]


class Screen:
    """The filters on one design."""

    def __init__(self, design: Design, filters: Filters) -> None:
        self._design = design
        self._filters = filters
        self._allowed = design.dataset.allowed & design.usable
        self._sides = Sides(design)
        self._rules = self._fold_change_rules()
        n_genes = max(int(self._allowed.sum()) + design.dataset.n_dropped, 1)
        self._noise = NoiseFilter(
            self._sides, filters.test_level / n_genes, by_permutation=filters.filter_rules > 1
        )

    def on_cells(self, contrast: Contrast) -> Stages:
        """The filters that take cells to be independent."""
        design, filters = self._design, self._filters
        response = response_of(design, contrast)
        if response.reason:
            return Stages(design, contrast, response, {}, 0, response.reason)
        sign = filters.sign
        common = self._allowed & self._is_common(contrast, response.products)
        stages = {"allowed": self._allowed}
        passed = self._allowed & (sign * response.products > 0) if sign else self._allowed
        stages["direction"] = passed
        stages["min_fraction"] = passed = passed & common
        if filters.noise_level is not None:
            stages["noise"] = passed = self._noise.passes(response, passed)
            if design.dataset.scale == "log" and filters.filter_rules > 1:
                level = filters.test_level
                stages["depth"] = differs_beyond_depth(self._sides, response, common, passed, level)
        reason = self._reason(stages, response)
        return Stages(design, contrast, response, stages, int(np.count_nonzero(common)), reason)

    def finish(
        self, stages: Stages, by_level: Breakdown | None, by_sample: Replicates | None
    ) -> Stages:
        """The other filters."""
        filters, contrast, response = self._filters, stages.contrast, stages.response
        if by_level and not stages.reason:
            least = filters.min_fold_change
            kept, reason = is_conserved(
                by_level,
                contrast,
                stages.genes,
                np.sign(response.products[stages.genes]),
                min_fraction=filters.min_fraction,
                min_fold_change=least if isinstance(least, int | float) else 1.0,
                level=filters.test_level,
            )
            stages = stages.then("conserved_across", kept, reason)
        if (samples := self._design.dataset.samples) and (reason := too_few(samples, contrast)):
            stages = stages.then("sample_key", np.zeros(len(stages.genes), bool), reason)
            return stages._replace(reason=response.reason or reason)
        if by_sample and not stages.reason:
            signs = np.sign(response.products[stages.genes])
            kept, reason = by_sample.passes(
                contrast, stages.genes, signs, stages.n_eligible, filters.test_level
            )
            stages = stages.then("sample_key", kept, reason)
        if stages.reason or contrast.column is not None:
            return stages
        # These come last, since they judge a gene against the others that are left.
        passed = stages.passed | self._by_fold_change(response, [*stages.passed.values()][-1])
        return stages._replace(passed=passed, reason=self._reason(passed, response))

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
        stage = next((name for name, genes in stages.items() if not genes.any()), None)
        if stage is None:
            return ""
        if stage == "noise" and self._noise.is_hopeless(response):
            return "too few cells to tell a gene from noise: pass noise_level=None"
        return _REASONS[stage]


def _target(stages: Stages, sign: int) -> Target:
    design, response, genes = stages.design, stages.response, stages.genes
    mandatory = stages.contrast.mandatory
    if len(mandatory):
        fixed = mandatory[design.adjusted[mandatory] > REDUNDANT * design.norms[mandatory]]
        genes = np.union1d(genes, fixed)
        mandatory = genes.searchsorted(fixed)
    products = response.products[genes]
    norms = design.norms[genes]
    return Target(
        design=design,
        contrast=stages.contrast,
        sign=sign,
        genes=genes,
        products=products,
        norms=norms,
        mandatory=mandatory,
        leaders=_leaders(products**2 / norms, mandatory),
        norm=response.norm,
        reason=stages.reason,
        all_products=response.products,
        n_eligible=stages.n_eligible,
    )


def _leaders(scores: Floats, mandatory: Ints) -> Ints:
    if len(scores) <= N_LEADERS:
        return np.arange(len(scores))
    scores[mandatory] = np.inf
    count = min(N_LEADERS + len(mandatory), len(scores))
    return np.sort(scores.argpartition(-count)[-count:])
