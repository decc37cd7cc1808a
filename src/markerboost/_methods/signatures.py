"""From contrasts to one short signature each: design, screen, fit, describe."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._matrix import Moments
from .._solvers.block_sums import BlockSums, batches
from .._solvers.dataset import NO_GENES, Contrast, Dataset
from .._solvers.filters import Filters
from .._solvers.path import Path
from .._solvers.products import Gram, grams
from .._solvers.screening import screen
from .._solvers.solver import Solver
from .._solvers.target import Target
from .._types import Bools, Floats, Ints
from .alternatives import Alternatives, find_alternatives


class SideMeans(NamedTuple):
    """Some genes in the group of a contrast, or in its reference. NaN if it has no cells."""

    means: Floats
    fractions: Floats  # of the cells in which the gene is detected

    @classmethod
    def of(cls, stats: Moments, rows: Ints, genes: Ints) -> SideMeans:
        """From some rows of the moments."""
        size = stats.sizes[rows].sum() or np.nan
        sums = stats.sums[rows[:, None], genes].sum(axis=0)
        return cls(sums / size, stats.counts[rows[:, None], genes].sum(axis=0) / size)


_NO_SIDE = SideMeans(np.empty(0), np.empty(0))
_NO_ALTERNATIVES = Alternatives.none()


class Signature(NamedTuple):
    """Arrays run over the genes of the signature, best first. By default there are none."""

    genes: Ints = NO_GENES
    path: Floats = np.empty((1, 0))  # steps × genes
    importance: Floats = np.empty(0)
    spreads: Floats = np.empty(0)  # standard deviations over the fitted cells
    mandatory: Bools = np.empty(0, bool)
    group: SideMeans = _NO_SIDE
    reference: SideMeans = _NO_SIDE
    alternatives: Alternatives = _NO_ALTERNATIVES
    n_candidates: int = 0
    reason: str = ""
    alpha: float = np.nan


def find_signatures(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    filters: Filters,
    solver: Solver,
    known: Moments | None = None,
) -> dict[str, Signature]:
    """By the name of the contrast. `known` is as in `BlockSums`."""
    signatures: dict[str, Signature] = {}
    for batch in batches(dataset, contrasts, whole=solver.carries_state):
        designs = BlockSums(dataset, batch, known=known).designs()
        targets = screen(designs, batch, filters)
        signatures |= describe(targets, solver.fit(targets))
    return signatures


def describe(targets: Sequence[Target], paths: Sequence[Path]) -> dict[str, Signature]:
    """The stand-ins cost a pass, unless the solver had their inner products at hand."""
    designs = [target.design for target in targets]
    found = grams(
        designs, list(map(_contenders, targets, paths, strict=True)), [path.gram for path in paths]
    )
    names = [target.contrast.name for target in targets]
    return dict(zip(names, map(_signature, targets, paths, found, strict=True), strict=True))


def _contenders(target: Target, path: Path) -> Ints:
    """The genes among which stand-ins are sought."""
    places = np.unique(np.concatenate([target.leaders(), path.members, path.runners_up]))
    return target.genes[places[places >= 0]]


def _signature(target: Target, path: Path, gram: Gram) -> Signature:
    design, contrast = target.design, target.contrast
    importance = np.abs(path.coefficients[-1] * target.products[path.members]) / design.n_cells
    order = (-importance.round(12)).argsort(kind="stable")
    genes = target.genes[path.members[order]]
    importance = importance[order]
    coefficients = path.coefficients[:, order]
    chosen = gram.genes.searchsorted(genes[importance > 0])
    mandatory = np.zeros(len(genes), bool)
    if len(contrast.mandatory):
        # A mandatory gene that does not vary is reported, with coefficient 0.
        idle = np.setdiff1d(contrast.mandatory, genes)
        genes = np.append(genes, idle)
        importance = np.pad(importance, (0, len(idle)))
        coefficients = np.pad(coefficients, ((0, 0), (0, len(idle))))
        mandatory = np.isin(genes, contrast.mandatory)
    return Signature(
        genes=genes,
        path=coefficients,
        importance=importance,
        spreads=design.spreads[genes],
        mandatory=mandatory,
        group=SideMeans.of(design.stats, design.rows_of(contrast.group), genes),
        reference=SideMeans.of(design.stats, design.rows_of(contrast.reference), genes),
        alternatives=find_alternatives(gram, target.all_products[gram.genes], chosen),
        n_candidates=len(target.genes) - len(target.mandatory),
        reason=target.reason or path.note,
        alpha=path.alpha,
    )
