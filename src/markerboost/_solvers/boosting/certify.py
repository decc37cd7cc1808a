"""Boost within a small working set, then prove that no gene outside it would have been picked.

An outside gene scores by `x'r = x'y - x'f`, with `f` the fit so far. Every gene's inner product
is known with `y` and, from one pass, with a few fits along the path: the probes. Split `f` and
`x` into their parts in the span of these vectors and their remainders. The first give an estimate
of `x'f`, and Cauchy–Schwarz bounds its error by the product of the lengths of the remainders. A
gene whose bound reaches the winner's score is a rival, and joins the working set.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._matrix.jit import kernel
from ..._types import Floats, Ints
from ..dataset import NO_GENES
from ..products import Combination, Gram, grams, products
from ..target import N_LEADERS, Target
from .steps import GramRows, Steps, take_steps

if TYPE_CHECKING:
    from . import Boosting

# The Gram matrix of so few candidates costs less than the passes that a proof may take.
_FEW_GENES = 100
# Beyond these, whole Gram columns are cheaper.
_MOST_STEPS, _MOST_GENES, _MOST_PROBE_PASSES = 80, 320, 4
# The same for a working set of all candidates: its genes, and the Gram entries of all such sets.
_MOST_WHOLE, _GRAM_VALUES = 768, 2**23
# A Gram matrix multiplies zeros too. So many of its products cost as much as a stored value does.
_GRAM_PER_VALUE = 2000
# More rivals than this mean that the bound is loose, and a new probe costs less than they would.
_MOST_RIVALS = 80
_FEW_RIVALS = 16  # the same before the first probe, which costs a pass of its own
_STEPS_PER_PROBE = 20
_NEAR = 0.8  # of the winner's score
# Added to every bound for rounding errors, relative to squared lengths.
_SLACK = 1e-7


def boost_certified(targets: Sequence[Target], options: Boosting) -> dict[int, Steps]:
    """The steps of the targets for which the proof comes cheaply, by their places."""
    expected_steps = options.most_steps if options.n_genes is None else 2 * options.n_genes
    if expected_steps <= _MOST_STEPS or not targets:
        searches = {t: _Search(target, options, _first(target)) for t, target in enumerate(targets)}
    else:
        # The bound is loose on a long path, but with every gene inside none is needed.
        most = _most_whole(targets)
        searches = {
            t: _Search(target, options, np.arange(len(target.genes)))
            for t, target in enumerate(targets)
            if len(target.genes) - len(target.mandatory) <= most
        }
    found = {}
    while running := list(searches.values()):
        designs = [search.target.design for search in running]
        sets = [search.genes for search in running]
        tables = grams(designs, sets, [search.known for search in running])
        for search, gram in zip(running, tables, strict=True):
            search.boost(gram)
        _probe([search for search in running if search.needs_probes()])
        for t, search in list(searches.items()):
            if not len(search.rivals):
                found[t] = searches.pop(t).steps._replace(gram=search.known)
            elif not search.grow():
                del searches[t]
    return found


def _first(target: Target) -> Ints:
    """The working set to start from."""
    is_whole = len(target.genes) <= _FEW_GENES and target.head_start is None
    return np.arange(len(target.genes)) if is_whole else target.leaders()


def _probe(searches: Sequence[_Search]) -> None:
    """One pass, for fits spread evenly along each path, the last among them."""
    if not searches:
        return
    wanted = np.zeros(len(searches[0].target.all_products), bool)
    owners, fits = [], []
    for search in searches:
        wanted[search.target.genes] = True
        for weights in search.steps.before[::-_STEPS_PER_PROBE]:
            owners.append(search)
            fits.append(Combination(search.target.genes[search.steps.members], weights))
    places = wanted.cumsum() - 1
    table = products([search.target.design for search in owners], fits, np.flatnonzero(wanted))
    for search, fit, row in zip(owners, fits, table, strict=True):
        search.add_probe(fit.weights, row[places[search.target.genes]])
    for search in searches:
        search.n_probe_passes += 1
        search.find_rivals()


def _most_whole(targets: Sequence[Target]) -> float:
    """The most candidates for which their Gram matrix is cheaper than fetching columns."""
    design = targets[0].design
    fetched = np.flatnonzero(np.bincount(np.concatenate([target.genes for target in targets])))
    per_cell = design.counts[fetched].sum(dtype=np.int64) / design.n_cells
    entries = min(_MOST_WHOLE**2, _GRAM_VALUES / len(targets), _GRAM_PER_VALUE * per_cell)
    return max(entries**0.5, N_LEADERS)


class _Search:
    """The state of the proof for one target. Genes are given by their places in `target.genes`."""

    steps: Steps
    rivals = NO_GENES
    known: Gram | None = None  # the largest Gram matrix at hand
    n_probe_passes = 0

    def __init__(self, target: Target, options: Boosting, working: Ints) -> None:
        self.target = target
        self._options = options
        self._working = working
        self._length = target.norm**0.5 or 1.0
        # Inner products with an orthonormal basis of the span of `y` and the probes.
        self._loadings = target.products[None] / self._length
        if (start := target.head_start) is None:
            return
        self.known = start.gram
        if len(working) < len(target.genes):
            places = target.genes.searchsorted(start.gram.genes)
            self._working = places[target.genes.take(places, mode="clip") == start.gram.genes]
            along = start.fit.weights @ target.all_products[start.fit.genes] / self._length
            self._extend_basis(start.products, start.norm, np.array([along]))
            self.n_probe_passes = 1

    @property
    def genes(self) -> Ints:
        return self.target.genes[self._working]

    def boost(self, gram: Gram) -> None:
        working = self._working
        if self.known is None or len(gram.genes) >= len(self.known.genes):
            self.known = gram
        places = np.arange(len(working))
        rows = GramRows(gram.values, places, places)
        rates = np.full(len(working), self._options.nu)
        self.steps = take_steps(self.target, self._options, working, rows, rates)
        self.rivals = NO_GENES
        if len(working) < len(self.target.genes):
            members = working.searchsorted(self.steps.members)
            self._gram = gram.values.take(members, 0).take(members, 1)
            self.find_rivals()

    def needs_probes(self) -> bool:
        tolerated = _MOST_RIVALS if self.n_probe_passes else _FEW_RIVALS
        return len(self.rivals) > tolerated and len(self.steps.members) > 0

    def add_probe(self, weights: Floats, products: Floats) -> None:
        coordinates = self._loadings[:, self.steps.members] @ weights
        self._extend_basis(products, float(weights @ self._gram @ weights), coordinates)

    def find_rivals(self) -> None:
        self.rivals = self._reaching(1.0)[0]

    def grow(self) -> bool:
        """Let the likeliest rivals in, and say whether the search is worth going on with."""
        # Near misses join few rivals: the next path would often make them rivals, and cost a pass.
        genes, estimates = self._reaching(_NEAR if len(self.rivals) <= _FEW_RIVALS else 1.0)
        likeliest = genes[(-estimates).argsort(kind="stable")[:_MOST_RIVALS]]
        self._working = np.sort(np.concatenate([self._working, likeliest]))
        hopeless = len(self.rivals) > _MOST_RIVALS and self.n_probe_passes >= _MOST_PROBE_PASSES
        return len(self._working) <= _MOST_GENES + len(self.target.mandatory) and not hopeless

    def _extend_basis(self, products: Floats, norm: float, coordinates: Floats) -> None:
        """Gram–Schmidt, for a vector with this squared length and these coordinates so far."""
        remainder = norm - coordinates @ coordinates
        if remainder > 1e-4 * abs(norm):
            new = (products - coordinates.dot(self._loadings)) / np.sqrt(remainder)
            self._loadings = np.concatenate([self._loadings, new[None]])

    def _reaching(self, share: float) -> tuple[Ints, Floats]:
        """The outside genes that may have reached this share of a winner's score at some step."""
        target, fits = self.target, self.steps.before
        # Per step: the residual in the basis, whose first vector is `y`, and its remainder.
        coordinates = fits.dot(-self._loadings.take(self.steps.members, axis=1).T)
        norms = np.vecdot(fits.dot(self._gram), fits)
        remainders = (norms - np.vecdot(coordinates, coordinates)).clip(0) + _SLACK * np.abs(norms)
        coordinates[:, 0] += self._length
        # In these units a gene wins if its inner product with the residual reaches its length.
        units = (1 + _SLACK) / np.sqrt(share * self.steps.scores / self._options.nu)
        bounds, estimates = _bounds(
            coordinates * units[:, None],
            np.sqrt(remainders) * units,
            self._loadings,
            target.norms,
            target.design.adjusted.take(target.genes),
            target.sign,
        )
        bounds[self._working] = 0.0
        genes = np.flatnonzero(bounds >= 1)
        return genes, estimates[genes]


@kernel(fastmath={"nnan", "nsz", "contract"})
def _bounds(
    coordinates: Floats,
    remainders: Floats,
    loadings: Floats,
    norms: Floats,
    adjusted: Floats,
    sign: int,
) -> tuple[Floats, Floats]:
    """Per gene, over its length: a bound on `x'r` at any step, and the highest estimate of it.

    Both are 0 for a gene that a cheaper bound keeps below 1.
    """
    n_steps, n_vectors = coordinates.shape
    largest = np.zeros(n_vectors)
    longest = 0.0
    for step in range(n_steps):
        longest = max(longest, remainders[step])
        for v in range(n_vectors):
            largest[v] = max(largest[v], abs(coordinates[step, v]))

    bounds = np.zeros(len(norms))
    estimates = np.zeros(len(norms))
    for j in range(len(norms)):
        # The worst of all steps at once rules out most genes, for the price of one step.
        square, worst = adjusted[j], 0.0
        for v in range(n_vectors):
            square -= loadings[v, j] ** 2
            worst += largest[v] * abs(loadings[v, j])
        remainder = np.sqrt(max(square, 0.0) + _SLACK * norms[j])
        if (worst + longest * remainder) ** 2 < norms[j]:
            continue
        bound = highest = 0.0
        for step in range(n_steps):
            estimate = 0.0
            for v in range(n_vectors):
                estimate += coordinates[step, v] * loadings[v, j]
            estimate = sign * estimate if sign else abs(estimate)
            bound = max(bound, estimate + remainders[step] * remainder)
            highest = max(highest, estimate)
        bounds[j] = bound / np.sqrt(norms[j])
        estimates[j] = highest / np.sqrt(norms[j])
    return bounds, estimates
