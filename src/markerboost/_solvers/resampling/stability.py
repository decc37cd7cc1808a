"""How often each gene is chosen over half-samples, and what that says of false picks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._matrix.threads import progress
from ..._types import Bools, Floats, Ints
from ..alternatives import MIN_CORRELATION
from ..design import side_by_side
from ..screening import NO_GENES
from ..signatures import Problem, Solver
from .rare import rare_genes
from .refit import Found, Method, refit
from .splits import Split
from .subsets import Blocks

# With fewer, a half-sample is a single unit.
_FEWEST_UNITS = 4
_TOP = 30  # genes looked at for shared votes


class Stability(NamedTuple):
    """One target. Arrays run over the genes that some half-sample chose, most often first."""

    genes: Ints
    frequency: Floats
    mean: Floats  # of the coefficient, where the gene was chosen
    spread: Floats
    sign_agreement: Floats
    bound: float
    note: str

    @classmethod
    def empty(cls, note: str) -> "Stability":
        none = np.empty(0)
        return cls(NO_GENES, none, none, none, none, np.nan, note)

    def including(self, genes: Ints) -> "Stability":
        """With entries for these genes too, if no half-sample chose them."""
        new = genes[~np.isin(genes, self.genes)]
        gaps = {"genes": new, "frequency": new * 0.0}
        gaps |= dict.fromkeys(("mean", "spread", "sign_agreement"), new * np.nan)
        grown: dict[str, Any] = {k: np.append(getattr(self, k), gap) for k, gap in gaps.items()}
        return self._replace(**grown)


def stability(
    problem: Problem, method: Method, split: Split, solvers: Sequence[Solver], threshold: float,
    n_units: int, names: Any,
) -> list[Stability]:  # fmt: skip
    """`names[gene]` is what the notes call a gene."""
    rare = None if method.carries_state else rare_genes(problem, split)
    blocks = Blocks(rare.dropped_from(problem) if rare else problem, split.blocks, rare)
    kept, problem = rare.kept if rare else np.arange(len(problem.allowed)), blocks.problem
    if method.needs_grams:
        blocks.prepare(method.new_solver())
    fits = refit(blocks, split.subsets, solvers)
    lasts = ([own._replace(path=own.path[-1:].copy()) for own in fit] for fit in fits)
    by_target = list(zip(*progress(lasts, len(solvers), "Half-samples"), strict=True))
    results, votes = [], {}
    for t, found in enumerate(by_target):
        genes, coefficients = _coefficients(found)
        chosen = (coefficients != 0) | np.isin(genes, problem.mandatory[t])
        counts = chosen.sum(axis=0)
        mean = coefficients.sum(axis=0) / counts
        spread = np.sqrt(((coefficients - mean) ** 2 * chosen).sum(axis=0) / counts)
        agreeing = np.maximum((coefficients > 0).sum(axis=0), (coefficients < 0).sum(axis=0))
        order = np.lexsort((-np.abs(mean).round(10), -counts))
        results.append(
            Stability(
                kept[genes[order]], counts[order] / len(found), mean[order], spread[order],
                (agreeing / counts)[order], *_bound(found, threshold, n_units),
            )
        )  # fmt: skip
        free = order[~np.isin(genes[order], problem.mandatory[t])][:_TOP]
        if not len(free) or counts[free[0]] / len(found) < threshold:
            votes[t] = genes[free], chosen[:, free]

    grams = blocks.design.grams({t: np.sort(genes) for t, (genes, _) in votes.items()})
    for t, (genes, chosen) in votes.items():
        why = _why_unstable(by_target[t], kept[genes], chosen, grams[t], threshold, names)
        note = "; ".join(filter(None, [f"nothing is stable: {why}", results[t].note]))
        results[t] = results[t]._replace(note=note)
    return results


def units_higher(problem: Problem, units: Ints, genes: Sequence[Ints]) -> list[tuple[Ints, int]]:
    """Per group: in how many units each of its genes is higher than in the rest, and of how many.

    A unit that has cells of the group alone is compared with the rest in all units.
    """
    assert problem.labels is not None
    width, union = problem.labels.max() + 1, np.unique(np.concatenate(genes))
    pairs, codes = np.unique(units * width + problem.labels, return_inverse=True)
    moments = problem.matrix.take_genes(union).moments(codes, len(pairs))
    firsts, owners = np.unique(pairs // width, return_index=True, return_inverse=True)[1:]
    unit_sums, unit_sizes = (
        np.add.reduceat(moments.sums, firsts),
        np.add.reduceat(moments.sizes, firsts),
    )
    results = []
    for label, own in zip(problem.groups, genes, strict=True):
        rows, columns = np.flatnonzero(pairs % width == label), union.searchsorted(own)
        sums, sizes = moments.sums[rows[:, None], columns], moments.sizes[rows, None]
        rest_sums, rest_sizes = (
            unit_sums[owners[rows, None], columns] - sums,
            unit_sizes[owners[rows], None] - sizes,
        )
        overall = (unit_sums[:, columns].sum(axis=0) - sums.sum(axis=0)) / (
            len(units) - sizes.sum()
        )
        rest = np.where(rest_sizes > 0, rest_sums / np.maximum(rest_sizes, 1), overall)
        results.append(((sums / sizes > rest + 1e-12 * np.abs(rest)).sum(axis=0), len(rows)))
    return results


def _coefficients(found: Sequence[Found]) -> tuple[Ints, Floats]:
    """The genes ever chosen, and half-samples × genes coefficients."""
    genes, table = side_by_side([(own.genes, own.path[-1]) for own in found])
    return genes, table.T


def _bound(found: Sequence[Found], threshold: float, n_units: int) -> tuple[float, str]:
    """Meinshausen and Bühlmann's bound on the mean number of false picks, or why there is none."""
    if threshold <= 0.5:
        return np.nan, "no bound: it needs a threshold above 0.5"
    if len(found) % 2:
        return np.nan, "no bound: it needs an even number of half-samples, in pairs"
    if n_units < _FEWEST_UNITS:
        return np.nan, f"no bound: it needs {_FEWEST_UNITS} independent units, not {n_units}"
    if absent := sum(own.absent for own in found):
        return np.nan, f"no bound: {absent} of {len(found)} half-samples could not be fitted"
    chosen, eligible = np.mean([(own.n_chosen, own.n_eligible) for own in found], axis=0)
    return float(chosen**2 / ((2 * threshold - 1) * max(eligible, 1))), ""


def _why_unstable(
    found: Sequence[Found], genes: Ints, chosen: Bools, gram: Floats, threshold: float, names: Any
) -> str:
    """`genes` and the columns of `chosen` are by falling frequency; `gram` is by gene."""
    if np.mean([not own.absent for own in found]) < threshold:
        return "too many half-samples lack the group or its reference"
    if np.mean([own.n_chosen > 0 for own in found]) < threshold:
        return "too many half-samples find no gene"
    places = genes.argsort().argsort()
    spreads = np.sqrt(gram.diagonal())
    close = np.abs(gram[places[0]] / spreads / spreads[places[0]])[places] >= MIN_CORRELATION
    if chosen[:, close].any(axis=1).mean() >= threshold:
        listed = ", ".join(str(names[gene]) for gene in genes[close][:5])
        return f"correlated genes share the votes ({listed}{', ...' * bool(close.sum() > 5)})"
    return f"the genes change between half-samples; the best is in {chosen[:, 0].mean():.0%}"
