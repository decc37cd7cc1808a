"""Boost within a small working set, then prove that no gene outside it would have been picked.

An outside gene scores by `x'r = x'y - x'f`, with `f` the fit so far. Every gene's inner product
is known with `y` and, from one pass, with a few fits along the path: the probes. Split `f` and
`x` into their parts in the span of these vectors and their rests. The first give an estimate of
`x'f`, and Cauchy–Schwarz bounds its error by the product of the lengths of the rests. A gene whose
bound reaches the winner's score joins the working set.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from ..._types import Floats, Ints
from ..design import Design, HeadStart
from ..screening import LEADERS, NO_GENES, Target
from .steps import Path, Settings, take_steps

# Beyond these, whole Gram columns are cheaper.
_MOST_STEPS, _MOST_GENES, _MOST_PROBE_PASSES = 80, 320, 4
# The same for a working set of all candidates: its genes, and the Gram entries of all such sets.
_MOST_WHOLE, _GRAM_VALUES = 768, 2**23
# More rivals than this mean that the bound is loose, and a new probe costs less than they would.
_MOST_RIVALS = 80
_FEW_RIVALS = 16  # the same before the first probe, which costs a pass of its own
_STEPS_PER_PROBE = 20
_NEAR = 0.8  # of the winner's score
# Added to every bound for rounding errors, relative to squared lengths.
_SLACK = 1e-7


def boost_certified(
    design: Design, targets: Sequence[Target], settings: Settings
) -> dict[int, Path]:
    """The paths of the targets for which the proof comes cheaply."""
    expected_steps = settings.stepno if settings.n_genes is None else 2 * settings.n_genes
    most_whole = _most_whole(design, targets) if expected_steps > _MOST_STEPS and targets else 0
    searches = {}
    for t, target in enumerate(targets):
        if expected_steps <= _MOST_STEPS:
            searches[t] = _Search(target, settings, target.leaders, design.head_starts.get(t))
        elif len(target.genes) - len(target.mandatory) <= most_whole:
            # The bound is loose on a long path, but with every gene inside none is needed.
            searches[t] = _Search(target, settings, np.arange(len(target.genes)), None)
    paths = {}
    while searches:
        grams = design.grams({t: search.genes for t, search in searches.items()})
        for t, search in searches.items():
            search.boost(grams[t])
        _probe(design, [search for search in searches.values() if search.needs_probes()])
        for t, search in list(searches.items()):
            if not len(search.rivals):
                paths[t] = searches.pop(t).path
            elif not search.grow():
                del searches[t]
    return paths


def _probe(design: Design, searches: Sequence["_Search"]) -> None:
    if not searches:
        return
    probes = [search.probes() for search in searches]
    wanted = np.zeros(len(design.norms), bool)
    for search in searches:
        wanted[search.target.genes] = True
    places = np.cumsum(wanted) - 1
    fits = [
        (s.target.genes[s.path.members], fit)
        for s, own in zip(searches, probes, strict=True)
        for fit in own
    ]
    products = iter(design.products(fits, np.flatnonzero(wanted)))
    for search, own in zip(searches, probes, strict=True):
        search.learn([(fit, next(products)[places[search.target.genes]]) for fit in own])


def _most_whole(design: Design, targets: Sequence[Target]) -> float:
    """The most candidates for which their Gram matrix is cheaper than fetching columns."""
    fetched = np.flatnonzero(np.bincount(np.concatenate([target.genes for target in targets])))
    room = (_GRAM_VALUES / len(targets)) ** 0.5
    return max(min(_MOST_WHOLE, room, design.cheap_gram_size(fetched)), LEADERS)


class _Search:
    """The state of the proof for one target. Genes are given by their places in `target.genes`."""

    path: Path
    rivals = NO_GENES  # outside genes that may have beaten a pick

    def __init__(
        self, target: Target, settings: Settings, working: Ints, head_start: HeadStart | None
    ) -> None:
        self.target, self._settings, self._working = target, settings, working
        # Inner products with an orthonormal basis of the span of `y` and the probes.
        self._length = target.norm**0.5 or 1.0
        self._loadings = target.products[None] / self._length
        self._probe_passes = 0
        if head_start is not None and len(target.genes):
            genes, members, weights, length, products = head_start
            places = target.genes.searchsorted(genes)
            self._working = places[target.genes.take(places, mode="clip") == genes]
            along = weights @ target.all_products[members] / self._length
            self._extend(products, length, np.array([along]))
            self._probe_passes = 1

    @property
    def genes(self) -> Ints:
        return self.target.genes[self._working]

    def boost(self, gram: Floats) -> None:
        working, settings = self._working, self._settings
        places, rates = np.arange(len(working)), np.full(len(working), settings.nu)
        self.path = take_steps(self.target, settings, working, gram, places, places, rates)
        self.rivals = NO_GENES
        if len(working) < len(self.target.genes):
            used = working.searchsorted(self.path.members)
            self._gram = gram.take(used, 0).take(used, 1)
            self.rivals = self._within(1.0)[0]

    def needs_probes(self) -> bool:
        tolerated = _MOST_RIVALS if self._probe_passes else _FEW_RIVALS
        return len(self.rivals) > tolerated and len(self.path.members) > 0

    def probes(self) -> Floats:
        """Fits spread evenly along the path, the last among them."""
        return self.path.before[::-_STEPS_PER_PROBE]

    def learn(self, probes: Sequence[tuple[Floats, Floats]]) -> None:
        """Take in each probe's weights and inner products."""
        for weights, products in probes:
            inside = self._loadings[:, self.path.members] @ weights
            self._extend(products, float(weights @ self._gram @ weights), inside)
        self._probe_passes += 1
        self.rivals = self._within(1.0)[0]

    def grow(self) -> bool:
        """Let the likeliest rivals in, and say whether the search is worth going on with."""
        # Near misses join few rivals: the next path would often make them rivals, and cost a pass.
        genes, promise = self._within(_NEAR if len(self.rivals) <= _FEW_RIVALS else 1.0)
        likeliest = genes[(-promise).argsort(kind="stable")[:_MOST_RIVALS]]
        self._working = np.sort(np.concatenate([self._working, likeliest]))
        hopeless = len(self.rivals) > _MOST_RIVALS and self._probe_passes >= _MOST_PROBE_PASSES
        return len(self._working) <= _MOST_GENES + len(self.target.mandatory) and not hopeless

    def _extend(self, products: Floats, length: float, inside: Floats) -> None:
        """Gram–Schmidt, for a vector of squared `length` with coordinates `inside` the basis."""
        rest = length - inside @ inside
        if rest > 1e-4 * abs(length):
            new = (products - inside.dot(self._loadings)) / np.sqrt(rest)
            self._loadings = np.concatenate([self._loadings, new[None]])

    def _within(self, share: float) -> tuple[Ints, Floats]:
        """The outside genes that may have reached this share of a winner's score."""
        target, path, settings = self.target, self.path, self._settings
        return _rivals(
            self._length, target.norms, target.adjusted, self._loadings, self._working,
            path.members, self._gram, path.before, share * path.scores / settings.nu, settings.sign,
        )  # fmt: skip


@njit(nogil=True, cache=True, error_model="numpy", fastmath={"nnan", "nsz", "contract"})
def _rivals(
    length: float, norms: Floats, adjusted: Floats, loadings: Floats, working: Ints,
    members: Ints, gram: Floats, fits: Floats, bars: Floats, sign: int,
) -> tuple[Ints, Floats]:  # fmt: skip
    """The genes whose `(x'r)²/x'x` may reach the bar at some step, and their best estimates."""
    coordinates, rests = _residuals(length, loadings, members, gram, fits, bars)

    # The worst of all steps at once rules out most genes, for the price of one step.
    n = len(norms)
    gene_rests, reach, longest = adjusted.copy(), np.zeros(n), rests.max()
    for v in range(len(loadings)):
        most = np.abs(coordinates[:, v]).max()
        for j in range(n):
            gene_rests[j] -= loadings[v, j] ** 2
            reach[j] += most * abs(loadings[v, j])
    for j in range(n):
        gene_rests[j] = np.sqrt(max(gene_rests[j], 0.0) + _SLACK * norms[j])
        reach[j] += longest * gene_rests[j]
    reach[working] = 0.0
    genes = _reaching(reach, norms)

    n, loadings, gene_rests, norms = len(genes), loadings[:, genes], gene_rests[genes], norms[genes]
    reach, promise, estimates = np.zeros(n), np.zeros(n), np.empty(n)
    for step in range(len(bars)):
        estimates[:] = 0.0
        for v in range(len(loadings)):
            coordinate = coordinates[step, v]
            for j in range(n):
                estimates[j] += coordinate * loadings[v, j]
        rest = rests[step]
        for j in range(n):
            estimate = sign * estimates[j] if sign else abs(estimates[j])
            reach[j] = max(reach[j], estimate + rest * gene_rests[j])
            promise[j] = max(promise[j], estimate)
    rivals = _reaching(reach, norms)
    return genes[rivals], promise[rivals] / np.sqrt(norms[rivals])


@njit(nogil=True, cache=True, error_model="numpy")
def _residuals(
    length: float, loadings: Floats, members: Ints, gram: Floats, fits: Floats, bars: Floats
) -> tuple[Floats, Floats]:
    """Per step, over the root of its bar: the residual in the basis, and the length of its rest.

    `length` is that of `y`, along which the first vector of the basis lies.
    """
    coordinates, rests = np.zeros((len(bars), len(loadings))), np.empty(len(bars))
    for step in range(len(bars)):
        fit, square, share = fits[step], 0.0, (1 + _SLACK) / np.sqrt(bars[step])
        for a in range(len(fit)):
            for b in range(len(fit)):
                square += fit[a] * gram[a, b] * fit[b]
        rest = square
        for v in range(len(loadings)):
            coordinate = 0.0
            for a in range(len(fit)):
                coordinate += fit[a] * loadings[v, members[a]]
            rest -= coordinate**2
            coordinates[step, v] = ((v == 0) * length - coordinate) * share
        rests[step] = np.sqrt(max(rest, 0.0) + _SLACK * abs(square)) * share
    return coordinates, rests


@njit(nogil=True, cache=True)
def _reaching(reach: Floats, norms: Floats) -> Ints:
    """Where `reach² ≥ norms`, without a branch to mispredict."""
    places, count = np.empty(len(reach), np.int64), np.uint64(0)
    for j in range(len(reach)):
        places[count] = j
        count += np.uint64(reach[j] ** 2 >= norms[j])
    return places[:count]
