"""How often each gene is chosen over half-samples, and what that says of false picks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _checks
from .._matrix.threads import progress
from .._solvers.block_sums import batches
from .._solvers.boosting import Boosting
from .._solvers.dataset import NO_GENES, Contrast, Dataset
from .._solvers.filters import Filters
from .._solvers.products import Combination, Gram, grams, side_by_side
from .._solvers.solver import Solver
from .._types import Bools, Floats, Ints
from .alternatives import MIN_CORRELATION
from .rare import rare_genes
from .refits import Refit, Refits
from .splits import half_samples

MAX_SUBSAMPLES = 10_000
# With fewer, a half-sample is a single unit.
_FEWEST_UNITS = 4
_TOP = 30  # genes looked at for shared votes


@dataclass(frozen=True, kw_only=True)
class Subsampling:
    """The options of stability selection."""

    n_subsamples: int
    threshold: float

    def __post_init__(self) -> None:
        count = _checks.whole_number(
            "n_subsamples", self.n_subsamples, least=2, most=MAX_SUBSAMPLES
        )
        threshold = _checks.number("threshold", self.threshold, above=0, most=1)
        _checks.assign(self, n_subsamples=count, threshold=threshold)


class Stability(NamedTuple):
    """One contrast. Arrays run over the genes that some half-sample chose, most often first."""

    genes: Ints = NO_GENES
    frequency: Floats = np.empty(0)
    mean: Floats = np.empty(0)  # of the coefficient, where the gene was chosen
    spread: Floats = np.empty(0)
    sign_agreement: Floats = np.empty(0)
    bound: float = np.nan
    note: str = ""

    def including(self, genes: Ints) -> Stability:
        """With entries for these genes too, if no half-sample chose them."""
        new = genes[~np.isin(genes, self.genes)]
        unknown = np.full(len(new), np.nan)
        return self._replace(
            genes=np.append(self.genes, new),
            frequency=np.append(self.frequency, np.zeros(len(new))),
            mean=np.append(self.mean, unknown),
            spread=np.append(self.spread, unknown),
            sign_agreement=np.append(self.sign_agreement, unknown),
        )


def find_stability(
    dataset: Dataset,
    contrasts: Sequence[Contrast],
    filters: Filters,
    solver: Solver,
    options: Subsampling,
    *,
    strata: Ints,
    units: Ints | None,
    random: np.random.Generator,
    gene_names: Any,
) -> dict[str, Stability]:
    """By contrast. Whole `units` are resampled, or else cells, evenly within their `strata`."""
    split = half_samples(dataset.matrix.draw_order(), strata, units, options.n_subsamples, random)
    results = {}
    for batch in batches(dataset, contrasts, whole=solver.carries_state):
        refits = Refits(dataset, batch, filters, split, rare_genes(dataset, batch, filters, split))
        if isinstance(solver, Boosting):
            refits.read_head_starts(solver)
        fits = progress(refits.fits(solver), options.n_subsamples, "Half-samples")
        ends = ([found._replace(path=found.path[-1:].copy()) for found in fit] for fit in fits)
        unstable = {}
        for contrast, found in zip(batch, zip(*ends, strict=True), strict=True):
            cells = dataset.cells_of(contrast)
            n_units = cells.sum() if units is None else np.count_nonzero(np.bincount(units[cells]))
            votes = Votes(found, contrast.mandatory)
            results[contrast.name] = votes.stability(options.threshold, int(n_units))
            if not votes.any_stable(options.threshold):
                unstable[contrast.name] = votes
        for name, gram in _grams_of_leaders(refits, unstable).items():
            why = unstable[name].why_unstable(gram, options.threshold, gene_names)
            note = "; ".join(filter(None, [f"nothing is stable: {why}", results[name].note]))
            results[name] = results[name]._replace(note=note)
    return results


def _grams_of_leaders(refits: Refits, votes: Mapping[str, Votes]) -> dict[str, Gram]:
    targets = [target for name, target in refits.whole.items() if name in votes]
    names = [target.contrast.name for target in targets]
    sets = [refits.genes.searchsorted(np.sort(votes[name].leaders)) for name in names]
    return dict(zip(names, grams([target.design for target in targets], sets), strict=True))


class Votes:
    """One contrast's signatures in all half-samples, with the genes by falling frequency."""

    def __init__(self, found: Sequence[Refit], mandatory: Ints) -> None:
        self._found = found
        genes, coefficients = side_by_side([Combination(f.genes, f.path[-1]) for f in found])
        is_mandatory = np.isin(genes, mandatory)
        chosen: Bools = (coefficients != 0) | is_mandatory[:, None]
        counts = chosen.sum(axis=1)
        order = np.lexsort((-np.abs(coefficients.sum(axis=1) / counts).round(10), -counts))
        self._genes = genes[order]
        self._coefficients = coefficients[order]
        self._chosen = chosen[order]
        self._top = np.flatnonzero(~is_mandatory[order])[:_TOP]
        self.leaders = self._genes[self._top]

    def any_stable(self, threshold: float) -> bool:
        return bool((self._chosen[self._top].mean(axis=1) >= threshold).any())

    def stability(self, threshold: float, n_units: int) -> Stability:
        coefficients = self._coefficients
        counts = self._chosen.sum(axis=1)
        mean = coefficients.sum(axis=1) / counts
        squares = ((coefficients - mean[:, None]) ** 2 * self._chosen).sum(axis=1)
        agreeing = np.maximum((coefficients > 0).sum(axis=1), (coefficients < 0).sum(axis=1))
        bound, note = self._bound(threshold, n_units)
        return Stability(
            genes=self._genes,
            frequency=counts / len(self._found),
            mean=mean,
            spread=np.sqrt(squares / counts),
            sign_agreement=agreeing / counts,
            bound=bound,
            note=note,
        )

    def _bound(self, threshold: float, n_units: int) -> tuple[float, str]:
        """Meinshausen and Bühlmann's bound on the mean number of false picks, or why none holds."""
        found = self._found
        if threshold <= 0.5:
            return np.nan, "no bound: it needs a threshold above 0.5"
        if len(found) % 2:
            return np.nan, "no bound: it needs an even number of half-samples, in pairs"
        if n_units < _FEWEST_UNITS:
            return np.nan, f"no bound: it needs {_FEWEST_UNITS} independent units, not {n_units}"
        if absent := sum(refit.absent for refit in found):
            return np.nan, f"no bound: {absent} of {len(found)} half-samples could not be fitted"
        chosen, eligible = np.mean([(refit.n_chosen, refit.n_eligible) for refit in found], axis=0)
        return float(chosen**2 / ((2 * threshold - 1) * max(eligible, 1))), ""

    def why_unstable(self, gram: Gram, threshold: float, gene_names: Any) -> str:
        """`gram` is that of the leaders."""
        if np.mean([not refit.absent for refit in self._found]) < threshold:
            return "too many half-samples lack the group or its reference"
        if np.mean([refit.n_chosen > 0 for refit in self._found]) < threshold:
            return "too many half-samples find no gene"
        chosen = self._chosen[self._top]
        places = self.leaders.argsort().argsort()
        lengths = np.sqrt(gram.values.diagonal())[places]
        close = np.abs(gram.values[places[0], places]) / lengths / lengths[0] >= MIN_CORRELATION
        if chosen[close].any(axis=0).mean() < threshold:
            return f"the genes change between half-samples; the best is in {chosen[0].mean():.0%}"
        listed = ", ".join(str(gene_names[gene]) for gene in self.leaders[close][:5])
        return f"correlated genes share the votes ({listed}{', ...' * bool(close.sum() > 5)})"


def units_higher(
    dataset: Dataset, contrasts: Sequence[Contrast], units: Ints, genes: Mapping[str, Ints]
) -> dict[str, tuple[Ints, int]]:
    """By contrast: in how many units each of its genes is higher in the group, and of how many.

    Means are taken before the logarithm, as those of normalised values then do not follow depth. A
    unit that has cells of the group alone is compared with the reference in all units.
    """
    cells = np.flatnonzero(dataset.labels >= 0)
    union = np.unique(np.concatenate(list(genes.values())))
    codes = units[cells] * dataset.n_labels + dataset.labels[cells]
    pairs, codes = np.unique(codes, return_inverse=True)
    matrix = dataset.matrix.unlogged().take_rows(cells).take_genes(union)
    moments = matrix.moments(codes, len(pairs))
    pair_units, pair_labels = np.divmod(pairs, dataset.n_labels)

    def by_unit(side: Bools, columns: Ints) -> tuple[Floats, Floats]:
        rows = np.flatnonzero(side[pair_labels])
        sums = np.zeros((units.max() + 1, len(columns)))
        np.add.at(sums, pair_units[rows], moments.sums[rows[:, None], columns])
        return sums, np.bincount(pair_units[rows], moments.sizes[rows], len(sums))[:, None]

    results = {}
    for contrast in contrasts:
        columns = union.searchsorted(genes[contrast.name])
        sums, sizes = by_unit(contrast.group, columns)
        other_sums, other_sizes = by_unit(contrast.reference, columns)
        overall = other_sums.sum(axis=0) / other_sizes.sum()
        reference = np.where(other_sizes > 0, other_sums / other_sizes.clip(1), overall)
        higher = (sums / sizes.clip(1) > reference + 1e-12 * np.abs(reference)) & (sizes > 0)
        results[contrast.name] = higher.sum(axis=0), int(np.count_nonzero(sizes))
    return results
