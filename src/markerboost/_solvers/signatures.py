"""From a matrix and groups, or continuous targets, to one short signature each.

The steps that all solvers share: pose the targets, filter the candidates, describe the result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix
from .._types import Bools, Floats, Ints
from .alternatives import Alternatives, alternatives
from .boosting import Settings, Target, boost
from .boosting.certify import leaders
from .candidates import Filters, candidates
from .covariates import REDUNDANT, Covariates, standardised
from .design import Design


@dataclass(frozen=True)
class Problem:
    """Targets that share their cells: groups among `labels`, or the columns of `values`."""

    matrix: Matrix
    covariates: Covariates
    allowed: Bools  # genes
    signed: bool  # whether the matrix has negative values, so that zero does not mean undetected
    mandatory: Sequence[Ints]  # per target
    labels: Ints | None = None
    groups: Sequence[int] = ()
    values: Floats | None = None


class Posed(NamedTuple):
    """A problem with its moments taken and its candidates chosen."""

    problem: Problem
    design: Design
    targets: list[Target]


class Solution(NamedTuple):
    """What a solver found for one target."""

    genes: Ints  # sorted
    path: Floats  # steps × genes: the coefficients after each step
    contenders: Ints  # other genes that came close
    note: str = ""  # why it falls short of what was asked


class Signature(NamedTuple):
    """Arrays run over the genes of the signature, best first."""

    genes: Ints
    path: Floats
    coefficients: Floats
    importance: Floats
    mandatory: Bools
    means: Floats  # 2 × genes: in the group and in its reference
    fractions: Floats  # the same for the share of non-zero values
    alternatives: Alternatives
    n_candidates: int
    reason: str

    @classmethod
    def empty(cls, reason: str) -> "Signature":
        genes, numbers, pair = np.empty(0, np.int64), np.empty(0), np.empty((2, 0))
        pairs = Alternatives(genes, genes, numbers, numbers, numbers)
        return cls(genes, pair[:1], numbers, numbers, genes > 0, pair, pair, pairs, 0, reason)


Solver = Callable[[Posed], list[Solution]]


def find_signatures(problem: Problem, filters: Filters, solver: Solver) -> list[Signature]:
    posed, reasons = _pose(problem, filters)
    solutions = solver(posed)
    design = posed.design
    pools = {
        t: np.union1d(target.genes[leaders(target, design.norms)], [*s.genes, *s.contenders])
        for t, (target, s) in enumerate(zip(posed.targets, solutions, strict=True))
    }
    pools = {t: pool.astype(np.int64) for t, pool in pools.items()}
    grams = design.grams(pools)
    return [
        _describe(posed, t, solution, pools[t], grams[t], reasons[t])
        for t, solution in enumerate(solutions)
    ]


def boosting_solver(settings: Settings, n_genes: int) -> Solver:
    """A solver for problems on a matrix of `n_genes`, taken one after another."""
    rates = np.full(n_genes, settings.nu)

    def solve(posed: Posed) -> list[Solution]:
        solutions = []
        paths = boost(posed.design, posed.targets, settings, rates)
        for target, path in zip(posed.targets, paths, strict=True):
            note, found = "", target.n_given + len(path.genes) - len(target.mandatory)
            if settings.n_genes is not None and found < settings.n_genes:
                note = f"only {found} of {settings.n_genes} genes: no other candidate adds to them"
            contenders = path.runners_up[path.runners_up >= 0]
            solutions.append(Solution(path.genes, path.after, contenders, note))
        return solutions

    return solve


def _pose(problem: Problem, filters: Filters) -> tuple[Posed, list[str]]:
    design = Design(problem.matrix, labels=problem.labels, covariates=problem.covariates)
    n_cells, stats = design.n_cells, design.stats
    counts = stats.counts.sum(axis=0)
    if problem.values is not None:
        values = standardised(problem.values)
        all_products = design.correlate(values)

    targets, reasons = [], []
    for t, given in enumerate(problem.mandatory):
        if problem.values is not None:
            vector, products, detected = values[:, t], all_products[t], counts / n_cells
        else:
            label = problem.groups[t]
            size, indicator = stats.sizes[label], (problem.labels == label).astype(np.float64)
            spread = np.sqrt(size * (n_cells - size)) / n_cells
            vector, products = indicator / spread, design.correlate_label(label, indicator) / spread
            detected = stats.counts[label] / size
            if filters.sign <= 0:
                # A gene that is lower in the group has to be seen in the reference.
                outside = (counts - stats.counts[label]) / (n_cells - size)
                detected = np.where(products > 0, detected, outside)

        residual = problem.covariates.residual(vector)
        norm = float((residual**2).sum())
        if norm > REDUNDANT * n_cells:
            genes, reason = candidates(
                design, problem.allowed, residual, products,
                None if problem.signed else detected, filters,
            )  # fmt: skip
        else:
            genes, products, norm = given[:0], np.zeros_like(products), 0.0
            reason = "confounded: the covariates explain it fully" if vector.any() else "constant"
        mandatory = given[design.usable[given]]
        genes = np.union1d(genes, mandatory) if len(mandatory) else genes
        targets.append(Target(genes, products[genes], norm, mandatory, n_given=len(given)))
        reasons.append(reason)
    return Posed(problem, design, targets), reasons


def _describe(
    posed: Posed, t: int, solution: Solution, pool: Ints, gram: Floats, reason: str
) -> Signature:
    problem, design, target = posed.problem, posed.design, posed.targets[t]
    # A mandatory gene that does not vary is reported, with coefficient 0.
    given = problem.mandatory[t]
    genes = np.concatenate([solution.genes, given[~design.usable[given]]])
    path = np.zeros((len(solution.path), len(genes)))
    path[:, : len(solution.genes)] = solution.path
    importance = np.abs(path[-1]) * np.sqrt(design.norms[genes] / design.n_cells)
    order = np.argsort(-importance.round(12), kind="stable")
    genes, path, importance = genes[order], path[:, order], importance[order]

    means, fractions = np.full((2, 2, len(genes)), np.nan)
    if problem.labels is not None:
        stats, label = design.stats, problem.groups[t]
        sizes = np.array([[stats.sizes[label]], [design.n_cells - stats.sizes[label]]])
        for out, totals in ((means, stats.sums[:, genes]), (fractions, stats.counts[:, genes])):
            out[:] = np.array([totals[label], np.delete(totals, label, axis=0).sum(axis=0)]) / sizes

    products = target.products[np.searchsorted(target.genes, pool)]
    return Signature(
        genes=genes,
        path=path,
        coefficients=path[-1],
        importance=importance,
        mandatory=(genes[:, None] == given).any(axis=1),
        means=means,
        fractions=fractions,
        alternatives=alternatives(pool, gram, products, genes[importance > 0]),
        n_candidates=len(target.genes) - len(target.mandatory),
        reason=reason or solution.note,
    )
