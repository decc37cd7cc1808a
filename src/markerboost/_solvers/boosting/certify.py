"""Boost within a small working set, then prove that no gene outside it would have been picked.

An outside gene scores by `x'r = x'y - x'f`, with `f` the fit so far. Every gene's inner product
is known with `y` and, from one pass, with a few fits along the path: the probes. Split `f` and
`x` into their parts in the span of these vectors and their rests. The first give an estimate of
`x'f`, and Cauchy–Schwarz bounds its error by the product of the lengths of the rests. A gene whose
bound reaches the winner's score joins the working set.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numba import njit

from ..._types import Floats, Ints
from ..design import Design
from .steps import Path, Settings, Target, take_steps

#: The genes that a working set starts from.
LEADERS = 40
# Beyond these, whole Gram columns are cheaper.
_MOST_STEPS, _MOST_GENES, _MOST_PROBE_PASSES = 80, 320, 4
# More rivals than this mean that the bound is loose, and a new probe costs less than they would.
_MOST_RIVALS = 80
_STEPS_PER_PROBE = 20
# Added to every bound for rounding errors, relative to squared lengths.
_SLACK = 1e-7


def boost_certified(
    design: Design, targets: Sequence[Target], settings: Settings
) -> dict[int, Path]:
    """The paths of the targets for which the proof comes cheaply."""
    expected_steps = settings.stepno if settings.n_genes is None else 2 * settings.n_genes
    searches = {
        t: _Search(design, target)
        for t, target in enumerate(targets)
        if expected_steps <= _MOST_STEPS or len(target.genes) <= LEADERS
    }
    paths = {}
    while searches:
        grams = design.grams({t: search.genes for t, search in searches.items()})
        for t, search in searches.items():
            search.boost(grams[t], settings)
        _probe(design, [search for search in searches.values() if search.needs_probes()])
        for t, search in list(searches.items()):
            if not len(search.rivals):
                paths[t] = searches.pop(t).path
            elif not search.grow():
                del searches[t]
    return paths


def leaders(target: Target, norms: Floats) -> Ints:
    """Places in `target.genes` of those that explain the most on their own, and of the mandatory."""
    scores = target.products**2 / norms[target.genes]
    best = np.arange(len(scores))
    if len(scores) > LEADERS:
        best = np.argpartition(-scores, LEADERS)[:LEADERS]
    return np.union1d(best, np.searchsorted(target.genes, target.mandatory))


def _probe(design: Design, searches: Sequence["_Search"]) -> None:
    if not searches:
        return
    probes = [search.probes() for search in searches]
    wanted = np.zeros(len(design.norms), bool)
    for search in searches:
        wanted[search.target.genes] = True
    places = np.cumsum(wanted) - 1
    fits = [(s.path.genes, fit) for s, own in zip(searches, probes, strict=True) for fit in own]
    products = iter(design.products(fits, np.flatnonzero(wanted)))
    for search, own in zip(searches, probes, strict=True):
        search.learn([(fit, next(products)[places[search.target.genes]]) for fit in own])


class _Search:
    """The state of the proof for one target. Arrays run over `target.genes`."""

    path: Path
    rivals: Ints  # outside genes that may have beaten a pick, the likeliest first

    def __init__(self, design: Design, target: Target) -> None:
        self.target = target
        self._norms, self._adjusted = design.norms[target.genes], design.adjusted[target.genes]
        self._working = leaders(target, design.norms)
        # Inner products with an orthonormal basis of the span of `y` and the probes.
        self._loadings = target.products[None] / (np.sqrt(target.norm) or 1.0)
        self._probe_passes = 0

    @property
    def genes(self) -> Ints:
        return self.target.genes[self._working]

    def boost(self, gram: Floats, settings: Settings) -> None:
        working, self._settings = self._working, settings
        inside = replace(self.target, genes=self.genes, products=self.target.products[working])
        places, rates = np.arange(len(working)), np.full(len(working), settings.nu)
        self.path = take_steps(inside, settings, self._norms[working], gram, places, places, rates)
        used = np.searchsorted(inside.genes, self.path.genes)
        self._used, self._gram = working[used], gram[used[:, None], used]
        self._find_rivals()

    def needs_probes(self) -> bool:
        tolerated = _MOST_RIVALS if self._probe_passes else 0
        return len(self.rivals) > tolerated and len(self.path.genes) > 0

    def probes(self) -> Floats:
        """Fits spread evenly along the path, the last among them."""
        return self.path.before[::-_STEPS_PER_PROBE]

    def learn(self, probes: Sequence[tuple[Floats, Floats]]) -> None:
        """Extend the basis by Gram–Schmidt, from each probe's weights and inner products."""
        for weights, products in probes:
            length = weights @ self._gram @ weights
            inside = self._loadings[:, self._used] @ weights
            rest = length - inside @ inside
            if rest > 1e-4 * length:
                new = (products - inside @ self._loadings) / np.sqrt(rest)
                self._loadings = np.vstack([self._loadings, new])
        self._probe_passes += 1
        self._find_rivals()

    def grow(self) -> bool:
        """Let the rivals in, and say whether the search is worth going on with."""
        self._working = np.union1d(self._working, self.rivals[:_MOST_RIVALS])
        hopeless = len(self.rivals) > _MOST_RIVALS and self._probe_passes >= _MOST_PROBE_PASSES
        return len(self._working) <= _MOST_GENES and not hopeless

    def _find_rivals(self) -> None:
        fits = self.path.before
        inside = fits @ self._loadings[:, self._used].T
        lengths = (fits @ self._gram * fits).sum(axis=1)
        rests = np.sqrt(np.maximum(lengths - (inside**2).sum(axis=1), 0) + _SLACK * lengths)
        bars = np.sqrt(self.path.scores / self._settings.nu) * (1 - _SLACK)
        reach, promise = _reach(
            self.target.products, self._loadings, self._norms, self._adjusted,
            inside, rests, bars, self._settings.sign,
        )  # fmt: skip
        reach[self._working] = 0.0
        rivals = np.flatnonzero(reach >= 1)
        self.rivals = rivals[np.argsort(-promise[rivals], kind="stable")]


@njit(nogil=True, cache=True, error_model="numpy")
def _reach(
    products: Floats, loadings: Floats, norms: Floats, adjusted: Floats,
    inside: Floats, rests: Floats, bars: Floats, sign: int,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Per gene, the most over all steps of its bound and of its estimate, as shares of the bar."""
    n = len(products)
    gene_rests, estimates = np.empty(n), np.empty(n)
    reach, promise = np.zeros(n), np.zeros(n)
    for j in range(n):
        left = adjusted[j]
        for v in range(len(loadings)):
            left -= loadings[v, j] ** 2
        gene_rests[j] = np.sqrt(max(left, 0.0) + _SLACK * norms[j])
    for step in range(len(bars)):
        for j in range(n):
            estimates[j] = products[j]
        for v in range(len(loadings)):
            coordinate = inside[step, v]
            for j in range(n):
                estimates[j] -= coordinate * loadings[v, j]
        rest, share = rests[step], 1 / bars[step]
        for j in range(n):
            estimate = sign * estimates[j] if sign else abs(estimates[j])
            reach[j] = max(reach[j], (estimate + rest * gene_rests[j]) * share)
            promise[j] = max(promise[j], estimate * share)
    for j in range(n):
        reach[j] /= np.sqrt(norms[j])
        promise[j] /= np.sqrt(norms[j])
    return reach, promise
