"""Which genes may enter a signature, and the reason if none may."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import batched

import numpy as np

from .._types import Bools, Ints
from .breakdown import Breakdown, breakdowns
from .conserved import is_conserved
from .covariates import REDUNDANT
from .dataset import NO_GENES, Contrast
from .depth import differs_beyond_depth
from .design import Design
from .filters import Filters
from .noise import NoiseFilter
from .outcomes import Outcomes
from .pairs import Pairs
from .replicates import Replicates, replicates, too_few
from .specificity import FoldChangeRule, is_prominent, is_specific
from .target import Target

# Contrasts × genes in the tables of one screen, so that they stay in the cache.
_ENTRIES = 2**19
# By the first filter that no gene passes.
_REASONS = {
    "allowed": "no allowed gene varies",
    "direction": "no gene differs in the direction asked for",
    "min_fraction": "no candidate is detected in min_fraction of the cells",
    "noise": "no gene stands out from noise",
    "depth": "no gene differs by more than sequencing depth explains",
    "min_fold_change": "no gene reaches min_fold_change",
    "specificity": "no gene differs enough in mean expression",
    "prominence": "no gene differs enough in mean expression",
}
_HOPELESS = "too few cells to tell a gene from noise: pass noise_level=None"


def screen(
    designs: Mapping[str, Design], contrasts: Sequence[Contrast], filters: Filters
) -> list[Target]:
    """The targets of the contrasts that have a design."""
    found = {
        contrast.name: each.target(k)
        for each in screens(designs, contrasts, filters)
        for k, contrast in enumerate(each.contrasts)
    }
    return [found[contrast.name] for contrast in contrasts if contrast.name in found]


def screens(
    designs: Mapping[str, Design], contrasts: Sequence[Contrast], filters: Filters
) -> list[Screen]:
    """The same before they are targets. Levels and samples cost a pass each."""
    alike: dict[Design, list[Contrast]] = {}
    for contrast in contrasts:
        if contrast.name in designs:
            alike.setdefault(designs[contrast.name], []).append(contrast)
    found = [
        Screen(design, some, filters)
        for design in alike
        for some in batched(alike[design], _ENTRIES // len(design.norms) + 1, strict=False)
    ]
    asked: dict[Design, Ints] = {}
    for each in found:
        design = each.design
        if (design.dataset.levels or design.dataset.samples) and each.left.any():
            genes = np.flatnonzero(each.left.any(axis=0))
            asked[design] = np.union1d(asked.get(design, NO_GENES), genes)
    by_level = breakdowns({d: (d.dataset.levels, asked[d]) for d in asked if d.dataset.levels})
    by_sample = replicates(asked)
    for each in found:
        each.finish(by_level.get(each.design), by_sample.get(each.design))
    return found


class Screen:
    """Some contrasts of one design, after the filters that take cells to be independent.

    Attributes
    ----------
    passed
        By filter, in order: contrasts × genes, those that are left after it.
    left
        The last of these.
    reasons
        Per contrast: why no gene is left, where that is so.
    n_eligible
        Per contrast: the genes that chance could have let through.
    """

    def __init__(self, design: Design, contrasts: Sequence[Contrast], filters: Filters) -> None:
        self.design = design
        self.contrasts = contrasts
        self._filters = filters
        self.outcomes = outcomes = Outcomes(design, contrasts)
        self.passed: dict[str, Bools] = {}
        self.reasons = list(outcomes.reasons)

        allowed = design.dataset.allowed & design.usable
        self._keep("allowed", allowed & (outcomes.norms > 0)[:, None])
        common = self.left & self._is_common()
        self.n_eligible = np.count_nonzero(common, axis=1).tolist()
        if filters.sign:
            is_directed = np.greater if filters.sign > 0 else np.less
            self._keep("direction", self.left & is_directed(outcomes.products, 0))
        self._keep("min_fraction", self.left & common)
        if filters.noise_level is not None:
            self._keep_significant(max(int(allowed.sum()) + design.dataset.n_dropped, 1), common)

    def finish(self, by_level: Breakdown | None, by_sample: Replicates | None) -> None:
        """The filters within levels, between samples, and on fold changes."""
        if by_level:
            self._keep_conserved(by_level)
        if samples := self.design.dataset.samples:
            self._keep_replicated(by_sample, [too_few(samples, c) for c in self.contrasts])
        # These come last, since they judge a gene against the others that are left.
        for name, rule in self._fold_change_rules().items():
            self._keep(name, self._by_fold_change(rule))

    def genes(self, k: int) -> Ints:
        """Those that are left of a contrast."""
        return self.left[k].nonzero()[0]

    def target(self, k: int) -> Target:
        design, genes, mandatory = self.design, self.genes(k), self.contrasts[k].mandatory
        if len(mandatory):
            fixed = mandatory[design.adjusted[mandatory] > REDUNDANT * design.norms[mandatory]]
            genes = np.union1d(genes, fixed)
            mandatory = genes.searchsorted(fixed)
        all_products = self.outcomes.products[k]
        return Target(
            design=design,
            contrast=self.contrasts[k],
            sign=self._filters.sign,
            genes=genes,
            products=all_products[genes],
            norms=design.norms[genes],
            mandatory=mandatory,
            norm=float(self.outcomes.norms[k]),
            reason=self.reasons[k],
            all_products=all_products,
            n_eligible=self.n_eligible[k],
        )

    def _keep(self, name: str, left: Bools, reasons: Sequence[str] = ()) -> None:
        """Record a filter, and its reason for each contrast that it leaves without genes."""
        self.passed[name] = self.left = left
        for k in np.flatnonzero(~left.any(axis=1)).tolist():
            self.reasons[k] = self.reasons[k] or (reasons[k] if reasons else _REASONS[name])

    def _is_common(self) -> Bools | bool:
        """Detected in `min_fraction` of the group, or of the reference if lower in the group."""
        design, filters, sides = self.design, self._filters, self.outcomes.sides
        if not filters.min_fraction or design.dataset.scale == "signed":
            return True
        counts, sizes = sides.groups @ design.stats.counts, sides.sizes[:, None]
        inside = counts / np.maximum(sizes, 1) >= filters.min_fraction
        if filters.sign > 0 or self.outcomes.columns:
            return inside
        n_outside = np.maximum(design.n_cells - sizes, 1)
        outside = (design.counts - counts) / n_outside >= filters.min_fraction
        return outside if filters.sign else np.where(self.outcomes.products < 0, outside, inside)

    def _keep_significant(self, n_tests: int, common: Bools) -> None:
        level, is_first_format = self._filters.test_level, self._filters.filter_rules == 1
        noise = NoiseFilter(self.outcomes, level / n_tests, by_permutation=not is_first_format)
        reasons = [_HOPELESS if hopeless else _REASONS["noise"] for hopeless in noise.is_hopeless]
        self._keep("noise", noise.passes(self.left), reasons)
        if self.design.dataset.scale == "log" and not is_first_format:
            self._keep("depth", differs_beyond_depth(self.outcomes, self.left, common, level))

    def _keep_conserved(self, by_level: Breakdown) -> None:
        left, reasons = self.left.copy(), self.reasons.copy()
        for k, contrast in enumerate(self.contrasts):
            if len(genes := self.genes(k)):
                signs = np.sign(self.outcomes.products[k, genes])
                left[k, genes], reasons[k] = is_conserved(
                    by_level, contrast, genes, signs, self._filters
                )
        self._keep("conserved_across", left, reasons)

    def _keep_replicated(self, by_sample: Replicates | None, shortages: list[str]) -> None:
        left, reasons = self.left.copy(), self.reasons.copy()
        for k, contrast in enumerate(self.contrasts):
            if shortages[k]:
                left[k] = False
                self.reasons[k] = self.outcomes.reasons[k] or shortages[k]
            elif by_sample and len(genes := self.genes(k)):
                signs = np.sign(self.outcomes.products[k, genes])
                left[k, genes], reasons[k] = by_sample.passes(
                    contrast, genes, signs, self.n_eligible[k], self._filters.test_level
                )
        self._keep("sample_key", left, reasons)

    def _fold_change_rules(self) -> dict[str, FoldChangeRule]:
        filters, scale = self._filters, self.design.dataset.scale
        least = filters.min_fold_change
        if least is None or scale == "signed" or self.outcomes.columns:
            return {}
        if least != "auto":
            return {"min_fold_change": lambda high, low, _: high >= least * low}
        # Among genes that may be noise, the largest fold changes would set no sensible standard.
        if filters.noise_level is None or scale != "log":
            return {}
        return {
            "specificity": partial(is_specific, n_wanted=filters.n_wanted),
            "prominence": partial(is_prominent, n_wanted=filters.n_wanted),
        }

    def _by_fold_change(self, rule: FoldChangeRule) -> Bools:
        """Genes that are higher in the group are judged apart from the lower ones."""
        left, candidates = self.left.copy(), Pairs.where(self.left)
        for sign in (self._filters.sign,) if self._filters.sign else (1, -1):
            pairs = candidates.take(sign * self.outcomes.products[candidates] > 0)
            high, low = self.outcomes.sides.unlogged_means(pairs)[::sign]
            left[pairs] = rule(high, low, pairs.contrasts)
        return left
